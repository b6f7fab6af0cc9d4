"""Object detectors: the dense head on a backbone, transformers' detectors, and a user's own module."""
