"""Brings a picture that a model drew small to the size of its input. Large ones are handled a piece at a time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from studio.data.pictures.buckets import Size
from studio.progress import Progress

Box = tuple[int, int, int, int]
Draw = Callable[..., Image.Image]
"""It takes a picture of the input, and one of each of `Finisher.others`."""

_PIECE = 512
_WINDOW = 0.1  # of the drawn picture's side
_RIDGE = 1e-4
_VAE_ERROR = 0.07
_TRUSTED_PIXELS = 4  # the whole picture decides the colour of patches this many of its pixels wide


def letterboxed(image: Image.Image, size: Size) -> tuple[Image.Image, Box]:
    """Padded rather than cropped, so that the result can be laid over the whole input."""
    scale = min(size[0] / image.width, size[1] / image.height)
    width, height = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    left, top = (size[0] - width) // 2, (size[1] - height) // 2
    margins = ((top, size[1] - height - top), (left, size[0] - width - left), (0, 0))
    resized = image.resize((width, height), Image.Resampling.LANCZOS, reducing_gap=4)
    return Image.fromarray(np.pad(np.asarray(resized), margins, mode="edge")), (left, top, left + width, top + height)


def _values(image: Image.Image) -> np.ndarray:
    return np.asarray(image, np.float32) / 255


def _image(values: np.ndarray) -> Image.Image:
    return Image.fromarray((values * 255 + 0.5).clip(0, 255).astype(np.uint8))


def _resized(values: np.ndarray, size: Size, how: Image.Resampling, box: tuple[float, ...] | None = None) -> np.ndarray:
    """For any number of channels, and values of any range."""
    planes = (Image.fromarray(np.ascontiguousarray(plane)) for plane in np.moveaxis(values, 2, 0))
    return np.stack([np.asarray(plane.resize(size, how, box)) for plane in planes], axis=2)  # type: ignore[arg-type]


def _colour_maps(seen: np.ndarray, drawn: np.ndarray) -> np.ndarray:
    """For each pixel, the 3x4 matrix that best takes the input's colours around it to the drawn ones.

    This is a guided filter (He, Sun and Tang), which falls back on the whole picture's matrix where the input is flat.
    """
    from scipy.ndimage import uniform_filter  # slow to import

    side = max(3, round(_WINDOW * math.sqrt(seen.shape[0] * seen.shape[1])) | 1)

    def around(values: np.ndarray) -> np.ndarray:
        return np.asarray(uniform_filter(values, side, axes=(0, 1)))

    def outer(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.asarray(a[..., :, None] * b[..., None, :])

    mean_seen, mean_drawn, ridge = around(seen), around(drawn), _RIDGE * np.eye(3, dtype=np.float32)
    variance = around(outer(seen, seen)) - outer(mean_seen, mean_seen)
    covariance = around(outer(seen, drawn)) - outer(mean_seen, mean_drawn)
    overall = np.linalg.solve(variance.mean((0, 1)) + ridge, covariance.mean((0, 1)))
    slopes = np.linalg.solve(variance + ridge, covariance + ridge @ overall).swapaxes(2, 3)
    offsets = mean_drawn - np.einsum("yxoi,yxi->yxo", slopes, mean_seen)
    maps = around(np.concatenate([slopes, offsets[..., None]], axis=3))
    # What the model added of its own, such as a window's bars, cannot come from the input and is kept as drawn.
    added = drawn - _mapped(maps, seen)
    energy = uniform_filter((added**2).mean(axis=2, keepdims=True), max(3, side // 3), axes=(0, 1))
    # Only where the input explains nearly all of the picture, as in a colour grade, is a faint rest mere error.
    explained = max(0.0, 1 - float(energy.mean()) / (float(drawn.var(axis=(0, 1)).mean()) + 1e-6))
    error = _VAE_ERROR**2 * explained**8 + 1e-9
    maps[..., 3] += added * (1 - error / np.maximum(energy, error))
    return maps


def _mapped(maps: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.asarray(np.einsum("yxoi,yxi->yxo", maps[..., :3], values) + maps[..., 3])


def _starts(low: int, high: int, tile: int) -> list[int]:
    """Evenly spread, and overlapping by at least a quarter."""
    count = math.ceil(max(0, high - low - tile) / (0.75 * tile)) + 1
    return [int(start) for start in np.linspace(low, max(low, high - tile), count).round()]


def _fade_in(length: int, overlap: int) -> np.ndarray:
    if overlap <= 0:
        return np.ones(length)
    return np.asarray(np.sin(np.clip((np.arange(length) + 0.5) / overlap, 0, 1) * np.pi / 2) ** 2)


@dataclass(frozen=True)
class Finisher:
    """Each way of finishing gives the part `box` of the full-size result."""

    input: Image.Image
    drawn: Image.Image
    """The model's picture of the whole input."""
    progress: Progress
    others: Sequence[Image.Image] = ()
    """Further inputs of the same size, from which the same tiles are cut."""

    def _in_drawn(self, box: Box) -> tuple[float, float, float, float]:
        (width, height), (across, down) = self.drawn.size, self.input.size
        return box[0] * width / across, box[1] * height / down, box[2] * width / across, box[3] * height / down

    def stretched(self, box: Box) -> Image.Image:
        return self.drawn.resize((box[2] - box[0], box[3] - box[1]), Image.Resampling.LANCZOS, self._in_drawn(box))

    def detailed(self, box: Box, seen: Image.Image) -> Image.Image:
        """The input's own pixels, changed as the model changed `seen`: the input at the drawn size and blur."""
        maps = _colour_maps(_values(seen), _values(self.drawn)).reshape(self.drawn.height, self.drawn.width, 12)
        planes = [Image.fromarray(np.ascontiguousarray(plane)) for plane in np.moveaxis(maps, 2, 0)]
        result = Image.new("RGB", (box[2] - box[0], box[3] - box[1]))
        corners = [(x, y) for y in range(box[1], box[3], _PIECE) for x in range(box[0], box[2], _PIECE)]
        for x, y in self.progress.each("Carrying the input's detail over", corners):
            piece = x, y, min(x + _PIECE, box[2]), min(y + _PIECE, box[3])
            own = self.input.crop(piece)
            large = [plane.resize(own.size, Image.Resampling.BICUBIC, self._in_drawn(piece)) for plane in planes]
            enlarged = np.stack([np.asarray(plane) for plane in large], axis=2).reshape(own.height, own.width, 3, 4)
            result.paste(_image(_mapped(enlarged, _values(own))), (x - box[0], y - box[1]))
        return result

    def _tile(self, box: Box, side: int, draw: Draw) -> Image.Image:
        own, *others = (input.crop(box) for input in (self.input, *self.others))
        margins = (0, side - own.height), (0, side - own.width), (0, 0)
        padded = (Image.fromarray(np.pad(np.asarray(one), margins, mode="symmetric")) for one in (own, *others))
        tile = _values(draw(*padded))[: own.height, : own.width]
        # A tile knows nothing of its neighbours and picks its own overall colour, so that comes from the whole.
        patch = _TRUSTED_PIXELS * max(1, self.input.width / self.drawn.width)
        coarse = max(1, round(own.width / patch)), max(1, round(own.height / patch))
        drift = _resized(_values(self.stretched(box)) - tile, coarse, Image.Resampling.BILINEAR)
        return _image(tile + _resized(drift, own.size, Image.Resampling.BICUBIC))

    def tiled(self, box: Box, side: int, draw: Draw) -> Image.Image:
        """Drawn anew at full size, in overlapping squares that fade into each other."""
        result = Image.new("RGB", (box[2] - box[0], box[3] - box[1]))
        lefts, tops = _starts(box[0], box[2], side), _starts(box[1], box[3], side)
        places = [(column, row) for row in range(len(tops)) for column in range(len(lefts))]
        for column, row in self.progress.each("Drawing tiles", places):
            x, y = lefts[column], tops[row]
            tile = self._tile((x, y, min(x + side, box[2]), min(y + side, box[3])), side, draw)
            across = _fade_in(tile.width, lefts[column - 1] + side - x if column else 0)
            down = _fade_in(tile.height, tops[row - 1] + side - y if row else 0)
            result.paste(tile, (x - box[0], y - box[1]), _image(np.outer(down, across)))
        return result
