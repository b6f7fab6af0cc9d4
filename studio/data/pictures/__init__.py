"""Datasets of pictures: input/target pairs, or single pictures with captions."""
