"""The sizes that pictures are trained at. One crop serves both pictures of a pair, and nothing is squashed."""

import math

from PIL import Image

Size = tuple[int, int]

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


def crop_box(size: Size, bucket: Size) -> tuple[float, float, float, float]:
    """The largest central box with the bucket's shape."""
    scale = min(size[0] / bucket[0], size[1] / bucket[1])
    left, top = max(0.0, (size[0] - bucket[0] * scale) / 2), max(0.0, (size[1] - bucket[1] * scale) / 2)
    return left, top, size[0] - left, size[1] - top


def cropped_share(size: Size, bucket: Size) -> float:
    left, top, right, bottom = crop_box(size, bucket)
    return 1 - (right - left) * (bottom - top) / (size[0] * size[1])


def fit(image: Image.Image, bucket: Size) -> Image.Image:
    return image.resize(bucket, Image.Resampling.LANCZOS, box=crop_box(image.size, bucket), reducing_gap=4)
