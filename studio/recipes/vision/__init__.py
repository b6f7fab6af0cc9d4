"""A LoRA for a chat model that answers questions about pictures."""
