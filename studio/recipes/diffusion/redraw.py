"""The part of an earlier result that is drawn again, and how the new picture is laid into it."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image, ImageChops, ImageOps

from studio.data.pictures.buckets import Size
from studio.data.pictures.decode import decode
from studio.data.pictures.finishing import letterboxed
from studio.errors import InputError
from studio.models.diffusion.steering import Kept
from studio.recipes.diffusion.settings import TryOptions

# As shares of the picture's side. A single step never sees its surroundings, so it needs the softer edge.
_FEATHER, _ONE_STEP_FEATHER = 0.015, 0.04
_FEATHER_SIDE = 512


def _existing(name: str, option: str) -> Path:
    if not (path := Path(name).expanduser()).is_file():
        raise InputError(f"The option '{option}' names {name}, which is not a file. Name a picture.")
    return path


def _white_parts(path: Path) -> Image.Image:
    white = decode(path)[0].convert("L")
    with Image.open(path) as image:
        if image.has_transparency_data:  # `decode` lays it on white, but a brush's layer is clear where it is unpainted
            white = ImageChops.darker(white, ImageOps.exif_transpose(image).convert("RGBA").getchannel("A"))
    return white.point(lambda level: 255 * (level > 127))


def _check_shape(what: str, size: Size, original: Size) -> None:
    """A resized picture's sides are each rounded to a pixel."""
    if abs(math.log(size[0] / size[1] * original[1] / original[0])) > 0.01 + 1 / min(*size, *original):
        raise InputError(
            f"{what} is {size[0]} x {size[1]} and the original is {original[0]} x {original[1]}, which is another "
            "shape. They may differ only in size."
        )


@dataclass(frozen=True)
class Redraw:
    original: Image.Image
    mask: Image.Image
    """Black or white, at the original's size."""
    feather: float

    @classmethod
    def of(cls, options: TryOptions, steps: int) -> "Redraw | None":
        if not options.mask and not options.original:
            return None
        if not options.mask or not options.original:
            raise InputError(
                "To redraw a part, give both 'original', an earlier result, and 'mask', a picture that is white "
                f"where it is to be redrawn. '{'original' if options.mask else 'mask'}' is missing."
            )
        original = decode(_existing(options.original, "original"))[0]
        mask = _white_parts(_existing(options.mask, "mask"))
        _check_shape("The mask", mask.size, original.size)
        if not (mask := mask.resize(original.size, Image.Resampling.NEAREST)).getbbox():
            raise InputError("The mask is empty, so nothing would change. Paint the part to redraw in white.")
        return cls(original, mask, _ONE_STEP_FEATHER if steps == 1 else _FEATHER)

    def fitted(self, input: Image.Image, name: str) -> Image.Image:
        """An input at the original's size, which is the result's."""
        _check_shape(f"The input {name}", input.size, self.original.size)
        return input.resize(self.original.size, Image.Resampling.LANCZOS)

    def kept(self, size: Size) -> Kept:
        return Kept(letterboxed(self.original, size)[0], letterboxed(self.mask.convert("RGB"), size)[0].convert("L"))

    @cached_property
    def _opacity(self) -> Image.Image:
        """It rises from the mask's edge inwards, and sooner in a narrow stroke, whose middle is then new as well."""
        from scipy import ndimage  # slow to import

        inside = np.asarray(self.mask.reduce(math.ceil(max(self.mask.size) / _FEATHER_SIDE))) > 0
        if inside.all():
            return self.mask
        width, depth = max(1, self.feather * math.sqrt(inside.size)), ndimage.distance_transform_edt(inside)
        share = (depth / ndimage.maximum_filter(depth, 2 * math.ceil(width) + 1).clip(1, width)).clip(0, 1)
        soft = Image.fromarray((255 * np.sin(share * np.pi / 2) ** 2).round().astype(np.uint8))
        return ImageChops.darker(soft.resize(self.mask.size, Image.Resampling.BILINEAR), self.mask)

    def blended(self, drawn: Image.Image) -> Image.Image:
        """`drawn` has the original's size."""
        return Image.composite(drawn, self.original, self._opacity)
