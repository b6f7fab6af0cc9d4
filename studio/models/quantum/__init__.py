"""A small language model with complex-amplitude attention. It is a classical simulation."""
