"""Model families, LoRA, export formats and the starter base."""
