"""Awkward picture files, each with what it should decode to."""

import struct
import zlib

import numpy as np
from PIL import Image, ImageCms, ImageOps

from tests.support.pictures import encoded, pair

_STORED_AS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def render():
    return pair(0)[1].crop((0, 32, 128, 128))


def oriented(orientation, suffix=".jpg"):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return suffix, encoded(render().transpose(_STORED_AS[orientation]), suffix, exif=exif.tobytes()), render()


def lines_on_nothing(mode):
    ink = pair(0)[0].convert("L").point(lambda level: 255 * (level < 128))
    if mode == "P":
        # Both entries are black; only the transparency tells them apart.
        image = Image.fromarray(np.asarray(ink) // 255).convert("P")
        image.putpalette([0] * 6)
        return ".png", encoded(image, transparency=0), ImageOps.invert(ink)
    image = Image.new(mode, ink.size)
    image.putalpha(ink)
    return ".png", encoded(image), ImageOps.invert(ink)


def depth_map(suffix, dtype=np.uint16, top=65535):
    ramp = np.tile(np.linspace(0, 1, 128), (96, 1))
    return (
        suffix,
        encoded(Image.fromarray((ramp * top).astype(dtype)), suffix),
        Image.fromarray((ramp * 255).astype(np.uint8)),
    )


def colour_keyed(depth, colour_type, row, key):
    """A PNG of a transparent pixel and a black one, in depths that Pillow cannot write."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 2, 1, depth, colour_type, 0, 0, 0))
    content = (
        b"\x89PNG\r\n\x1a\n"
        + header
        + chunk(b"tRNS", key)
        + chunk(b"IDAT", zlib.compress(b"\0" + row))
        + chunk(b"IEND", b"")
    )
    return ".png", content, Image.fromarray(np.array([[255, 0]], np.uint8))


def with_profile():
    """Stored with red and blue exchanged, under a profile whose primaries say so."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    profile = profile.replace(b"rXYZ", b"tXYZ").replace(b"bXYZ", b"rXYZ").replace(b"tXYZ", b"bXYZ")
    return ".png", encoded(Image.merge("RGB", render().split()[::-1]), icc_profile=profile), render()


FILES = {
    **{f"EXIF orientation {n}": lambda n=n: oriented(n) for n in _STORED_AS},
    **{
        f"turned {suffix}": lambda suffix=suffix: oriented(6, suffix) for suffix in (".tiff", ".webp", ".heic", ".avif")
    },
    **{f"lines on transparent {mode}": lambda mode=mode: lines_on_nothing(mode) for mode in ("RGBA", "LA", "P")},
    "16-bit PNG": lambda: depth_map(".png"),
    "16-bit TIFF": lambda: depth_map(".tif"),
    "float TIFF": lambda: depth_map(".tif", np.float32, 12.5),
    "4-bit grey with a colour key": lambda: colour_keyed(4, 0, b"\x50", b"\0\5"),
    "16-bit grey with a colour key": lambda: colour_keyed(16, 0, b"\x40\x01\0\0", b"\x40\x01"),
    "16-bit RGB with a colour key": lambda: colour_keyed(16, 2, b"\x40\x01" * 3 + bytes(6), b"\x40\x01" * 3),
    "CMYK": lambda: (".jpg", encoded(render().convert("CMYK"), ".jpg"), render()),
    "colour profile": with_profile,
    **{
        suffix: lambda s=suffix: (s, encoded(render(), s), render())
        for suffix in (".webp", ".avif", ".tiff", ".bmp", ".heic")
    },
}
