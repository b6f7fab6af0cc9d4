"""Checks that need one example at a time: blank or identical pictures, shapes, sizes and captions."""

import math
import re

from studio.data.pictures.buckets import bucket_for, cropped_share
from studio.data.pictures.matching import exclude
from studio.data.pictures.measure import Measurer
from studio.data.pictures.model import Item
from studio.data.report import Finding, Severity, some
from studio.text import plural

BLANK_CONTRAST = 4
SHAPE_TOLERANCE = 0.02
HEAVY_CROP = 0.2
CLIP_TOKENS = 75


def _aspect(size: tuple[int, int]) -> float:
    return math.log(size[0] / size[1])


def flaw(item: Item, measurer: Measurer) -> Finding | None:
    """The first thing, if any, that makes comparing the item's pictures pointless."""
    files = [picture for picture in item.pictures if not picture.derived]
    for picture, facts in zip(files, measurer.facts(files), strict=True):
        if facts.contrast < BLANK_CONTRAST:
            message = f"{picture.ref} is blank: one colour all over."
            return Finding("blank", "warning", [picture.name], message, [item.key], [exclude(item)])
    if len(files) < 2:
        return None
    input, target = files
    if measurer.same_pixels(input, target):
        message = f"{input.ref} is the same picture as {target.ref}, so the pair teaches the model to change nothing."
        return Finding("identical", "warning", item.files, message, [item.key], [exclude(item)])
    if abs(_aspect(input.size) - _aspect(target.size)) > max(SHAPE_TOLERANCE, 1.5 / min(*input.size, *target.size)):
        message = (
            f"{input.ref} ({input.size[0]} x {input.size[1]}) and {target.ref} ({target.size[0]} x {target.size[1]}) "
            "have different shapes. The middle of each is used, so they may not line up."
        )
        return Finding("shape", "warning", item.files, message, [item.key], [exclude(item)])
    return None


def _about(kind: str, severity: Severity, items: list[Item], what: str, removable: bool = True) -> list[Finding]:
    if not items:
        return []
    message = f"{plural(len(items), 'example')} {what}: {some([item.id for item in items])}."
    files, keys = [item.target.name for item in items], [item.key for item in items]
    return [Finding(kind, severity, files, message, keys, [exclude(*items)] if removable else [])]


def size_findings(items: list[Item], resolution: int) -> list[Finding]:
    buckets = {size: bucket_for(size, resolution) for size in {item.target.size for item in items}}

    def enlargement(item: Item) -> float:
        return max(wanted / real for wanted, real in zip(buckets[item.target.size], item.target.size, strict=True))

    small = [item for item in items if enlargement(item) > 1.25]
    cropped = [item for item in items if cropped_share(item.target.size, buckets[item.target.size]) > HEAVY_CROP]
    too_small = (
        f"would be enlarged to train at {resolution} px, which teaches blur (lower the resolution, or use larger ones)"
    )
    severity: Severity = "warning" if any(enlargement(item) > 2 for item in small) else "note"
    return [
        *_about("too-small", severity, small, too_small, removable=len(small) < len(items) / 2),
        *_about("heavy-crop", "warning", cropped, f"would lose over {HEAVY_CROP:.0%} of the picture to the crop"),
    ]


def caption_findings(items: list[Item]) -> list[Finding]:
    bare = [item for item in items if not item.caption]
    # CLIP makes at least one token of each word, digit and mark, so this count never overstates.
    long = [item for item in items if len(re.findall(r"[^\W\d_]+|\d|[^\w\s]+", item.caption)) > CLIP_TOKENS]
    cut = f"with a caption over {CLIP_TOKENS} tokens, where SDXL and SD1.5 stop reading"
    return [
        *_about(
            "missing-caption", "note", bare, "without a caption, for which the default prompt, if any, is used", False
        ),
        *_about("long-caption", "warning", long, cut, False),
    ]
