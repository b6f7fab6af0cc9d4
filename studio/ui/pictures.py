"""Pictures of a dataset's examples, for the page."""

from PIL import Image, ImageFilter, ImageOps

from studio.data.pictures import buckets
from studio.data.pictures.derive import canny
from studio.data.pictures.model import Item, Picture
from studio.ui.links import Links

SMALL, LARGE = 240, 900


def _size_within(size: buckets.Size, longest: int) -> buckets.Size:
    scale = min(1, longest / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def at_size(links: Links, picture: Picture, size: buckets.Size) -> str:
    return links.picture((picture.identity, size), lambda: picture.fitted(size))


def thumbnail(links: Links, picture: Picture) -> str:
    return at_size(links, picture, _size_within(picture.size, SMALL))


def _overlay(input: Picture, target: Picture, size: buckets.Size) -> Image.Image:
    under = Image.blend(ImageOps.grayscale(target.fitted(size)).convert("RGB"), Image.new("RGB", size, "black"), 0.25)
    lines = canny(ImageOps.autocontrast(input.fitted(size))).convert("L")
    under.paste((255, 96, 32), mask=lines.filter(ImageFilter.MaxFilter(3)) if max(size) > 600 else lines)
    return under


def comparison(links: Links, item: Item, how: str, resolution: int) -> list[str]:
    """One picture, or two to wipe between."""
    size = buckets.bucket_for(item.target.size, resolution) if how == "model" else _size_within(item.target.size, LARGE)
    if how == "edges" and (input := item.input):
        return [
            links.picture(("edges", input.identity, item.target.identity), lambda: _overlay(input, item.target, size))
        ]
    return [at_size(links, picture, size) for picture in item.pictures]
