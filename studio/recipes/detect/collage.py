"""Makes a few photos go further: their objects pasted elsewhere, and their backgrounds in other colours."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFilter

from studio.data.objects.model import Box, Instance, around, turned
from studio.recipes.detect.regions import grown, shared_area

Ring = tuple[float, ...]
COVERED = 0.6
"""An object is gone once a pasted one lies on this share of its box."""
_MARGIN = 0.12  # of a box's shorter side: what is cut out with it, to fade into its new place
_SHADOW = 0.6  # the darkest that a background is taken to get
_MOST_LOST = 0.25  # of the objects' middles
_ALIKE = 0.05, 0.11  # a colour this near to the background's is background, and one this far is not


def _corners(box: Box) -> Ring:
    left, top, right, bottom = box
    return left, top, right, top, right, bottom, left, bottom


def rings_of(instance: Instance) -> list[Ring]:
    """Its outline, or else its box."""
    return [tuple(ring) for ring in instance.outline or [_corners(instance.box)] if len(ring) >= 6]


def shifted(ring: Sequence[float], right: float, lower: float) -> Ring:
    return tuple(value + (lower if index % 2 else right) for index, value in enumerate(ring))


def uncovered(instances: Sequence[Instance], box: Box) -> list[Instance]:
    return [one for one in instances if shared_area(one.box, box) < COVERED * one.area]


def _drawn(rings: Sequence[Sequence[float]], size: tuple[int, int]) -> Image.Image:
    pen = ImageDraw.Draw(mask := Image.new("L", size))
    for ring in rings:
        pen.polygon([value - 0.5 for value in ring], 255)  # Pillow counts from the middle of a pixel
    return mask


@dataclass(frozen=True, eq=False)
class Cutout:
    """An object with a little of its surroundings, which are transparent."""

    image: Image.Image = field(repr=False)
    instance: Instance
    digest: str
    """Of its pixels, for which it stands in the names of cached features."""

    @classmethod
    def of(cls, photo: Image.Image, instance: Instance) -> "Cutout":
        left, top, right, bottom = instance.box
        margin = max(2.0, _MARGIN * min(right - left, bottom - top))
        x, y, other, lower = (round(value) for value in grown(instance.box, margin))
        x, y, other, lower = max(0, x), max(0, y), min(photo.width, other), min(photo.height, lower)
        image, instance = photo.crop((x, y, other, lower)), instance.moved(1, 1, -x, -y)
        if instance.outline:
            mask = _drawn(rings_of(instance), image.size).filter(ImageFilter.GaussianBlur(0.5))
        else:  # a box's corners mostly hold other things, and a hard edge would give the pasted objects away
            pen = ImageDraw.Draw(mask := Image.new("L", image.size))
            pen.rounded_rectangle(grown(instance.box, margin / 3), 3.5 * margin, 255)
            mask = mask.filter(ImageFilter.GaussianBlur(margin / 3))
        image.putalpha(mask)
        return cls(image, instance, hashlib.sha256(image.tobytes()).hexdigest())


@dataclass(frozen=True)
class Paste:
    cutout: Cutout
    scales: tuple[float, float]
    """Across and down. A negative one mirrors."""
    degrees: float
    middle: tuple[float, float] = (0, 0)
    """On the canvas."""

    @property
    def placed(self) -> Instance:
        instance, (across, down), (x, y) = self.cutout.instance, self.scales, self.middle
        width, height = self.cutout.image.size
        moved = instance.moved(across, down, x - across * width / 2, y - down * height / 2)
        rings = [turned(ring, self.degrees, self.middle) for ring in rings_of(moved) or [_corners(moved.box)]]
        return Instance(instance.label, around(rings), rings if instance.outline else ())

    def onto(self, image: Image.Image, corner: tuple[int, int]) -> None:
        """`corner` is where the image will lie on the canvas."""
        source, (across, down) = self.cutout.image, self.scales
        reach = math.ceil(math.hypot(across * source.width, down * source.height) / 2)
        x, y = self.middle[0] - corner[0], self.middle[1] - corner[1]
        left, top = round(x) - reach, round(y) - reach
        cos, sin = math.cos(math.radians(self.degrees)), math.sin(math.radians(self.degrees))
        a, b, d, e = cos / across, sin / across, -sin / down, cos / down
        c, f = source.width / 2 + a * (left - x) + b * (top - y), source.height / 2 + d * (left - x) + e * (top - y)
        piece = source.transform((2 * reach,) * 2, Image.Transform.AFFINE, (a, b, c, d, e, f), Image.Resampling.BICUBIC)
        image.paste(piece, (left, top), piece)


@dataclass(frozen=True)
class Background:
    """Another colour for what lies between a photo's objects. Its shadows and its grain stay."""

    colour: tuple[int, ...]
    outlines: tuple[Ring, ...]
    boxes: tuple[Box, ...]
    """Of the objects that have no outline. Within these, the background is known by its colour."""

    def shifted(self, x: float, y: float) -> "Background":
        boxes = tuple((left + x, top + y, right + x, bottom + y) for left, top, right, bottom in self.boxes)
        return Background(self.colour, tuple(shifted(ring, x, y) for ring in self.outlines), boxes)

    def behind(self, image: Image.Image, hidden: Image.Image) -> Image.Image:
        outlined, boxed = _drawn(self.outlines, image.size), _drawn([*map(_corners, self.boxes)], image.size)
        free = np.asarray(ImageChops.lighter(ImageChops.lighter(outlined, boxed), hidden.convert("L"))) == 0
        if not free.any():
            return image
        pixels = np.asarray(image, np.float32)
        old, new = np.median(pixels[free], 0) + 1, np.array(self.colour, np.float32)
        share = 1 - np.asarray(outlined.filter(ImageFilter.GaussianBlur(0.5)), np.float32) / 255
        if self.boxes:
            light = (pixels @ old / (old @ old)).clip(_SHADOW, 1.15)
            distance = np.linalg.norm(pixels - light[..., None] * old, axis=-1) / 255
            share *= np.interp(distance, _ALIKE, (1, 0))
            middles = [_corners(grown(box, -min(box[2] - box[0], box[3] - box[1]) / 4)) for box in self.boxes]
            inside = np.asarray(_drawn(middles, image.size)) > 0
            if share[inside].sum() > _MOST_LOST * inside.sum():  # objects as pale as their background would go with it
                return image
        # Brightening a dark background in proportion would magnify its noise as much.
        recoloured = new + (pixels - old) * np.minimum(new / old, 1.5)
        return Image.fromarray((pixels + share[..., None] * (recoloured - pixels)).clip(0, 255).astype(np.uint8))
