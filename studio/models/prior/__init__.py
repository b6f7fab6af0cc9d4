"""A diffusion prior from text embeddings to image embeddings, and the frozen encoders on either side."""
