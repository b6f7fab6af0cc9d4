"""Pictures of a dataset's examples, for the page."""

from pathlib import Path

from PIL import Image, ImageFilter, ImageOps

from studio.data.pictures import buckets
from studio.data.pictures.decode import decode
from studio.data.pictures.derive import canny
from studio.data.pictures.model import Item, Picture
from studio.files import digest_of, staged
from studio.ui.links import Links

SMALL, LARGE, SCREEN = 240, 900, 2400


def _size_within(size: buckets.Size, longest: int) -> buckets.Size:
    scale = min(1, longest / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def at_size(links: Links, picture: Picture, size: buckets.Size) -> str:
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


def thumbnail(links: Links, picture: Picture) -> str:
    return at_size(links, picture, _size_within(picture.size, SMALL))


def _overlay(input: Picture, target: Picture, size: buckets.Size) -> Image.Image:
    under = Image.blend(ImageOps.grayscale(target.fitted(size)).convert("RGB"), Image.new("RGB", size, "black"), 0.25)
    lines = canny(ImageOps.autocontrast(input.fitted(size))).convert("L")
    under.paste((255, 96, 32), mask=lines.filter(ImageFilter.MaxFilter(3)) if max(size) > 600 else lines)
    return under


def comparison(links: Links, item: Item, how: str, resolution: int) -> list[str]:
    """One picture, or the input and the target. Only a reference has a shape of its own."""

    def size_of(picture: Picture) -> buckets.Size:
        own = picture.size if picture.reference else item.target.size
        return buckets.bucket_for(own, resolution) if how == "model" else _size_within(own, LARGE)

    input, size = item.input, size_of(item.target)
    if how == "edges" and input and not input.reference:
        return [
            links.picture(("edges", input.identity, item.target.identity), lambda: _overlay(input, item.target, size))
        ]
    return [at_size(links, picture, size_of(picture)) for picture in (input, item.target) if picture]
