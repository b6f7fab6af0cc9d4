"""Pictures of a dataset's examples, for the page."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter, ImageOps

from studio.data.pictures import buckets
from studio.data.pictures.decode import decode
from studio.data.pictures.derive import canny
from studio.data.pictures.model import Item, Picture
from studio.files import digest_of, staged
from studio.ui.links import Links

SMALL, LARGE, SCREEN = 240, 900, 2400


def _veiled(image: Image.Image, mask: Image.Image) -> Image.Image:
    """What the mask leaves out is striped, since a plain shade would not show on a dark or a grey picture."""
    rows, columns = np.ogrid[: image.height, : image.width]
    stripes = np.where((rows + columns) // max(2, max(image.size) // 40) % 2, 90, 20).astype(np.uint8)
    veil = Image.blend(image, Image.fromarray(stripes).convert("RGB"), 0.65)
    return Image.composite(image, veil, mask.convert("L"))


def at_size(links: Links, picture: Picture, size: buckets.Size, mask: Picture | None = None) -> str:
    if mask:
        key = picture.identity, size, mask.identity
        return links.picture(key, lambda: _veiled(picture.fitted(size), mask.fitted(size)))
    return links.picture((picture.identity, size), lambda: picture.fitted(size))


def _reduced(path: Path, longest: int) -> Image.Image:
    (image := decode(path, at_least=longest)[0]).thumbnail((longest, longest), Image.Resampling.LANCZOS)
    return image


def tile(links: Links, path: Path) -> str:
    return links.picture((path, SMALL), lambda: _reduced(path, SMALL))


def served(uploads: Path, path: Path) -> Path:
    """A copy in the one folder that Gradio serves. A huge PNG would hold up the browser, so it is reduced."""
    copy = uploads / "shown" / f"{digest_of(path, path.stat().st_mtime_ns)[:32]}.jpg"
    if not copy.exists():
        with staged(copy, durable=False) as stage:
            _reduced(path, SCREEN).save(stage, quality=95, subsampling=0)
    return copy


def thumbnail(links: Links, picture: Picture, mask: Picture | None = None) -> str:
    return at_size(links, picture, buckets.within(picture.size, SMALL), mask)


def thumbnails(links: Links, item: Item) -> list[str]:
    return [*(thumbnail(links, input) for input in item.inputs), thumbnail(links, item.target, item.mask)]


def _overlay(input: Picture, target: Picture, size: buckets.Size) -> Image.Image:
    under = Image.blend(ImageOps.grayscale(target.fitted(size)).convert("RGB"), Image.new("RGB", size, "black"), 0.25)
    lines = canny(ImageOps.autocontrast(input.fitted(size))).convert("L")
    under.paste((255, 96, 32), mask=lines.filter(ImageFilter.MaxFilter(3)) if max(size) > 600 else lines)
    return under


def comparison(links: Links, item: Item, how: str, resolution: int) -> list[str]:
    """One picture, or the input and the target. Only a reference has a shape of its own."""

    def size_of(picture: Picture) -> buckets.Size:
        own = picture.size if picture.reference else item.target.size
        return buckets.bucket_for(own, resolution) if how == "model" else buckets.within(own, LARGE)

    input, size = item.input, size_of(item.target)
    if how == "edges" and input and not input.reference:
        return [
            links.picture(("edges", input.identity, item.target.identity), lambda: _overlay(input, item.target, size))
        ]
    target = at_size(links, item.target, size, item.mask)
    return [at_size(links, input, size_of(input)), target] if input else [target]
