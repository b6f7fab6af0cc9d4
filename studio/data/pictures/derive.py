"""Makes an input from a finished picture."""

import numpy as np
from PIL import Image, ImageFilter, ImageOps

KINDS = ("edges", "grey", "blur")


def canny(image: Image.Image) -> Image.Image:
    """White lines, one pixel wide, on black."""
    from skimage import feature  # slow to import, and most inspections never need it

    # skimage's Sobel has OpenCV's scale; the thresholds are its customary 100 and 200, halved for the smoothing.
    edges = feature.canny(np.asarray(image.convert("L"), np.float32), 1.0, 50, 100, mode="nearest")
    return Image.fromarray(edges).convert("RGB")


def derive(image: Image.Image, kind: str) -> Image.Image:
    if kind == "edges":
        return ImageOps.invert(canny(image))
    if kind == "grey":
        return image.convert("L").convert("RGB")
    return image.filter(ImageFilter.GaussianBlur(max(image.size) / 64))
