"""Paints a mask from the steps that the page sends. `static/framing.js` shows the same steps as they are made."""

from collections.abc import Sequence
from typing import Literal

from PIL import Image, ImageDraw, ImageOps
from pydantic import BaseModel, ConfigDict, Field

from studio.data.pictures.buckets import Size, within
from studio.data.pictures.framing import BLACK
from studio.data.pictures.model import Item
from studio.errors import InputError

# The loss is masked latent by latent, so this is enough even for a crop of a small part.
LONGEST_SIDE = 2048


class Step(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    tool: Literal["paint", "erase", "fill", "clear", "invert"]
    width: float = Field(0.05, gt=0, le=1)
    """The brush's, as a share of the longer side."""
    points: list[tuple[float, float]] = []
    """As shares of the whole target's width and height. A stroke may run over the edge."""


def mask_size(item: Item) -> Size:
    return within(item.target.whole.size, LONGEST_SIDE)


def _stroke(mask: Image.Image, step: Step) -> None:
    draw, level, width = ImageDraw.Draw(mask), 255 if step.tool == "paint" else 0, max(1.0, step.width * max(mask.size))
    # Pillow counts from the middle of the first pixel, and takes as long over what lies outside as over the rest.
    points = [(min(max(x, -2), 3) * mask.width - 0.5, min(max(y, -2), 3) * mask.height - 0.5) for x, y in step.points]
    points = [(round(x), round(y)) for x, y in points]
    draw.line(points, level, round(width))
    for point in points:
        draw.circle(point, (width - 1) / 2, level)


def painted(item: Item, steps: Sequence[Step]) -> Image.Image | None:
    """The example's mask after these steps, over its whole target. None if that leaves nothing out.

    Where there is no mask yet, painting starts from nothing and erasing from everything.
    """
    if item.mask:
        mask = item.mask.whole.fitted(mask_size(item)).convert("L")
    else:
        mask = Image.new("L", mask_size(item), 0 if steps and steps[0].tool == "paint" else 255)
    for step in steps:
        if step.tool == "invert":
            mask = ImageOps.invert(mask)
        elif step.tool in ("fill", "clear"):
            mask = Image.new("L", mask.size, 255 if step.tool == "fill" else 0)
        elif step.points:
            _stroke(mask, step)
    levels = mask.histogram()
    if not any(levels[BLACK + 1 :]):
        raise InputError(
            "This mask leaves out the whole picture, so nothing would be learnt from it. "
            "Paint the part to learn, or press Fill to use no mask."
        )
    return mask if any(levels[:255]) else None
