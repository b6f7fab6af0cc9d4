"""Accounts for the work of labelling: what edits have added and removed, and what is still to be done."""

from collections.abc import Sequence

from studio.data.account import BY_HAND
from studio.data.objects.labelling import Labelling
from studio.data.objects.model import BOX, NEITHER_WAY
from studio.data.objects.photo import Photo
from studio.data.objects.report import HOW_TO_LABEL, WAITING, ObjectReport
from studio.data.report import Finding, Fix, some
from studio.text import plural

NOT_YET, OVERRULED, COPY = "not in a finished photo or region yet", "overruled by an edit", "a copy of another photo"


def account_for_edits(report: ObjectReport, labelling: Labelling) -> None:
    """A box that an edit adds has come in like a file's. Moving an imported one removes it and adds another."""
    ledger = report.ledger
    for key, work in labelling.work.items():
        crowds = sum(work.boxes[added][0].crowd for added in work.added)
        still_imported = len(labelling.items[key].objects) - (len(work.added) - crowds)
        if work.added:
            ledger.came[BOX] += len(work.added)
        ledger.leave(BOX, NEITHER_WAY, crowds)
        ledger.leave(BOX, OVERRULED, work.overruled_objects)
        ledger.leave(BOX, BY_HAND, len(labelling.imported[key].objects) - still_imported - work.overruled_objects)
    if keys := [key for key in labelling.items if key in labelling.work and labelling.work[key].outdated]:
        overruled = sum(labelling.work[key].overruled_objects for key in keys)
        message = (
            f"The labels from files changed after you had edited {some(keys)}. Your edits still hold, and overrule "
            f"the files' boxes for the same objects ({overruled:,}). The files' other boxes are used too. Check them."
        )
        report.findings.append(Finding("relabelled", "warning", keys, message, keys))
    if names := labelling.orphans:
        message = (
            f"The picture that you labelled as {some(names)} has been replaced, so those labels are not used. "
            "They come back if you add that picture again, under any name."
        )
        report.findings.append(Finding("replaced-photo", "warning", list(names), message))


def _copies(photos: Sequence[Photo], labelling: Labelling) -> list[Photo]:
    """Nobody should be asked to label one picture twice. Of untouched copies, the one that came first stays."""

    def is_untouched(photo: Photo) -> bool:
        return not (photo.trainable or photo.edited or photo.instances)

    firsts: dict[str, Photo] = {}
    for photo in sorted(photos, key=lambda photo: (is_untouched(photo), labelling.batches.get(photo.key, 0))):
        firsts.setdefault(photo.picture.digest, photo)
    spare = (photo for photo in photos if firsts[photo.picture.digest] is not photo)
    return [photo for photo in spare if is_untouched(photo) and not photo.excluded]


def _summary(photo: Photo) -> str:
    state = "partly finished" if photo.regions else photo.left_out or WAITING
    return f"{state} · {plural(len(photo.proposals), 'proposal')}" if photo.proposals else state


def _finding_of_waiting(report: ObjectReport, photos: Sequence[Photo]) -> Finding:
    names = [photo.key for photo in photos]
    message = f"{plural(len(names), 'photo')} waiting for labels, and not trained on until then: {some(names)}."
    if not report.count:
        return Finding("unlabelled", "warning", names, f"{message} {HOW_TO_LABEL}", names)
    # A photo in which somebody or a model has seen an object is no empty scene.
    bare = [photo.key for photo in photos if not (photo.edited or photo.proposals or len(photo.sources) > 1)]
    label = "Use them as empty scenes" if bare == names else f"Use the {len(bare):,} untouched as empty scenes"
    fixes = [Fix(label, {"op": "unlabelled", "empty": True, "files": bare})] if bare else []
    return Finding("unlabelled", "warning", names, message, names, fixes)


def _finding_of_assumed(names: list[str]) -> Finding:
    message = f"{plural(len(names), 'photo')} without a YOLO label file, taken to show no objects: {some(names)}."
    edit = {"op": "unlabelled", "empty": False, "files": names}
    fixes = [Fix("Leave them out", edit), Fix("Label them here", edit | {"waiting": True})]
    return Finding("no-label-file", "warning", names, message, names, fixes)


def note_unfinished(report: ObjectReport, labelling: Labelling) -> None:
    for photo in (copies := _copies(report.entries, labelling)):
        photo.left_out, photo.proposals = COPY, []
    waiting = [photo for photo in report.entries if photo.waiting and not (photo.excluded or photo.left_out)]
    report.waiting = sorted(waiting, key=lambda photo: (photo.doubt is None, -(photo.doubt or 0)))
    for photo in (untrained := [photo for photo in waiting if not photo.trainable]):
        photo.left_out = WAITING
    unfinished = {}
    for photo in report.entries:
        if photo.waiting:
            photo.summary, count = _summary(photo), len(photo.objects) - len(photo.finished_objects)
            report.ledger.leave(BOX, BY_HAND if photo.excluded else NOT_YET, count)
            if count and not photo.excluded:
                unfinished[photo.key] = count
    if names := [photo.key for photo in report.entries if photo.assumed_empty and not photo.edited]:
        report.findings.append(_finding_of_assumed(names))
    if untrained:
        report.findings.append(_finding_of_waiting(report, untrained))
    if names := list(unfinished):
        shown = some([f"{count:,} in {name}" for name, count in unfinished.items()])
        message = f"Boxes are kept but not trained on until their photo or region is marked finished: {shown}."
        report.findings.append(Finding("unfinished", "note", names, message, names))
    if names := [photo.key for photo in copies]:
        message = f"{plural(len(names), 'photo')} without labels, left out as copies of others: {some(names)}."
        report.findings.append(Finding("copy", "note", names, message, names))
