"""Draws objects on their picture."""

import colorsys
from collections import Counter
from collections.abc import Sequence

from PIL import Image, ImageDraw

from studio.data.objects.fonts import legible
from studio.data.objects.model import Box, Instance

# All are light enough to be read on black, and to carry a black digit.
_FIRST_COLOURS = (
    (255, 92, 0),
    (0, 200, 255),
    (70, 230, 70),
    (255, 70, 220),
    (255, 220, 0),
    (150, 110, 255),
    (255, 255, 255),
    (255, 30, 100),
    (90, 255, 205),
    (165, 120, 55),
    (255, 172, 185),
    (10, 140, 70),
)
_IGNORED_COLOUR = (160, 160, 160)
_KEYED_FROM, _MOST_KEYED = 300, 12


def colour(index: int) -> tuple[int, ...]:
    if index < len(_FIRST_COLOURS):
        return _FIRST_COLOURS[index]
    return tuple(round(255 * value) for value in colorsys.hsv_to_rgb(index * 0.618 % 1, 0.75, 1))


def dimmed(image: Image.Image, regions: Sequence[Box], scale: float) -> Image.Image:
    """Darker outside the regions, which are in pixels of a picture that was scaled by so much."""
    canvas = image.point(lambda level: level * 2 // 5)
    for region in regions:
        left, top, right, bottom = (round(value * scale) for value in region)
        canvas.paste(image.crop((left, top, right, bottom)), (left, top))
    return canvas


def with_proposals(
    image: Image.Image, proposals: Sequence[Instance], classes: Sequence[str], scale: float
) -> Image.Image:
    """A proposal has only its corners, so that it cannot be taken for a label."""
    canvas, thickness = image.copy(), max(1, round(max(image.size) / 450))
    pen = ImageDraw.Draw(canvas)
    for proposal in proposals:
        left, top, right, bottom = (value * scale for value in proposal.box)
        across, down, ink = (right - left) / 4, (bottom - top) / 4, colour(classes.index(proposal.label))
        for x, inward in ((left, across), (right, -across)):
            for y, downward in ((top, down), (bottom, -down)):
                pen.line([x + inward, y, x, y, x, y + downward], ink, thickness)
    return canvas


def drawn(image: Image.Image, instances: Sequence[Instance], classes: Sequence[str], longest: int) -> Image.Image:
    """With each class's colour and count along the bottom, unless it is a thumbnail. Names would hide a crowd."""
    scale = longest / max(image.size)
    canvas = image.resize((max(1, round(image.width * scale)), max(1, round(image.height * scale))))
    pen, thickness = ImageDraw.Draw(canvas, "RGBA"), max(1, round(longest / 450))
    for instance in instances:
        ink = _IGNORED_COLOUR if instance.crowd else colour(classes.index(instance.label))
        instance = instance.moved(scale, scale)
        for ring in instance.outline:
            pen.line([*ring, *ring[:2]], ink, thickness)
        if not instance.outline:
            pen.rectangle(instance.box, outline=ink, width=thickness)
    size, x, y = max(11, longest // 38), 0.0, canvas.height
    counts = Counter(one.label for one in instances if not one.crowd).most_common(
        _MOST_KEYED if longest >= _KEYED_FROM else 0
    )
    for label, count in sorted(counts):
        name, font = legible(" ".join(label.split())[:24], f"class {classes.index(label) + 1}:", size)
        left, _, right, _ = font.getbbox(text := f" {name} {count:,} ")
        height = size + 8
        if x and x + right - left > canvas.width:
            x, y = 0, y - height
        pen.rectangle((x, y - height, x + right - left, y), (0, 0, 0, 200))
        pen.text((x, y - height / 2), text, colour(classes.index(label)), font, anchor="lm")
        x += right - left
    return canvas
