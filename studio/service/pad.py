"""The sketch pad's shape and colours, chosen so that what is drawn on it looks like a run's training inputs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from statistics import median

import numpy as np
from PIL import Image

from studio.data.pictures import line_art
from studio.data.pictures.buckets import MAX_ASPECT
from studio.data.snapshot import read_snapshot
from studio.errors import StudioError
from studio.runs.folder import Run
from studio.runs.numbering import leading_number

SIDE = 512
_WHITE, _BLACK = "#ffffff", "#000000"
_MOST_INPUTS, _JUDGED_FOR_LINES = 32, 5
_MOST_LABELS, _MAIN_COLOURS = 24, 8
# In levels of a channel: how far JPEG moves a flat area's pixels from their neighbours, and from their true colour.
_FLAT, _SAME_COLOUR = 3, 12
_RAREST_LABEL = 0.001


@dataclass(frozen=True)
class Pad:
    size: tuple[int, int]
    background: str
    colours: list[str]
    """The first is the one to draw with."""
    is_label_map: bool


_PLAIN = Pad((SIDE, SIDE), _WHITE, [_BLACK], False)


def pad_for(run: Run) -> Pad:
    try:
        return _pad(run.data, run.record().created)
    except (StudioError, OSError):  # the weights can be tried and exported without the run's copy of its data
        return _PLAIN


@lru_cache(32)
def _pad(data: Path, created: float) -> Pad:
    """`created` tells a run from a deleted one that had its name."""
    each = [item.inputs for item in read_snapshot(data).training if item.inputs]
    inputs = [own[leading_number([one.reference for one in own]) - 1] for own in each]
    if not inputs:
        return _PLAIN
    aspect = min(MAX_ASPECT, max(1 / MAX_ASPECT, median(one.size[0] / one.size[1] for one in inputs)))
    size = round(SIDE * min(1, aspect)), round(SIDE / max(1, aspect))
    images = [_thinned(one.load(SIDE), SIDE) for one in inputs[:: math.ceil(len(inputs) / _MOST_INPUTS)]]
    small = [np.asarray(_thinned(image, SIDE // 2), np.int16) for image in images]
    pixels = np.concatenate([one[::2, ::2].reshape(-1, 3) for one in small])
    if lines := line_art.usual([line_art.lines_in(image) for image in images[:_JUDGED_FOR_LINES]]):
        paper, ink = _paper_and_ink(pixels, lines)
        return Pad(size, paper, [ink, paper], False)
    if labels := _labels(np.concatenate([_flat_pixels(one) for one in small]), pixels):
        return Pad(size, labels[0], [*labels[1:], labels[0]], True)
    return Pad(size, _WHITE, _main_colours(pixels), False)


def _thinned(image: Image.Image, side: int) -> Image.Image:
    """Smaller, without mixing any new colours."""
    image = image.copy()
    image.thumbnail((side, side), Image.Resampling.NEAREST, reducing_gap=None)
    return image


def _hex(colour: Sequence[float] | np.ndarray) -> str:
    return "#" + bytes(round(channel) for channel in colour).hex()


def _paper_and_ink(pixels: np.ndarray, lines: line_art.Lines) -> tuple[str, str]:
    paper = np.median(pixels, axis=0)
    depth = ((paper - pixels) * (1 if lines == "dark" else -1)).max(axis=1)
    # Most of a thin stroke is a blend with the paper, so only its core tells the ink.
    core = np.quantile(depth[depth >= depth.max() / 4], 0.8)
    return _hex(paper), _hex(np.median(pixels[depth >= core], axis=0))


def _flat_pixels(pixels: np.ndarray) -> np.ndarray:
    """Those that are like their four neighbours, which leaves out the blends along an edge."""
    inner = pixels[1:-1, 1:-1]
    around = pixels[:-2, 1:-1], pixels[2:, 1:-1], pixels[1:-1, :-2], pixels[1:-1, 2:]
    return np.asarray(inner[np.maximum.reduce([np.abs(inner - one) for one in around]).max(axis=2) <= _FLAT])


def _counted(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each colour, and its share of the pixels."""
    packed, counts = np.unique(pixels.astype(np.int32) @ np.array([1 << 16, 1 << 8, 1]), return_counts=True)
    return (packed[:, None] >> np.array([16, 8, 0])) & 255, counts / max(1, len(pixels))


def _labels(flat: np.ndarray, pixels: np.ndarray) -> list[str]:
    """The commonest first. Empty unless a few flat colours make up the pictures."""
    colours, shares = _counted(flat)
    found: list[tuple[float, np.ndarray]] = []
    while shares.any() and len(found) < 4 * _MOST_LABELS:
        label = colours[shares.argmax()]
        same = np.abs(colours - label).max(axis=1) <= _SAME_COLOUR
        found.append((shares[same].sum(), label))
        colours, shares = colours[~same], shares[~same]
    found = sorted((one for one in found if one[0] >= _RAREST_LABEL), key=lambda one: -one[0])[:_MOST_LABELS]
    labels = [label for _, label in found]
    # A photograph's or a depth map's levels all lie somewhere near one of two dozen, but its flat areas lie between.
    is_label_map = len(labels) > 1 and _near(flat, labels, _FLAT) > 0.7 and _near(pixels, labels, _SAME_COLOUR) > 0.4
    return [_hex(label) for label in labels] if is_label_map else []


def _near(pixels: np.ndarray, labels: Sequence[np.ndarray], levels: int) -> float:
    """The share of the pixels that are this near a label, leaving out the background, which a photograph can have."""
    colours, shares = _counted(pixels)
    background, *others = (np.abs(colours - label).max(axis=1) for label in labels)
    shares = shares * (background > _SAME_COLOUR)
    return float(shares[np.min(others, axis=0) <= levels].sum() / max(shares.sum(), 1e-9))


def _main_colours(pixels: np.ndarray) -> list[str]:
    reduced = Image.fromarray(pixels.astype(np.uint8)[None]).quantize(_MAIN_COLOURS).convert("RGB")
    colours, shares = _counted(np.asarray(reduced)[0])
    found = [_hex(colour) for colour in colours[np.argsort(-shares)]]
    return sorted(found, key=lambda colour: min(bytes.fromhex(colour[1:])) > 255 - _SAME_COLOUR)  # white draws nothing
