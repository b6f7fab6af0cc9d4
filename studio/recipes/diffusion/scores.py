"""How close a preview is to what it should be."""

from collections.abc import Sequence

import numpy as np
from PIL import Image
from skimage.metrics import structural_similarity


def psnr(output: Image.Image, target: Image.Image) -> float:
    """In dB over 8-bit RGB. Equal pictures get 100, as infinity does not fit in JSON."""
    error = np.mean((np.asarray(output, np.float64) - np.asarray(target)) ** 2) / 255**2
    return float(-10 * np.log10(max(error, 1e-10)))


def ssim(output: Image.Image, target: Image.Image) -> float:
    return float(structural_similarity(np.asarray(output), np.asarray(target), channel_axis=2, data_range=255))


def _palette(images: Sequence[Image.Image]) -> np.ndarray:
    pixels = np.concatenate([np.asarray(image.resize((64, 64))).reshape(-1, 3) for image in images])
    return np.asarray(np.histogramdd(pixels, bins=6, range=[(0, 256)] * 3)[0] / len(pixels))


def palette_match(outputs: Sequence[Image.Image], targets: Sequence[Image.Image]) -> float:
    """The overlap of the two sets' colour histograms, from 0 to 1. It sees a look's colours, not its shapes."""
    return float(np.minimum(_palette(outputs), _palette(targets)).sum())
