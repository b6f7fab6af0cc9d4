"""Inspects photos of objects: their edits, their split and their classes."""

import copy
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from statistics import median

from studio.data.listing import histogram, spare_copies
from studio.data.objects.imported import Imported, imported
from studio.data.objects.labelling import Labelling, renamed
from studio.data.objects.photo import Photo
from studio.data.objects.proposals import show_proposals
from studio.data.objects.report import ObjectReport
from studio.data.objects.unfinished import account_for_edits, note_unfinished
from studio.data.report import Finding, Fix, some
from studio.data.source import Source
from studio.data.split import a_tenth
from studio.progress import Progress
from studio.text import plural

__all__ = ["FEWEST_OF_A_CLASS", "MOST_HELD_OUT", "ObjectReport", "Photo", "inspect_objects"]

MOST_HELD_OUT, FEWEST_OF_A_CLASS = 100, 10
_STATES_KEPT = 16


def _replayed(read: Imported, source: Source) -> Labelling:
    """Only the edits that no recent inspection had are replayed."""
    earlier = list(read.replayed)
    while earlier and earlier[-1].history != source.edits[: len(earlier[-1].history)]:
        earlier.pop()
    if earlier:
        labelling = earlier[-1].fork()
        # Equal already, but the very same objects are compared at no cost next time.
        labelling.history = source.edits[: len(labelling.history)]
    else:
        labelling = Labelling(read.photos, ObjectReport.edit_kinds, source.files, source.batches)
    if (new := source.edits[len(labelling.history) :]) or not earlier:
        labelling.replay(new)
        read.replayed = [*earlier, labelling][-_STATES_KEPT:]
    return labelling.fork()


def _ranks(photos: Sequence[Photo], labelling: Labelling) -> dict[str, tuple[int, int, str]]:
    """Nothing here follows the edited boxes, so a correction moves no photo across the split.

    A photo that is finished here is held out if it is the one that makes a tenth one more. So it moves no other.
    """
    before, ranks = sum(photo.key not in labelling.turns for photo in photos), {}
    for photo in photos:
        if not (turn := labelling.turns.get(photo.key)):
            ranks[photo.key] = 1, 0, labelling.imported[photo.key].identity
        elif not photo.finished_objects:  # it could not show whether anything is found
            ranks[photo.key] = 3, -turn, ""
        elif a_tenth(before + turn, MOST_HELD_OUT) > a_tenth(before + turn - 1, MOST_HELD_OUT):
            ranks[photo.key] = 0, turn, ""
        else:
            ranks[photo.key] = 2, -turn, ""
    return ranks


def _split(report: ObjectReport, labelling: Labelling, wanted: int | None) -> None:
    labelled = [photo for photo in report.entries if photo.trainable and not photo.copy_of]
    if not any(photo.part in ("train", "") for photo in labelled):  # only kept-back photos have been labelled so far
        for photo in labelled:
            photo.part, photo.held_out = "", False
    usable = report.usable
    report.test = [photo for photo in usable if photo.part == "test" and not photo.held_out]
    rest = replace(report, entries=[photo for photo in usable if photo.part != "test" or photo.held_out])
    if any(photo.part == "val" for photo in usable):
        rest.training, rest.held_out = ([p for p in rest.entries if p.held_out == side] for side in (False, True))
    else:
        rest.ranks = _ranks(rest.entries, labelling)
        rest.split(wanted, MOST_HELD_OUT)
    unseen = {photo.group: photo for photo in rest.held_out + report.test}
    report.training, report.held_out = [p for p in rest.training if p.group not in unseen], rest.held_out
    if leaks := [photo for photo in rest.training if photo.group in unseen]:
        for photo in leaks:
            photo.left_out = "also in another split"
        pairs = some([f"{photo.key} and {unseen[photo.group].key}" for photo in leaks], 2)
        message = (
            f"{plural(len(leaks), 'training photo')} also appear in another split, and so are not trained on: {pairs}."
        )
        files = [name for photo in leaks for name in (photo.key, unseen[photo.group].key)]
        report.findings.append(Finding("duplicate", "warning", files, message, [photo.key for photo in leaks]))
    fullest_first = sorted(report.training, key=lambda photo: -len(photo.objects))
    if spare := spare_copies(fullest_first, lambda photo: photo.picture.identity):
        fix = Fix("Keep one of each", {"op": "exclude", "keys": spare})
        report.findings.append(Finding("duplicate", "warning", spare, f"Exact copies: {some(spare)}.", spare, [fix]))


def _classes_of_a_run(labelling: Labelling, finished: Collection[str]) -> list[str]:
    """A class's place gives its colour, so one that the user has seen in the editor keeps its place even if empty."""
    if not labelling.placed:
        return sorted(finished)
    last = max(map(labelling.classes.index, finished), default=-1)
    return labelling.classes[: last + 1]


def _describe_classes(report: ObjectReport, labelling: Labelling) -> None:
    sizes = defaultdict(list)
    for photo in report.usable:
        for instance in photo.finished_objects:
            sizes[instance.label].append(math.sqrt(instance.area) / max(photo.picture.size))
    report.classes = _classes_of_a_run(labelling, sizes)
    counts = Counter({label: len(found) for label, found in sizes.items()})
    common = [found for found in sizes.values() if len(found) >= FEWEST_OF_A_CLASS] or sizes.values()
    report.smallest = min(map(median, common), default=1.0)
    each = histogram(len(photo.finished_objects) for photo in report.usable)
    report.charts = {"Objects of each class": counts.most_common(40), "Objects in a photo": each}
    if counts:
        message = some([f"{label}: {count:,}" for label, count in counts.most_common()], 12) + "."
        report.findings.append(Finding("classes", "note", [], message, measures={"counts": dict(counts)}))
    trained = Counter(instance.label for photo in report.training for instance in photo.finished_objects)
    if rare := [f"{label} ({trained[label]})" for label in report.classes if trained[label] < FEWEST_OF_A_CLASS]:
        report.findings.append(Finding("rare-class", "warning", [], f"Too few to train on well: {some(rare, 6)}."))


def _warn_of_unknown_classes(report: ObjectReport, declared: Mapping[str, set[str]]) -> None:
    """Where one export never heard of a class, nobody marked its objects there."""
    used = set(report.classes) & set().union(*declared.values())
    if lacking := {file: sorted(used - known) for file, known in declared.items() if used - known}:
        named = some([f"{file} lacks {some(classes)}" for file, classes in lacking.items()])
        message = f"The exports have different classes: {named}. Any such objects in their photos count as background."
        report.findings.append(Finding("missing-class", "warning", list(lacking), message))


def _layout(report: ObjectReport, formats: Sequence[str]) -> str:
    waiting = sum(not photo.trainable for photo in report.waiting)
    if waiting and not report.count:
        return f"{plural(waiting, 'photo')} waiting for labels."
    objects = sum(len(photo.finished_objects) for photo in report.usable)
    layout = f"{plural(report.count, 'photo')} with {plural(objects, 'object')}"
    if formats:
        layout += f", from {' and '.join(formats)}"
    if waiting:
        layout += f"; {waiting:,} more waiting for labels"
    if report.test:
        layout += f"; the dataset's test set of {len(report.test):,} is scored only at the end"
    return f"{layout}."


def inspect_objects(source: Source, held_out: int | None, progress: Progress) -> ObjectReport:
    """With `held_out` 0, only the dataset's own sets and the photos that are marked so are kept from training."""
    read = imported(source, progress)
    labelling = _replayed(read, source)
    report = ObjectReport(
        entries=list(labelling.items.values()),
        findings=list(read.findings),
        ledger=copy.deepcopy(read.ledger),
        editing=labelling,
    )
    show_proposals(source, labelling)
    proposed = {one.label for photo in report.entries for one in photo.proposals}
    report.named_classes = [*labelling.classes, *sorted(proposed.difference(labelling.classes))]
    report.proposed_by = labelling.proposed_by
    account_for_edits(report, labelling)
    note_unfinished(report, labelling)
    _split(report, labelling, held_out)
    _describe_classes(report, labelling)
    declared = {file: {renamed(name, labelling.renames) for name in names} for file, names in read.declared.items()}
    _warn_of_unknown_classes(report, declared)
    report.layout = _layout(report, read.formats)
    report.settle(source.files)
    return report
