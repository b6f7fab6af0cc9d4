"""Gives examples the crops and the masks that their edits ask for.

Pairs, duplicates and the split are judged by whole pictures, so this comes after those checks.
"""

from dataclasses import replace

from studio.data.account import BY_HAND
from studio.data.pictures.buckets import Box, Size, crop_box, in_pixels
from studio.data.pictures.decode import UnreadableError
from studio.data.pictures.matching import exclude
from studio.data.pictures.measure import Measurer
from studio.data.pictures.model import Framing, Item, Picture, PictureReport
from studio.data.report import Finding, Fix, some

BLACK = 8
"""No level of a mask that leaves everything out is above this, though it was saved as a JPEG."""


def carried(box: Box, frame: Size, size: Size) -> Box:
    """A box on one picture, as shares of another. The middle of that one lies over it, as in training."""
    if frame[0] * size[1] == frame[1] * size[0]:
        return box
    left, top, right, bottom = crop_box(size, frame)
    across, down = (
        [(start + share * (end - start)) / side for share in shares]
        for shares, start, end, side in ((box[::2], left, right, size[0]), (box[1::2], top, bottom, size[1]))
    )
    return tuple(across[:1] + down[:1] + across[1:] + down[1:])


def framing_of(item: Item) -> Framing:
    """Of an example as it is edited, in its target's terms. After a swap it is the input that was framed."""
    if item.target.framing or not (item.input and (framing := item.input.framing)):
        return item.target.framing or Framing()
    if framing.box in ((), (0, 0, 1, 1)):
        return framing
    return replace(framing, box=carried(framing.box, item.input.size, item.target.size))


def _on_pixels(box: Box, size: Size) -> Box:
    """Moved to the nearest pixels' borders, so that the target is cut and not resampled. Empty for all of it."""
    if not box:
        return ()
    left, top, right, bottom = map(round, in_pixels(box, size))
    left, top = min(left, size[0] - 1), min(top, size[1] - 1)
    shares = left / size[0], top / size[1], max(right, left + 1) / size[0], max(bottom, top + 1) / size[1]
    return () if shares == (0, 0, 1, 1) else shares


def _framed(item: Item, framing: Framing) -> Item:
    """A copy, as the next edit must find the example as the replay left it."""
    box = _on_pixels(framing.box, item.target.size)

    def cut(picture: Picture) -> Picture:
        picture = replace(picture, framing=None)
        return (
            picture.cropped(carried(box, item.target.size, picture.size)) if box and not picture.reference else picture
        )

    mask = framing.mask or (None if framing.without_mask_file else item.mask)
    painted_over = (item.mask.name,) if item.mask and framing.mask else ()
    return replace(
        item,
        target=cut(item.target),
        input=item.input and cut(item.input),
        more_inputs=tuple(map(cut, item.more_inputs)),
        mask=mask and cut(mask),
        sources=item.sources + painted_over,
    )


def _is_lost(mask: Picture, measurer: Measurer) -> bool:
    try:
        return not (mask.path.is_file() and measurer.facts([mask]))
    except UnreadableError:
        return True


def _empty_masks(items: list[Item], measurer: Measurer) -> list[Finding]:
    masks = [(item, item.mask) for item in items if item.mask]
    measured = zip(masks, measurer.facts([mask for _, mask in masks]), strict=True)
    empty = [pair for pair, facts in measured if facts.contrast <= BLACK and facts.colours.max() <= BLACK]
    if not empty:
        return []
    where = " inside the crop" if any(mask.crop for _, mask in empty) else ""
    message = (
        f"Nothing is learnt from {some([item.id for item, _ in empty])}, as the mask is black all over{where}. "
        "Paint the part to learn with Mask."
    )
    files, keys = [mask.name for _, mask in empty], [item.key for item, _ in empty]
    return [Finding("empty-mask", "warning", files, message, keys, [exclude(*(item for item, _ in empty))])]


def apply_framing(report: PictureReport, measurer: Measurer) -> list[Finding]:
    """Puts a framed copy in the place of each example that was cropped or painted on, and checks every mask."""
    edited, findings = report.editing.items if report.editing else {}, []
    for place, item in enumerate(report.items):
        own = edited.get(item.key, item)  # of several inputs, this has the one that a swap moves
        if not (own.target.framing or (own.input and own.input.framing) or any(p.framing for p in item.inputs)):
            continue
        framing = framing_of(own)
        if framing.mask and _is_lost(framing.mask, measurer):
            framing = replace(framing, mask=None)
            message = (
                f"The mask that was painted for {item.id} is missing or damaged, so it is not used. Paint it again."
            )
            forget = Fix("Use no mask", {"op": "mask", "key": item.key})
            findings.append(Finding("lost-mask", "warning", [item.target.name], message, [item.key], [forget]))
        if item.mask and framing.without_mask_file:
            report.ledger.unused[item.mask.name] = BY_HAND
        report.items[place] = _framed(item, framing)
    return findings + _empty_masks(report.usable, measurer)
