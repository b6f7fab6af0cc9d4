"""The Data tab for photos of objects: the box editor's photo, the gallery beside it, and Propose."""

import json
import time
from collections.abc import Sequence
from typing import Any

from PIL import Image

from studio.data.library import Dataset
from studio.data.objects.draw import colour
from studio.data.objects.export import write_labels
from studio.data.objects.inspect import ObjectReport, Photo
from studio.data.objects.model import Box, Instance
from studio.data.report import Finding, general_first
from studio.engine.worker import Job
from studio.errors import InputError
from studio.progress import Progress
from studio.service.proposing import Proposed
from studio.ui import pictures
from studio.ui.draft import read_draft
from studio.ui.page import LookedAt, Page, action, in_background, paged
from studio.ui.views.box_edits import reference, referred
from studio.ui.views.examples import FINDINGS_A_PAGE, held_out_keys
from studio.ui.views.named import current_dataset

PHOTOS_A_PAGE, DISPUTES_SHOWN = 24, 30
WAITING, PARTLY, PROPOSED = "waiting", "partly finished", "proposed"
_FIRST_SIZE = 1600
_SPARE_COLOURS = 8  # for classes that the editor has added and the studio has not heard of yet


def _problems(report: ObjectReport) -> list[Finding]:
    """To be waiting for labels is no fault, and the gallery shows it already."""
    return [finding for finding in report.findings if finding.severity != "note" and finding.kind != "unlabelled"]


def _flagged(report: ObjectReport) -> set[str]:
    return {key for finding in _problems(report) for key in finding.items}


def _filters(report: ObjectReport) -> dict[str, list[Photo]]:
    photos, flagged, held_out = report.entries, _flagged(report), held_out_keys(report)
    waiting = {photo.key for photo in report.waiting}
    return {
        "all": photos,
        WAITING: report.waiting,
        PROPOSED: [photo for photo in report.waiting if photo.proposals],
        PARTLY: [photo for photo in report.waiting if photo.regions],
        "finished": [photo for photo in photos if photo.finished] if waiting else [],
        "flagged": [photo for photo in photos if photo.key in flagged],
        "held out": [photo for photo in photos if photo.key in held_out],
        "excluded": [photo for photo in photos if photo.excluded and not photo.left_out],
        "left out": [photo for photo in photos if photo.left_out and photo.key not in waiting],
    }


def _place(key: str, photos: Sequence[Photo]) -> int | None:
    return next((place for place, photo in enumerate(photos) if photo.key == key), None)


def _next_to_label(report: ObjectReport, key: str) -> Photo | None:
    """The least sure. Until a model has had its say, the next by name, so that one which was skipped stays behind."""
    others = [photo for photo in report.waiting if photo.key != key]
    if others and others[0].doubt is None:
        later = {photo.key for photo in report.entries[_place(key, report.entries) or 0 :]}
        return next((photo for photo in others if photo.key in later), others[0])
    return others[0] if others else None


def _thing(instance: Instance, proposed: bool = False) -> dict[str, Any]:
    thing: dict[str, Any] = {"label": instance.label, "box": [round(value, 2) for value in instance.box]}
    if instance.outline:
        thing["outline"] = instance.outline
    if instance.crowd:
        thing["crowd"] = True
    return thing | {"score": instance.score} if proposed else thing


def _bare(page: Page, photo: Photo, longest: int) -> str:
    def draw() -> Image.Image:
        (image := photo.picture.load(longest)).thumbnail((longest, longest), Image.Resampling.LANCZOS)
        return image

    longest = min(longest, max(photo.picture.size))
    return page.links.picture(("bare", photo.picture.identity, longest), draw)


def photo_value(page: Page, dataset: Dataset, report: ObjectReport, photo: Photo) -> dict[str, Any]:
    """The box editor's value. Boxes are in pixels of the whole, upright photo, whichever picture of it is shown."""
    ahead, looked_at = _next_to_label(report, photo.key), page.state.looked_at
    in_use = {one.label for other in report.entries if other.waiting or other.excluded for one in other.objects}
    colours = map(colour, range(len(report.named_classes) + _SPARE_COLOURS))
    return {
        "dataset": (named := reference(dataset)),
        "key": photo.key,
        "id": f"{named}|{photo.key}|{photo.picture.digest}",
        "title": photo.title,
        "aside": "excluded" if photo.excluded else "",
        "size": photo.picture.size,
        "picture": _bare(page, photo, _FIRST_SIZE),
        "whole": _bare(page, photo, max(photo.picture.size)),
        "ahead": ahead and _bare(page, ahead, _FIRST_SIZE),
        "classes": report.named_classes,
        "used": sorted(in_use.union(report.classes)),
        "colours": [f"#{bytes(one).hex()}" for one in colours],
        "boxes": [_thing(one) for one in photo.instances],
        "proposals": [_thing(one, proposed=True) for one in photo.proposals],
        "regions": photo.regions,
        "finished": photo.finished,
        "focus": looked_at and looked_at.model_dump(),
    }


def _thumbnail(page: Page, report: ObjectReport, photo: Photo) -> str:
    things = tuple((one.label, *one.box) for one in (*photo.instances, *photo.proposals))
    drawn = photo.picture.identity, hash(things), len(photo.proposals), photo.regions, report.named_classes
    return page.links.picture(drawn, lambda: report.picture(photo, pictures.SMALL))


def _step(report: ObjectReport, selected: Photo | None) -> int:
    """How far a newcomer has come, from 0."""
    if report.classes:
        return 3
    return 0 if not report.named_classes else 2 if selected and selected.objects else 1


def view(page: Page, dataset: Dataset, report: ObjectReport) -> dict[str, Any]:
    state, filters = page.state, _filters(report)
    shown = filters.get(state.showing) or report.entries
    selected = next((photo for photo in report.entries if photo.key == state.item), shown[0])
    state.item = selected.key  # or an edit that takes it out of the filter would open another
    if state.looked_at and state.looked_at.key != selected.key:
        state.looked_at = None
    number = (_place(selected.key, shown) or 0) // PHOTOS_A_PAGE if state.page < 0 else state.page
    return {
        "labelling": True,
        "report": report,
        "selected": selected,
        "detail": report.detail(selected),
        "photo": json.dumps(photo_value(page, dataset, report, selected), separators=(",", ":")),
        "filters": {name: len(chosen) for name, chosen in filters.items()},
        "gallery": paged(shown, number, PHOTOS_A_PAGE),
        "thumbnail": lambda photo: _thumbnail(page, report, photo),
        "flagged": _flagged(report),
        "held_out": held_out_keys(report),
        "step": _step(report, selected),
        "disputes": (disputes := page.studio.disputed(dataset))[:DISPUTES_SHOWN],
        "disputed": len(disputes),
        "findings": paged(general_first(report.findings), state.findings_page, FINDINGS_A_PAGE),
        "problems": sum(finding.severity != "note" for finding in report.findings),
        "to_check": bool(_problems(report)),
        "illustrate": lambda finding: [],
    }


def _report(page: Page, dataset: Dataset) -> ObjectReport:
    draft = read_draft(page)
    report = page.studio.datasets.report(dataset, draft.recipe, draft.settings, Progress())
    if not isinstance(report, ObjectReport):
        raise InputError(f"{dataset.name} is not read as photos of objects.")
    return report


@action
def move(page: Page, dataset: str, key: str = "", step: int = 0, after: str = "") -> None:
    """Opens the photo with this key, the one a step along the gallery, or the one to label after another."""
    state, found = page.state, referred(page, dataset)
    if found.name != state.dataset:
        return
    report, state.page = _report(page, found), -1
    if after and not key and (waiting := _next_to_label(report, after)):
        key = waiting.key
    if not key:
        shown = _filters(report).get(state.showing) or report.entries
        place = _place(after or state.item, shown)
        place = 0 if place is None else place + (step or 1)
        if 0 <= place < len(shown):
            key = shown[place].key
        elif after:
            page.say("Every photo is finished. Train is next.")
        else:
            page.say("That is the first photo." if step < 0 else "That is the last photo.")
    state.item = key or state.item


@action
def look(page: Page, key: str, box: Box, label: str, sentence: str) -> None:
    page.state.item, page.state.page = key, -1
    page.state.looked_at = LookedAt(key=key, box=box, label=label, sentence=sentence, asked=time.time())


@action
def propose(page: Page, dataset: str = "", created: float | None = None) -> None:
    found = current_dataset(page, dataset, created)
    if (earlier := page.job("propose")) and not earlier.finished.is_set():
        raise InputError("Boxes are being proposed already.")

    before = len(found.edits())

    def then(page: Page, done: Proposed) -> None:
        page.say(done.sentence)
        state = page.state
        if state.dataset == found.name and (waiting := _report(page, found).waiting):
            # A photo that the user has begun meanwhile stays open, or their next Enter would finish another.
            begun = {edit.get("key") for edit in found.edits()[before:]} & {photo.key for photo in waiting}
            state.item, state.showing, state.page = state.item if state.item in begun else waiting[0].key, WAITING, -1

    page.follow("propose", page.studio.propose(found), then)


@action
def download(page: Page, format: str, dataset: str = "", created: float | None = None) -> None:
    if format not in ("coco", "yolo"):
        raise InputError("Labels are downloaded as COCO or as YOLO.")
    found = current_dataset(page, dataset, created)
    report, name = _report(page, found), f"{found.name}-{format}"
    path = page.new_folder() / "labels.zip"

    def then(page: Page, _: object) -> None:
        page.download = page.links.file(path, f"{name}.zip")

    job = Job(lambda progress: write_labels(report, path, format, progress), "Writing the ZIP")
    page.follow("import", in_background(job), then)
