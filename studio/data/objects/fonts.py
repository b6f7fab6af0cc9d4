"""Finds a font on this computer for a user's words. Pillow's own has little more than ASCII."""

import unicodedata
from functools import cache, lru_cache

from PIL import ImageFont, features

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont
# Pillow looks for each in the system's folders of fonts.
_WINDOWS = ("segoeui.ttf", "msyh.ttc", "YuGothR.ttc", "malgun.ttf", "Nirmala.ttc", "Nirmala.ttf", "LeelawUI.ttf")
_MACOS = ("Helvetica.ttc", "Arial Unicode.ttf", "Hiragino Sans GB.ttc", "AppleSDGothicNeo.ttc")
_LINUX = ("DejaVuSans.ttf", "NotoSans-Regular.ttf", "NotoSans[wght].ttf", "LiberationSans-Regular.ttf")
_LINUX_CJK = ("NotoSansCJK-Regular.ttc", "NotoSansCJK-VF.ttc", "wqy-microhei.ttc", "wqy-zenhei.ttc")
SYSTEM_FONTS = (*_WINDOWS, *_MACOS, *_LINUX, *_LINUX_CJK)
_IN_NO_FONT = "\U0010ffff"


@cache
def _installed(name: str) -> ImageFont.FreeTypeFont | None:
    try:
        return ImageFont.truetype(name, 24, layout_engine=ImageFont.Layout.BASIC)
    except OSError:
        return None


@lru_cache(4096)
def _has(name: str, character: str) -> bool:
    """A font draws every character that it lacks as the same box."""
    font = _installed(name)
    return font is not None and bytes(font.getmask(character)) != bytes(font.getmask(_IN_NO_FONT))


def legible(text: str, otherwise: str, size: int) -> tuple[str, Font]:
    """The text and a font that has all of it. Failing that, the text without its accents, or `otherwise`."""
    text = unicodedata.normalize("NFC", text)
    # Without Raqm, Pillow would draw Arabic and Hebrew backwards.
    backwards = {"R", "AL"} & set(map(unicodedata.bidirectional, text)) and not features.check("raqm")
    for name in () if text.isascii() or backwards else SYSTEM_FONTS:
        if (font := _installed(name)) and all(_has(name, character) for character in text.replace(" ", "")):
            return text, ImageFont.truetype(font.path, size)
    bare = "".join(one for one in unicodedata.normalize("NFKD", text) if not unicodedata.combining(one))
    return bare if bare.isascii() else otherwise, ImageFont.load_default(size)
