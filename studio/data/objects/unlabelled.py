"""Decides what a picture without labels is: an empty scene, a preview of another, or one still to be labelled."""

import filecmp
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from studio.data.account import BY_HAND
from studio.data.edits import FileChoice, choices
from studio.data.objects.lookup import folders_above, shared_folder
from studio.data.objects.model import Labels
from studio.data.objects.read import YOLO, Gathered
from studio.data.pictures.names import natural
from studio.data.report import Edit, Finding, Severity, some
from studio.text import plural


class Unlabelled(FileChoice):
    """Whether these photos are empty scenes, for as long as they have no labels."""

    words = "the choice for photos without labels"
    op: Literal["unlabelled"]
    empty: bool
    waiting: bool = False
    """If they are not empty: they are to be labelled, and not left out."""


# For each verdict: the reason in the account, and the finding's kind, severity and words.
_VERDICTS: dict[str, tuple[str, str, Severity, str]] = {
    "namesake": (
        "a preview or mask of another photo",
        "namesake",
        "note",
        "with the name of a labelled photo, taken for previews or masks and left out",
    ),
    "copy": ("a copy of a labelled photo", "copy", "note", "without labels, left out for having a labelled copy"),
    "ambiguous": (
        "sharing a name",
        "namesake",
        "error",
        "left out, because a label file could mean either of two with the same name. Remove the spare ones",
    ),
}
EMPTY, ASSUMED_EMPTY, WAITING = "empty", "assumed", "waiting"


def _exports(gathered: Gathered, labelled: Mapping[str, Sequence[Labels]]) -> dict[str, set[tuple[int, str]]]:
    """For each folder that holds labelled photos, or them and their labels: the labels' batches and formats."""
    exports = defaultdict(set)
    for picture, (labels, *_) in labelled.items():
        for folder in (folders_above(picture)[0], shared_folder(picture, labels.file)):
            exports[folder].add((gathered.batches.get(labels.file, 0), gathered.formats[labels.file]))
    return exports


def _in_yolo_export(name: str, batch: int, exports: Mapping[str, set[tuple[int, str]]]) -> bool:
    """YOLO alone writes no file for an empty scene. Labels that came later do not overrule those there before."""
    found = next((exports[folder] for folder in folders_above(name) if folder in exports), set())
    came = max((when for when, _ in found if when <= batch), default=min(found)[0] if found else 0)
    return {format for when, format in found if when == came} == {YOLO}


def _copies_of(paths: Iterable[Path]) -> Callable[[Path], bool]:
    """Many a project keeps its photos once more, as they were before they were labelled."""
    by_size = defaultdict(list)
    for path in paths:
        with suppress(OSError):  # it is reported when the picture is opened
            by_size[path.stat().st_size].append(path)

    def is_copy(path: Path) -> bool:
        with suppress(OSError):
            return any(filecmp.cmp(path, other, shallow=False) for other in by_size[path.stat().st_size][:50])
        return False

    return is_copy


def without_labels(
    gathered: Gathered, labelled: Mapping[str, Sequence[Labels]], edits: Sequence[Edit], worked_on: Collection[str]
) -> dict[str, str]:
    """For each that is a photo of the dataset: EMPTY, ASSUMED_EMPTY or WAITING. The others go into the ledger."""
    choice, exports = choices(edits, Unlabelled), _exports(gathered, labelled)
    verdicts: dict[str, list[str]] = defaultdict(list)
    photo_folders = {folders_above(name)[0] for name in labelled}
    is_copy = _copies_of(gathered.pictures[name] for name in labelled)
    # Photos that are added after all that is labelled are no part of an export: they come to be labelled.
    last = max((gathered.batches.get(n, 0) for name, each in labelled.items() for n in (name, each[0].file)), default=0)
    for name in sorted(gathered.pictures.keys() - labelled.keys(), key=natural):
        twin, folder, batch = gathered.namesakes.get(name), folders_above(name)[0], gathered.batches.get(name, 0)
        made = choice(name)
        if name in worked_on and not (made and not made.empty and not made.waiting):
            verdicts[WAITING].append(name)
        elif name in gathered.spoilt:
            gathered.leave_photo(name, "with labels that are not usable")
        elif made:
            verdicts[EMPTY if made.empty else WAITING if made.waiting else "excluded"].append(name)
        elif twin == "":
            verdicts["ambiguous"].append(name)
        elif twin and (folder not in photo_folders or folder == folders_above(twin)[0]):
            verdicts["namesake"].append(name)
        elif batch <= last and _in_yolo_export(name, batch, exports):
            verdicts["copy" if is_copy(gathered.pictures[name]) else ASSUMED_EMPTY].append(name)
        else:
            verdicts[WAITING].append(name)
    for name in verdicts["excluded"]:
        gathered.leave_photo(name, BY_HAND)
    for verdict, (reason, kind, severity, words) in _VERDICTS.items():
        if names := verdicts[verdict]:
            for name in names:
                gathered.leave_photo(name, reason)
            message = f"{plural(len(names), 'photo')} {words}: {some(names)}."
            gathered.findings.append(Finding(kind, severity, names, message))
    return {name: verdict for verdict in (EMPTY, ASSUMED_EMPTY, WAITING) for name in verdicts[verdict]}
