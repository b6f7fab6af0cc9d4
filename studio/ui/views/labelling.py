"""The Data tab for photos of objects: the box editor's photo, the gallery beside it, and Propose."""

import json
import re
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from PIL import Image

from studio.data.library import Dataset
from studio.data.objects.draw import colour
from studio.data.objects.export import write_labels
from studio.data.objects.inspect import MOST_HELD_OUT, ObjectReport, Photo
from studio.data.objects.labelling import Labelling
from studio.data.objects.model import Box, Instance
from studio.data.report import Finding, general_first
from studio.data.split import a_tenth
from studio.engine.worker import Job
from studio.errors import InputError
from studio.progress import Progress
from studio.service.proposing import Dispute, Proposed
from studio.text import plural
from studio.ui import pictures
from studio.ui.draft import Draft, read_draft
from studio.ui.page import LookedAt, Page, action, in_background, paged
from studio.ui.views.box_edits import reference, referred
from studio.ui.views.examples import FINDINGS_A_PAGE, held_out_keys
from studio.ui.views.named import current_dataset
from studio.ui.views.proposing import standing

PHOTOS_A_PAGE = 24
WAITING, PARTLY, PROPOSED = "waiting", "partly finished", "proposed"
_FIRST_SIZE = 1600
_ROBOFLOW_ENDING = re.compile(r"(?<=.)(_(jpe?g|png|bmp|webp))?\.rf\.\w+$", re.IGNORECASE)
_SPARE_COLOURS = 8  # for classes that the editor has added and the studio has not heard of yet


def _problems(report: ObjectReport) -> list[Finding]:
    """To be waiting for labels is no fault, and the gallery shows it already."""
    return [finding for finding in report.findings if finding.severity != "note" and finding.kind != "unlabelled"]


def _flagged(report: ObjectReport) -> set[str]:
    return {key for finding in _problems(report) for key in finding.items}


def _unlabelled(report: ObjectReport) -> list[Photo]:
    """A partly finished photo is trained on, and may stay as it is."""
    return [photo for photo in report.waiting if not photo.trainable]


def _filters(report: ObjectReport) -> dict[str, list[Photo]]:
    photos, flagged, held_out = report.entries, _flagged(report), held_out_keys(report)
    waiting = {photo.key for photo in report.waiting}
    return {
        "all": photos,
        WAITING: _unlabelled(report),
        PROPOSED: [photo for photo in report.waiting if photo.proposals],
        PARTLY: [photo for photo in report.waiting if photo.regions],
        "finished": [photo for photo in report.usable if photo.finished] if waiting else [],
        "flagged": [photo for photo in photos if photo.key in flagged],
        "held out": [photo for photo in photos if photo.key in held_out],
        "excluded": [photo for photo in photos if photo.excluded and not photo.left_out],
        "left out": [photo for photo in photos if photo.left_out and photo.key not in waiting],
    }


def _place(key: str, photos: Sequence[Photo]) -> int | None:
    return next((place for place, photo in enumerate(photos) if photo.key == key), None)


def _next_to_label(report: ObjectReport, key: str) -> Photo | None:
    """The least sure. Until a model has had its say, the next by name, so that one which was skipped stays behind."""
    others = [photo for photo in _unlabelled(report) if photo.key != key]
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


def _focus(looked_at: LookedAt | None, disputes: Sequence[Dispute]) -> dict[str, Any] | None:
    """With what the editor needs to answer the doubt, for as long as that stands."""
    if not looked_at:
        return None
    for number, one in enumerate(disputes):
        if (one.key, one.box, one.label) == (looked_at.key, looked_at.box, looked_at.label):
            return looked_at.model_dump() | {"doubt": number, "kind": one.kind, "instead": one.instead}
    return looked_at.model_dump()


def photo_value(
    page: Page, dataset: Dataset, report: ObjectReport, photo: Photo, disputes: Sequence[Dispute] = ()
) -> dict[str, Any]:
    """The box editor's value. Boxes are in pixels of the whole, upright photo, whichever picture of it is shown."""
    ahead, coloured = _next_to_label(report, photo.key), report.coloured_classes
    places = [*map(coloured.index, report.named_classes), *range(len(coloured), len(coloured) + _SPARE_COLOURS)]
    return {
        "dataset": (named := reference(dataset)),
        "key": photo.key,
        "id": f"{named}|{photo.key}|{photo.picture.digest}",
        "title": photo.title,
        "aside": "excluded" if photo.excluded else "",
        "original": photo.copy_of,
        "size": photo.picture.size,
        "picture": _bare(page, photo, _FIRST_SIZE),
        "whole": _bare(page, photo, max(photo.picture.size)),
        "ahead": ahead and _bare(page, ahead, _FIRST_SIZE),
        "classes": report.named_classes,
        "used": sorted({one.label for other in report.entries for one in other.instances if not one.crowd}),
        "colours": [f"#{bytes(colour(place)).hex()}" for place in places],
        "boxes": [_thing(one) for one in photo.instances],
        "proposals": [_thing(one, proposed=True) for one in photo.proposals],
        "regions": photo.regions,
        "finished": photo.finished,
        "focus": _focus(page.state.looked_at, disputes),
    }


def _thumbnail(page: Page, report: ObjectReport, photo: Photo) -> str:
    things = tuple((one.label, *one.box) for one in (*photo.instances, *photo.proposals))
    drawn = photo.picture.identity, hash(things), len(photo.proposals), photo.regions, report.coloured_classes
    return page.links.picture(drawn, lambda: report.picture(photo, pictures.SMALL))


def _step(report: ObjectReport, selected: Photo | None) -> int:
    """How far a newcomer has come, from 0."""
    if report.classes:
        return 3
    return 0 if not report.named_classes else 2 if selected and selected.objects else 1


def _split_note(draft: Draft, report: ObjectReport, showing: str) -> str:
    """The split follows the Train tab's preset and settings, which cannot be seen from here."""
    fewest, wanted = getattr(draft.settings, "hold_out_from", 0), getattr(draft.settings, "held_out", None)
    preset = f"{draft.preset.name}, the preset on Train,"
    if report.held_out:
        return f"They score the model. {preset} decides how many." if showing == "held out" else ""
    if wanted == 0:
        return "None is held out, as set on Train."
    if wanted is None and a_tenth(report.count, MOST_HELD_OUT) and report.count < fewest:
        return f"None is held out: {preset} does that from {fewest:,} photos on."
    return ""


def _worded_for_this_tab(finding: Finding) -> Finding:
    return replace(finding, message=finding.message.replace("On the Data tab, draw", "Draw"))


def after_a_drop(labelling: Labelling) -> str:
    """What the user should hear at once about the photos of the last addition."""
    last = max(labelling.batches.values(), default=0)
    new = [photo for photo in labelling.items.values() if last and labelling.batch_of(photo.key) == last]
    earlier = {
        photo.picture.digest
        for photo in labelling.items.values()
        if labelling.batch_of(photo.key) < last and (photo.trainable or photo.excluded)
    }
    said = []
    if copies := sum(bool(photo.copy_of) for photo in new):
        said.append(
            f"{plural(copies, 'photo')} {'was' if copies == 1 else 'were'} in the dataset already, and so left out."
        )
    if twice := sum(photo.trainable and not photo.copy_of and photo.picture.digest in earlier for photo in new):
        said.append(f"{plural(twice, 'photo')} came again with other labels. See the things to check, or press Undo.")
    return " ".join(said)


def view(page: Page, draft: Draft, dataset: Dataset, report: ObjectReport) -> dict[str, Any]:
    state, filters, disputes = page.state, _filters(report), page.studio.disputed(dataset)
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
        "photo": json.dumps(photo_value(page, dataset, report, selected, disputes), separators=(",", ":")),
        "filters": {name: len(chosen) for name, chosen in filters.items()},
        "gallery": paged(shown, number, PHOTOS_A_PAGE),
        "thumbnail": lambda photo: _thumbnail(page, report, photo),
        "flagged": _flagged(report),
        "held_out": held_out_keys(report),
        "step": _step(report, selected),
        "short_name": lambda photo: _ROBOFLOW_ENDING.sub("", photo.title),
        "split_note": _split_note(draft, report, state.showing),
        "proposing": standing(page.job("propose")),
        "disputes": disputes,
        "unboxed": sum(one.kind == "unlabelled" for one in disputes),
        "findings": paged(
            [*map(_worded_for_this_tab, general_first(report.findings))], state.findings_page, FINDINGS_A_PAGE
        ),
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
def move(page: Page, dataset: str, key: str = "", step: int = 0, after: str = "", doubt: int | None = None) -> None:
    """Opens the photo with this key, one a step along the gallery, the one to label after another, or a doubt's."""
    state, found = page.state, referred(page, dataset)
    if found.name != state.dataset:
        return
    if doubt is not None:
        state.looked_at = None
        if disputes := page.studio.disputed(found):
            one = disputes[doubt % len(disputes)]
            look(page, one.key, one.box, one.label, one.sentence)
        else:
            page.say("That was the last doubt.")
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
            page.say(f"{'No other photo is waiting' if report.waiting else 'Every photo is finished'}. Train is next.")
        else:
            page.say("That is the first photo." if step < 0 else "That is the last photo.")
    state.item = key or state.item


@action
def show(page: Page, showing: str) -> None:
    page.state.showing, page.state.page, page.state.item = showing, 0, ""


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
        if state.dataset == found.name and (waiting := (report := _report(page, found)).waiting):
            first = (_unlabelled(report) or waiting)[0]
            # A photo that the user has begun meanwhile stays open, or their next Enter would finish another.
            begun = {edit.get("key") for edit in found.edits()[before:]} & {photo.key for photo in waiting}
            state.item, state.showing, state.page = state.item if state.item in begun else first.key, WAITING, -1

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
