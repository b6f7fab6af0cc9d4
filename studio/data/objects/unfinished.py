"""Accounts for the work of labelling: what edits have added and removed, and what is still to be done."""

from collections import Counter
from collections.abc import Sequence

from studio.data.account import BY_HAND
from studio.data.listing import DELETED
from studio.data.objects.labelling import Labelling, Work, rounded
from studio.data.objects.model import BOX, NEITHER_WAY
from studio.data.objects.photo import Photo
from studio.data.objects.report import HOW_TO_LABEL, WAITING, ObjectReport
from studio.data.report import Finding, Fix, some
from studio.text import plural

NOT_YET, OVERRULED, COPY = "not in a finished photo or region yet", "overruled by an edit", "a copy of another photo"


def _new_and_deleted(imported: Photo, work: Work) -> tuple[int, int]:
    """A box that was moved, given another class or brought back by an undo is still the file's box."""
    gone = Counter(rounded(one.box) for one in imported.objects)
    untouched = [each for key, each in work.boxes.items() if key not in work.added]
    for each in (*untouched, *(each for _, each in work.overruled.values())):
        gone.subtract(rounded(one.box) for one in each if not one.crowd)
    drawn = Counter(work.origins.get(box, box) for label, box in work.added if not work.boxes[label, box][0].crowd)
    same = (drawn & gone).total()
    return drawn.total() - same, gone.total() - same


def account_for_edits(report: ObjectReport, labelling: Labelling) -> None:
    """A box that an edit adds has come in like a file's."""
    ledger = report.ledger
    for key, work in labelling.work.items():
        crowds = sum(work.boxes[added][0].crowd for added in work.added)
        new, deleted = _new_and_deleted(labelling.imported[key], work)
        if new or crowds:
            ledger.came[BOX] += new + crowds
        ledger.leave(BOX, NEITHER_WAY, crowds)
        ledger.leave(BOX, OVERRULED, work.overruled_objects)
        ledger.leave(BOX, DELETED, deleted)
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


def _originals(photos: Sequence[Photo], labelling: Labelling) -> dict[str, str]:
    """For each copy, the photo that stays. No picture should be labelled twice, nor its labels count twice."""

    def is_untouched(photo: Photo) -> bool:
        return not (photo.trainable or photo.edited or photo.instances)

    firsts: dict[str, Photo] = {}
    for photo in sorted(photos, key=lambda photo: (is_untouched(photo), labelling.batch_of(photo.key))):
        firsts.setdefault(photo.picture.digest, photo)
    originals = {}
    for photo in photos:
        if photo.excluded or photo.edited:
            continue
        if photo.key in labelling.repeats:
            originals[photo.key] = labelling.repeats[photo.key]
        elif is_untouched(photo) and (first := firsts[photo.picture.digest]) is not photo:
            originals[photo.key] = first.key
    return originals


def _summary(photo: Photo) -> str:
    state = "partly finished" if photo.regions else photo.left_out or WAITING
    return f"{state} · {plural(len(photo.proposals), 'proposal')}" if photo.proposals else state


def _finding_of_waiting(report: ObjectReport, photos: Sequence[Photo]) -> Finding:
    names = [photo.key for photo in photos]
    message = f"{plural(len(names), 'photo')} waiting for labels, and not trained on until then: {some(names)}."
    if not report.count:
        return Finding("unlabelled", "warning", names, f"{message} {HOW_TO_LABEL}", names)
    # Whoever labels in the studio has not got to these yet, and one click would teach their objects as background.
    if any(photo.edited for photo in report.entries):
        return Finding("unlabelled", "warning", names, message, names)
    # A photo in which a label file or a model has seen an object is no empty scene.
    bare = [photo.key for photo in photos if not (photo.proposals or len(photo.sources) > 1)]
    label = "Use them as empty scenes" if bare == names else f"Use the {len(bare):,} untouched as empty scenes"
    fixes = [Fix(label, {"op": "unlabelled", "empty": True, "files": bare})] if bare else []
    return Finding("unlabelled", "warning", names, message, names, fixes)


def _finding_of_assumed(names: list[str]) -> Finding:
    message = f"{plural(len(names), 'photo')} without a YOLO label file, taken to show no objects: {some(names)}."
    edit = {"op": "unlabelled", "empty": False, "files": names}
    fixes = [Fix("Leave them out", edit), Fix("Label them here", edit | {"waiting": True})]
    return Finding("no-label-file", "warning", names, message, names, fixes)


def note_unfinished(report: ObjectReport, labelling: Labelling) -> None:
    originals = _originals(report.entries, labelling)
    for key, original in originals.items():
        photo = labelling.items[key]
        photo.left_out, photo.copy_of, photo.proposals = COPY, original, []
    waiting = [photo for photo in report.entries if photo.waiting and not (photo.excluded or photo.left_out)]
    report.waiting = sorted(waiting, key=lambda photo: (photo.doubt is None, -(photo.doubt or 0)))
    for photo in (untrained := [photo for photo in waiting if not photo.trainable]):
        photo.left_out = WAITING
    unfinished = {}
    for photo in report.entries:
        if photo.waiting:
            photo.summary, count = _summary(photo), len(photo.objects) - len(photo.finished_objects)
            report.ledger.leave(BOX, BY_HAND if photo.excluded else COPY if photo.copy_of else NOT_YET, count)
            if count and not (photo.excluded or photo.copy_of):
                unfinished[photo.key] = count
    if names := [photo.key for photo in report.entries if photo.assumed_empty and not photo.edited]:
        report.findings.append(_finding_of_assumed(names))
    if untrained:
        report.findings.append(_finding_of_waiting(report, untrained))
    if names := list(unfinished):
        shown = some([f"{count:,} in {name}" for name, count in unfinished.items()])
        message = f"Boxes are kept but not trained on until their photo or region is marked finished: {shown}."
        report.findings.append(Finding("unfinished", "note", names, message, names))
    if names := list(originals):
        what = "a copy of another" if len(names) == 1 else "copies of others"
        pairs = some([f"{key} (of {original})" for key, original in originals.items()])
        message = f"{plural(len(names), 'photo')} left out as {what}: {pairs}."
        report.findings.append(Finding("copy", "note", names, message, names))
