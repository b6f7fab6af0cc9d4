"""Plain text for a language model that is trained from scratch."""
