"""A quantum-inspired language model, trained from scratch."""
