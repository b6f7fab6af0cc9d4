"""The Data tab's editor of crops and masks. `static/framing.js` is its other half."""

import threading
from pathlib import Path
from typing import Any

from PIL import Image
from pydantic import TypeAdapter, ValidationError

from studio.data.library import Dataset
from studio.data.pictures.buckets import within
from studio.data.pictures.framing_brush import LONGEST_SIDE, Step, mask_size, painted
from studio.data.pictures.framing_edits import SMALLEST_CROP
from studio.data.pictures.model import Item, PictureReport
from studio.errors import InputError
from studio.progress import Progress
from studio.ui import pictures
from studio.ui.draft import read_draft
from studio.ui.page import Page, action
from studio.ui.views.named import named_dataset

# Strokes go over the mask as it is then, so those of two windows must take turns.
_painting = threading.Lock()


def _mask_link(page: Page, item: Item) -> str:
    """The levels are its opacity, which is what a canvas can paint with."""
    if not item.mask:
        return ""
    mask, size = item.mask.whole, mask_size(item)

    def make(path: Path) -> None:
        Image.merge("LA", (Image.new("L", size), mask.fitted(size).convert("L"))).save(path, compress_level=1)

    return page.links.made(("mask", mask.identity, size), ".png", make)


def _following(item: Item, gallery: dict[str, Any]) -> dict[str, Any] | None:
    """What selects the next example."""
    keys = [entry.key for entry in gallery["shown"]]
    if item.key in keys[:-1]:
        return {"item": keys[keys.index(item.key) + 1]}
    is_more = item.key in keys and gallery["number"] + 1 < gallery["count"]
    return {"item": "", "page": gallery["number"] + 1} if is_more else None


def view(page: Page, report: PictureReport, shown: dict[str, Any]) -> dict[str, Any] | None:
    """All that the editor needs of the selected example."""
    if not (item := shown["selected"]):
        return None
    target = item.target.whole
    size = within(target.size, LONGEST_SIDE)
    input = next((picture.whole for picture in item.inputs if not picture.reference), None)
    return {
        "key": item.key,
        "mark": target.mark,
        "title": item.title,
        "size": target.size,
        "smallest": SMALLEST_CROP,
        "box": item.target.crop or (0, 0, 1, 1),
        "target": pictures.at_size(page.links, target, size),
        "input": pictures.at_size(page.links, input, size) if input else "",
        "mask": _mask_link(page, item),
        "next": _following(item, shown["gallery"]),
    }


def _shown(page: Page, name: str, created: float | None, key: str, mark: str) -> tuple[Dataset, Item]:
    """The example that is in the editor, unless another window has since put something else in its place."""
    dataset, draft = named_dataset(page, name, created), read_draft(page)
    if not draft.dataset or draft.dataset.name != dataset.name:
        raise InputError(f"Another dataset has just been opened, so nothing was done to {name}.")
    report = page.studio.datasets.report(dataset, draft.recipe, draft.settings, Progress())
    item = next((one for one in report.items if one.key == key), None) if isinstance(report, PictureReport) else None
    if not item:
        raise InputError("This example is no longer in the dataset. If another window removed it, press Undo there.")
    if item.target.mark != mark:
        raise InputError("This picture has just been changed in another window. Look again, and then save.")
    return dataset, item


@action
def crop(page: Page, dataset: str, key: str, mark: str, box: list[float], created: float | None = None) -> None:
    found, _ = _shown(page, dataset, created, key, mark)
    page.studio.datasets.edit(found, {"op": "crop", "key": key, "box": box}, even_if_idle=False)


@action
def mask(page: Page, dataset: str, key: str, mark: str, steps: list[Any], created: float | None = None) -> None:
    try:
        made = TypeAdapter(list[Step]).validate_python(steps)
    except ValidationError:
        raise InputError("The studio cannot read those strokes. Reload the page.") from None
    with _painting:
        found, item = _shown(page, dataset, created, key, mark)
        image = painted(item, made)
        kept = {"digest": found.keep_mask(image), "size": image.size} if image else {}
        if image or item.mask:
            page.studio.datasets.edit(found, {"op": "mask", "key": key, **kept}, even_if_idle=False)
        else:
            page.say("That mask leaves nothing out, so the picture still has none.")
