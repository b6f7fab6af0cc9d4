"""A diffusion prior: from a text to a plausible image embedding."""
