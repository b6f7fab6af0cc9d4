"""The sizes that pictures are trained at. One crop serves both pictures of a pair, and nothing is squashed."""

import math
from collections.abc import Sequence

from PIL import Image

Size = tuple[int, int]
Box = tuple[float, ...]
"""Left, top, right and bottom."""

# Beyond this the short side is too few latents for a model to work with.
MAX_ASPECT = 4.0


def grid(resolution: int) -> int:
    return 64 if resolution >= 512 and resolution % 64 == 0 else 16


def bucket_for(size: Size, resolution: int) -> Size:
    """The size on the grid, of about resolution² pixels, that crops a picture of this shape least."""
    step, aspect = grid(resolution), min(MAX_ASPECT, max(1 / MAX_ASPECT, size[0] / size[1]))
    widths, heights = (
        {max(1, rounded(side / step)) * step for rounded in (math.floor, math.ceil)}
        for side in (resolution * math.sqrt(aspect), resolution / math.sqrt(aspect))
    )
    candidates = sorted((width, height) for width in widths for height in heights)
    fitting = [c for c in candidates if c[0] * c[1] <= 1.05 * resolution**2] or candidates[:1]
    return min(fitting, key=lambda c: (round(abs(math.log(c[0] / c[1] / aspect)), 6), -c[0] * c[1]))


def within(size: Size, longest: int) -> Size:
    """Reduced, if need be, and never enlarged."""
    scale = min(1, longest / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def crop_box(size: tuple[float, float], bucket: Size) -> tuple[float, float, float, float]:
    """The largest central box with the bucket's shape."""
    scale = min(size[0] / bucket[0], size[1] / bucket[1])
    left, top = max(0.0, (size[0] - bucket[0] * scale) / 2), max(0.0, (size[1] - bucket[1] * scale) / 2)
    return left, top, size[0] - left, size[1] - top


def cropped_share(size: Size, bucket: Size) -> float:
    left, top, right, bottom = crop_box(size, bucket)
    return 1 - (right - left) * (bottom - top) / (size[0] * size[1])


def fit(image: Image.Image, bucket: Size) -> Image.Image:
    return image.resize(bucket, Image.Resampling.LANCZOS, box=crop_box(image.size, bucket), reducing_gap=4)


def in_pixels(shares: Sequence[float], size: Size) -> Box:
    """Rounded just enough that an edge which was set on a pixel's border lies there again."""
    return tuple(round(share * side, 6) for share, side in zip(shares, size * 2, strict=False))


def middle(box: Box, shape: Size) -> Box:
    """The largest central part of the box that has this shape."""
    inner = crop_box((box[2] - box[0], box[3] - box[1]), shape)
    return tuple(at + start for at, start in zip(inner, box[:2] * 2, strict=True))


def cut(image: Image.Image, box: Box, size: Size | None = None) -> Image.Image:
    """The box keeps its fractions: half a pixel of a small input is several pixels of its large target."""
    left, top, right, bottom = box
    x, y = math.floor(left), math.floor(top)
    # Cut out first, or the filter would draw in the colours around the box.
    part = image.crop((x, y, min(image.width, math.ceil(right)), min(image.height, math.ceil(bottom))))
    inner = left - x, top - y, min(part.width, right - x), min(part.height, bottom - y)
    size = size or (max(1, round(right - left)), max(1, round(bottom - top)))
    return part.resize(size, Image.Resampling.LANCZOS, box=inner, reducing_gap=4)
