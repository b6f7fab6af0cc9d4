"""Checks that need one example at a time: blank or identical pictures, shapes, sizes and captions."""

from studio.data.pictures.buckets import bucket_for, cropped_share
from studio.data.pictures.matching import SHAPE_TOLERANCE as SHAPE_TOLERANCE
from studio.data.pictures.matching import exclude, same_shape
from studio.data.pictures.measure import Measurer
from studio.data.pictures.model import Item, Picture
from studio.data.report import Finding, Severity, some
from studio.text import plural

BLANK_CONTRAST = 4
HEAVY_CROP = 0.2
CLIP_TOKENS = 75
"""What CLIP reads at a time. A longer caption is read in chunks, and so is no fault."""


def flaw(item: Item, measurer: Measurer) -> Finding | None:
    """The first thing, if any, that is wrong with the item's own pictures."""
    files = [picture for picture in item.pictures if not picture.derived]
    for picture, facts in zip(files, measurer.facts(files), strict=True):
        if facts.contrast < BLANK_CONTRAST and not picture.reference:  # a reference may be a swatch of one colour
            message = f"{picture.ref} is blank: one colour all over."
            return Finding("blank", "warning", [picture.name], message, [item.key], [exclude(item)])
    if item.target.derived:
        return None
    return next(filter(None, (_flaw_of_input(item, input, measurer) for input in files[:-1])), None)


def _flaw_of_input(item: Item, input: Picture, measurer: Measurer) -> Finding | None:
    target = item.target
    if measurer.same_pixels(input, target):
        message = f"{input.ref} is the same picture as {target.ref}, so the pair teaches the model to change nothing."
        return Finding("identical", "warning", item.files, message, [item.key], [exclude(item)])
    if not input.reference and not same_shape(input, target):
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

    enlargement = {size: max(bucket[0] / size[0], bucket[1] / size[1]) for size, bucket in buckets.items()}
    lost = {size: cropped_share(size, bucket) for size, bucket in buckets.items()}
    small = [item for item in items if enlargement[item.target.size] > 1.25]
    cropped = [item for item in items if lost[item.target.size] > HEAVY_CROP]
    too_small = (
        f"would be enlarged to train at {resolution} px, which teaches blur (lower the resolution, or use larger ones)"
    )
    heavy_crop = f"would lose over {HEAVY_CROP:.0%} of the picture to the crop (choose the part to keep with Crop)"
    severity: Severity = "warning" if max(enlargement.values(), default=1) > 2 else "note"
    return [
        *_about("too-small", severity, small, too_small, removable=len(small) < len(items) / 2),
        *_about("heavy-crop", "warning", cropped, heavy_crop),
    ]


def wordless_share(items: list[Item]) -> str:
    """In words, how many of the pictures to learn from lack a caption. Empty unless most do."""
    learnt = [item for item in items if not item.regularisation]
    if 2 * (bare := sum(not item.caption for item in learnt)) <= len(learnt):
        return ""
    return (
        "No picture has a caption" if bare == len(learnt) else f"{bare:,} of {len(learnt):,} pictures have no caption"
    )


def caption_findings(items: list[Item], needs_captions: bool = False) -> list[Finding]:
    """Pairs need no captions, and neither do pictures that have a trigger word."""
    bare = [item for item in items if not item.caption]
    if needs_captions and (share := wordless_share(items)):
        message = (
            f"{share}, and there is no trigger word, so no prompt would call up what is learnt. "
            "Have a model write the captions, or set a trigger word here or a default prompt on Train."
        )
        return [Finding("no-captions", "warning", [item.target.name for item in bare], message)]
    default = "regularisation prompt" if all(item.regularisation for item in bare) else "default prompt"
    return _about(
        "missing-caption", "note", bare, f"without a caption, for which the {default}, if any, is used", False
    )
