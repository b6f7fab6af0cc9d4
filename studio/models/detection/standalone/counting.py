"""From a photo to its objects, whatever runs the network.

This file needs only numpy and Pillow, and is copied into each export.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

Size = tuple[int, int]
Network = Callable[[NDArray[np.float32]], Any]
"""Given pixels of shape (1, 3, height, width) from 0 to 1, it returns arrays of boxes, scores and labels."""

OVERLAP = 0.5
"""Two boxes that share more than this of their union are one object."""
PADDING, TILE_OVERLAP = (124, 116, 104), 0.25
_ECHO_SHARE, _ECHO_SCORE = 0.8, 0.5


class Object(NamedTuple):
    name: str
    score: float
    box: list[float]
    """Left, top, right and bottom, in the photo's own pixels."""


class Tile(NamedTuple):
    corner: Size
    own: tuple[float, float, float, float]
    """The part of the photo whose objects it alone reports."""
    boxes: NDArray[np.float32]
    scores: NDArray[np.float32]
    labels: NDArray[np.int64]


def surest_apart(boxes: NDArray[np.float32], scores: NDArray[np.float32], overlap: float, most: int) -> list[int]:
    """Greedy non-maximum suppression. Returns the positions kept, surest first."""
    order = np.argsort(-scores, kind="stable")
    left, top, right, bottom = boxes[order].T.copy()
    areas, alive, kept = (right - left) * (bottom - top), np.ones(len(order), bool), []
    for at in range(len(order)):
        if not alive[at]:
            continue
        kept.append(int(order[at]))
        if len(kept) == most:
            break
        across = np.minimum(right[at], right[at:]) - np.maximum(left[at], left[at:])
        down = np.minimum(bottom[at], bottom[at:]) - np.maximum(top[at], top[at:])
        shared = np.maximum(across, 0) * np.maximum(down, 0)
        alive[at:] &= shared <= overlap * (areas[at] + areas[at:] - shared)
    return kept


def scaled_to(size: Size, longest: float) -> Size:
    return max(1, round(size[0] * longest / max(size))), max(1, round(size[1] * longest / max(size)))


def canvas_for(scaled: Size, tile: int) -> Size:
    return min(tile, math.ceil(scaled[0] / 32) * 32), min(tile, math.ceil(scaled[1] / 32) * 32)


def tile_places(scaled: Size, canvas: Size) -> list[tuple[Size, tuple[float, float, float, float]]]:
    """Overlapping tiles that cover the photo: the corner of each, and the part whose objects it alone reports."""
    axes = []
    for side, piece in zip(scaled, canvas, strict=True):
        count = 1 + max(0, math.ceil((side - piece) / (piece * (1 - TILE_OVERLAP))))
        starts = [round(index * (side - piece) / max(1, count - 1)) for index in range(count)]
        borders = [0, *((a + b + piece) / 2 for a, b in pairwise(starts)), side]
        axes.append(list(zip(starts, borders, borders[1:], strict=False)))
    return [((x, y), (x0, y0, x1, y1)) for (x, x0, x1), (y, y0, y1) in product(*axes)]


def _echoes(boxes: NDArray[np.float32], scores: NDArray[np.float32], labels: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Those that lie inside or round a much surer box of their class. They overlap it too little to be suppressed."""
    areas, echoes = (boxes[:, 2:] - boxes[:, :2]).prod(1), np.zeros(len(boxes), bool)
    for at in np.flatnonzero(scores * _ECHO_SCORE > scores.min(initial=1)):
        shared = (np.minimum(boxes[at, 2:], boxes[:, 2:]) - np.maximum(boxes[at, :2], boxes[:, :2])).clip(0).prod(1)
        nested = shared >= _ECHO_SHARE * np.minimum(areas[at], areas)
        echoes |= nested & (labels == labels[at]) & (scores < _ECHO_SCORE * scores[at])
    return echoes


def joined(tiles: Sequence[Tile], scaled: Size) -> tuple[NDArray[np.float32], NDArray[np.intp]]:
    """The photo's boxes, and the position of each among those of all the tiles."""
    placed, reported = [], []
    for corner, own, boxes, *_ in tiles:
        placed.append(boxes := np.minimum(boxes + np.array(corner * 2, np.float32), np.array(scaled * 2, np.float32)))
        middles = (boxes[:, :2] + boxes[:, 2:]) / 2
        reported.append(((middles >= own[:2]) & (middles <= own[2:]) & (boxes[:, 2:] > boxes[:, :2])).all(1))
    boxes, kept = np.concatenate(placed), np.flatnonzero(np.concatenate(reported))
    scores, labels = np.concatenate([tile.scores for tile in tiles]), np.concatenate([tile.labels for tile in tiles])
    if len(tiles) > 1:  # an object on the border between two tiles may have been claimed by both
        kept = kept[surest_apart(boxes[kept], scores[kept], OVERLAP, len(kept))]
    kept = kept[~_echoes(boxes[kept], scores[kept], labels[kept])]
    return boxes[kept], kept


def open_photo(path: str | Path) -> Image.Image:
    """Upright, and on white where it is transparent."""
    with Image.open(path) as stored:
        photo = ImageOps.exif_transpose(stored).convert("RGBA")
    return Image.alpha_composite(Image.new("RGBA", photo.size, "white"), photo).convert("RGB")


def find(
    photo: Image.Image,
    network: Network,
    confidences: Mapping[str, float],
    longest: float,
    tile: int,
    canvas: Size | None = None,
) -> list[Object]:
    """The objects that are as sure as their class asks. `confidences` has the classes in the order of the labels.

    The photo is scaled to `longest` and seen in tiles. `canvas` is for a network that takes only that size.
    """
    scaled = scaled_to(photo.size, longest)
    small = photo.resize(scaled, Image.Resampling.BILINEAR, reducing_gap=3)
    canvas, names, tiles = canvas or canvas_for(scaled, tile), list(confidences), []
    found: list[tuple[str, np.float32]] = []
    for (x, y), own in tile_places(scaled, canvas):
        piece = Image.new("RGB", canvas, PADDING)
        piece.paste(small, (-x, -y))
        boxes, scores, labels = network(np.asarray(piece, np.float32).transpose(2, 0, 1)[None] / np.float32(255))
        tiles.append(Tile((x, y), own, boxes, scores, labels))
        found += zip((names[label] for label in labels), scores, strict=True)
    boxes, kept = joined(tiles, scaled)
    enlarged = boxes * np.tile(np.divide(photo.size, scaled), 2)
    return [
        Object(name, float(score), box.tolist())
        for (name, score), box in zip((found[at] for at in kept), enlarged, strict=True)
        if score >= confidences[name]
    ]
