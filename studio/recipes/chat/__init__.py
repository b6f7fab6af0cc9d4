"""A LoRA for a chat model."""
