"""The latent-diffusion training that the `pairs` and `images` recipes share."""
