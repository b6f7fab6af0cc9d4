"""What the network sees of a photo: a scaled, perhaps augmented piece, with the labels moved to match."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

from studio.data.objects.masks import filled
from studio.data.objects.model import IGNORED, Box, Instance
from studio.models.detection.detector import MASK, Target
from studio.models.detection.standalone.counting import PADDING, canvas_for, scaled_to, tile_places
from studio.recipes.detect.collage import Background, Paste, rings_of, shifted, uncovered
from studio.recipes.detect.regions import grown
from studio.recipes.detect.settings import DetectSettings

Size = tuple[int, int]
_LEAST_VISIBLE = 0.3
_BLUR = 2  # pixels
WHOLE: tuple[Box, ...] = ((0, 0, 1, 1),)


@dataclass(frozen=True)
class View:
    scaled: Size
    canvas: Size
    corner: tuple[int, int] = (0, 0)
    """Where the scaled photo's corner lies on the canvas."""
    flips: tuple[bool, bool] = (False, False)
    colours: tuple[float, ...] = ()
    painted: tuple[tuple[bool, tuple[float, ...]], ...] = ()
    """Rings on the scaled photo, in order, and whether each hides what is in it or shows it again."""
    transposed: bool = False
    """After the flips, with which it makes the quarter turns."""
    background: Background | None = None
    pasted: tuple[Paste, ...] = ()
    tint: tuple[float, ...] = ()
    """Factors for red, green and blue."""
    cuts_first: bool = False
    """Only what lies on the canvas is worked on, so a small view of a huge photo is cheap."""

    def without_ignored(self, instances: Sequence[Instance], size: Size) -> "View":
        """Hides the regions that count neither way, or any detector would learn that they are background."""
        if not any(instance.crowd for instance in instances):
            return self
        painted = []
        for instance in sorted(instances, key=lambda instance: not instance.crowd):
            moved = instance.moved(self.scaled[0] / size[0], self.scaled[1] / size[1])
            painted += [(instance.crowd, ring) for ring in rings_of(moved)]
        return replace(self, painted=tuple(painted))

    def without(self, boxes: Sequence[Box], size: Size) -> "View":
        """Hides these parts of the photo, and the few pixels round them into which scaling blurs them."""
        across, down = self.scaled[0] / size[0], self.scaled[1] / size[1]
        hidden = (Instance(IGNORED, grown(box, 1 + _BLUR / across)).moved(across, down) for box in boxes)
        return replace(self, painted=self.painted + tuple((True, rings_of(one)[0]) for one in hidden))

    def _from_piece(self, photo: Image.Image) -> Image.Image:
        width, height = self.scaled[::-1] if self.transposed else self.scaled
        seen = Instance("", (0, 0, *self.canvas)).moved(1, 1, -self.corner[0], -self.corner[1]).within(width, height)
        # Transposing and flipping each undo themselves.
        seen = View(self.scaled, self.scaled, flips=self.flips).placed(
            seen.transposed() if self.transposed else seen, self.scaled
        )
        left, top, right, bottom = map(round, seen.box)
        size, across, down = (right - left, bottom - top), photo.width / self.scaled[0], photo.height / self.scaled[1]
        view = replace(
            self,
            scaled=size,
            corner=(max(0, self.corner[0]), max(0, self.corner[1])),
            painted=tuple((hides, shifted(ring, -left, -top)) for hides, ring in self.painted),
            background=self.background and self.background.shifted(-left, -top),
            cuts_first=False,
        )
        box = seen.moved(across, down).within(*photo.size).box
        return view.image(photo.resize(size, Image.Resampling.BILINEAR, box))

    def image(self, photo: Image.Image) -> Image.Image:
        if self.cuts_first:
            return self._from_piece(photo)
        image = photo.resize(self.scaled, Image.Resampling.BILINEAR)
        pen = ImageDraw.Draw(hidden := Image.new("1", self.scaled))
        for hides, ring in self.painted:
            pen.polygon(ring, hides)
        image = self.background.behind(image, hidden) if self.background else image
        image.paste(PADDING, mask=hidden)
        image = ImageOps.mirror(image) if self.flips[0] else image
        image = ImageOps.flip(image) if self.flips[1] else image
        image = image.transpose(Image.Transpose.TRANSPOSE) if self.transposed else image
        for paste in self.pasted:
            paste.onto(image, self.corner)
        enhancers = (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color)
        for enhancer, factor in zip(enhancers, self.colours, strict=False):
            image = enhancer(image).enhance(factor)
        if self.tint:
            image = image.point([min(255, round(value * factor)) for factor in self.tint for value in range(256)])
        (canvas := Image.new("RGB", self.canvas, PADDING)).paste(image, self.corner)
        return canvas

    def pixels(self, photo: Image.Image) -> torch.Tensor:
        """As bytes, channels last."""
        return torch.from_numpy(np.array(self.image(photo)))

    def placed(self, instance: Instance, size: Size) -> Instance:
        """From a photo of this size onto the canvas."""
        scales = [(-1 if flip else 1) * new / old for flip, new, old in zip(self.flips, self.scaled, size, strict=True)]
        corner = self.corner[::-1] if self.transposed else self.corner
        shifts = [at + side if flip else at for at, side, flip in zip(corner, self.scaled, self.flips, strict=True)]
        moved = instance.moved(*scales, *shifts)
        return moved.transposed() if self.transposed else moved

    def shows(self, instance: Instance, size: Size) -> bool:
        return self.placed(Instance("", instance.box), size).within(*self.canvas).area > 0

    def objects(self, instances: Sequence[Instance], size: Size) -> list[Instance]:
        """Those that show on the canvas, the pasted ones included."""
        moved = [
            self.placed(instance, size) for instance in instances if not instance.crowd and self.shows(instance, size)
        ]
        for paste in self.pasted:
            moved = [*uncovered(moved, paste.placed.box), paste.placed]
        return [
            seen for instance in moved if (seen := instance.within(*self.canvas)).area > _LEAST_VISIBLE * instance.area
        ]

    def target(self, instances: Sequence[Instance], size: Size, classes: Sequence[str], outlines: bool) -> Target:
        kept = self.objects(instances, size)
        outlined = [index for index, instance in enumerate(kept) if outlines and instance.outline]
        masks = np.array([filled(kept[index].outline, kept[index].box, MASK, MASK) for index in outlined], bool)
        return Target(
            torch.tensor([instance.box for instance in kept], dtype=torch.float32).reshape(-1, 4),
            torch.tensor([classes.index(instance.label) for instance in kept], dtype=torch.long),
            torch.from_numpy(masks).reshape(-1, MASK, MASK),
            torch.tensor(outlined, dtype=torch.long),
        )


def tiles(scaled: Size, tile: int) -> list[tuple[View, Box]]:
    """Overlapping views that cover the photo, each with the part whose objects it alone reports."""
    canvas = canvas_for(scaled, tile)
    return [(View(scaled, canvas, (-x, -y)), own) for (x, y), own in tile_places(scaled, canvas)]


def windows(areas: Sequence[Box], scaled: Size) -> list[tuple[int, int, int, int]]:
    """From shares of the photo to whole pixels: left, top, width and height."""
    found = []
    for left, top, right, bottom in areas:
        x, y = math.floor(left * scaled[0]), math.floor(top * scaled[1])
        found.append((x, y, math.ceil(right * scaled[0]) - x, math.ceil(bottom * scaled[1]) - y))
    return found


def training_canvas(scaled: Size, settings: DetectSettings, areas: Sequence[Box]) -> Size:
    """One size for all of a photo's views, and no larger than its areas need."""
    _, _, widths, heights = zip(*windows(areas, scaled), strict=True)
    return canvas_for((max(widths), max(heights)), settings.training_tile)


def augmented(scaled: Size, settings: DetectSettings, seed: int, turn: int, areas: Sequence[Box] = WHOLE) -> View:
    """Of one of the areas. Successive turns go through the flips, so that a few cached views have them all."""
    random, canvas = Random(seed), training_canvas(scaled, settings, areas)

    def jitter(by: float) -> float:
        return 1 + random.uniform(-1, 1) * by

    jittered = scaled_to(scaled, max(scaled) * jitter(settings.scale_jitter))
    flips = settings.flips != "none" and turn % 2 == 1, settings.flips == "both" and turn % 4 > 1
    view = View(jittered, canvas, flips=flips, transposed=settings.turns and turn % 8 > 3)
    choices = windows(areas, jittered)
    x, y, width, height = random.choices(choices, [w * h for *_, w, h in choices])[0] if choices[1:] else choices[0]
    left, top, right, bottom = map(round, view.placed(Instance("", (x, y, x + width, y + height)), jittered).box)
    x, y = (random.randint(*sorted((0, spare))) for spare in (canvas[0] - right + left, canvas[1] - bottom + top))
    colours = tuple(jitter(settings.colour_jitter) for _ in range(3))
    tint = tuple(jitter(settings.tint_jitter) for _ in range(3)) if settings.tint_jitter else ()
    cuts_first = bool(settings.view_size) or areas != WHOLE
    return replace(view, corner=(x - left, y - top), colours=colours, tint=tint, cuts_first=cuts_first)
