"""Decodes any picture to what its owner sees in a viewer: upright, 8-bit sRGB, on white."""

import io
import struct
from functools import lru_cache
from pathlib import Path
from random import Random

import numpy as np
import pillow_heif
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from studio.data import limits
from studio.errors import InputError

pillow_heif.register_heif_opener()
# Pillow's own guard trips at 89 megapixels, below a large render. `decode` applies the studio's.
Image.MAX_IMAGE_PIXELS = None

SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".webp", ".avif", ".tif", ".tiff", ".bmp", ".gif", ".heic", ".heif")
# Named, because Pillow would otherwise hand a disguised PostScript file to Ghostscript.
_FORMATS = ("PNG", "JPEG", "WEBP", "AVIF", "TIFF", "BMP", "GIF", "HEIF")
_ORIENTATION = 0x0112


class UnreadableError(InputError):
    def __init__(self, name: str, reason: str) -> None:
        super().__init__(f"{name} cannot be read: {reason}.")
        self.reason = reason


def is_picture(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def _eight_bit(image: Image.Image) -> Image.Image:
    """Pillow's `convert` clips deep greys to white where they should be scaled."""
    values = np.nan_to_num(np.asarray(image, dtype=np.float32), posinf=0, neginf=0)
    low, high = min(0.0, float(values.min())), max(float(values.max()), 1.0 if image.mode == "F" else 65535.0)
    grey = Image.fromarray(((values - low) * (255 / (high - low))).round().astype(np.uint8))
    if "transparency" in image.info:
        grey.putalpha(Image.fromarray(values != image.info["transparency"]).convert("L"))
    return grey


@lru_cache(16)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for a profile that is sRGB in effect, whatever it calls itself: converting costs more than decoding."""
    source, target = ImageCms.ImageCmsProfile(io.BytesIO(profile)), ImageCms.createProfile("sRGB")
    # Without its one-pixel cache, a transform can be shared between threads.
    transform = ImageCms.buildTransform(source, target, mode, "RGB", flags=ImageCms.Flags.NOCACHE)
    probe = Image.frombytes(mode, (32, 32), Random(0).randbytes(32 * 32 * len(mode)))
    change = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if np.abs(change).max() > 2 else None


def _in_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    if profile and image.mode in ("RGB", "L", "CMYK"):
        try:
            if transform := _to_srgb(profile, image.mode):
                return transform.apply(image)
        except (OSError, ImageCms.PyCMSError):
            pass  # viewers ignore a broken profile too
    return image if image.mode == "RGB" else image.convert("RGB")


def _scale_colour_key(image: Image.Image, path: Path) -> None:
    """Pillow brings a PNG's pixels to 8 bits but leaves its transparent colour at the file's depth."""
    key = image.info.get("transparency")
    if image.format == "PNG" and key is not None and image.mode in ("L", "RGB"):
        with path.open("rb") as file:
            depth = file.read(25)[24]
        if depth == 16:
            image.info["transparency"] = tuple(channel >> 8 for channel in key)
        elif depth < 8 and key < 2**depth:
            image.info["transparency"] = key * 255 // (2**depth - 1)


def _plain(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile")
    if image.mode.startswith("I") or image.mode == "F":
        image = _eight_bit(image)
    if not image.has_transparency_data:
        return _in_srgb(image.convert("RGB") if image.mode == "P" else image, profile)
    clear = image.convert("RGBA")
    colours = _in_srgb(clear.convert("L" if image.mode in ("L", "LA") else "RGB"), profile)
    return Image.composite(colours, Image.new("RGB", image.size, "white"), clear.getchannel("A"))


def decode(path: Path, name: str = "", at_least: int | None = None) -> tuple[Image.Image, tuple[int, int]]:
    """Returns the picture and its true upright size.

    With `at_least`, a JPEG may come back smaller, though no side below that. It is several times quicker.
    """
    name = name or path.name
    try:
        with Image.open(path, formats=_FORMATS) as image:
            width, height = image.size
            if width * height > limits.MAX_PIXELS:
                most = limits.MAX_PIXELS // 10**6
                raise UnreadableError(name, f"it has {width} x {height} pixels, and the limit is {most} megapixels")
            turned = image.getexif().get(_ORIENTATION) in (5, 6, 7, 8)
            reduced = at_least and image.draft(None, (at_least, at_least))
            image.load()
            _scale_colour_key(image, path)
            ImageOps.exif_transpose(image, in_place=True)
            plain = _plain(image)
            plain.info = {}
            return plain, ((height, width) if turned else (width, height)) if reduced else plain.size
    except UnidentifiedImageError as error:
        raise UnreadableError(name, "it is empty" if not path.stat().st_size else "it is not a picture") from error
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, struct.error) as error:
        reason = getattr(error, "strerror", None) or "it is damaged or was cut short"
        raise UnreadableError(name, reason) from error
