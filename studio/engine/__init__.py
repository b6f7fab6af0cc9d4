"""The one training loop and what surrounds it. It knows no recipe."""
