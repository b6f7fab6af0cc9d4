"""The models that write captions for pictures."""
