"""The boxes that a model proposes. They can be made again, so they are kept beside the record and are not edits."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from studio.data.objects.labelling import SAME_OBJECT, Labelling, renamed, rounded
from studio.data.objects.model import FAULTS, Instance, overlaps
from studio.data.objects.photo import Photo
from studio.data.source import Source, stamp_of
from studio.errors import InputError
from studio.files import read_record, write_json

FORMAT = 1
_COMPARED_AT_ONCE = 256
Renames = Sequence[Mapping[str, str]]


def _read(path: Path) -> dict[str, Any]:
    """A damaged file must not keep the dataset and its labels from opening."""
    with suppress(InputError):
        record = read_record(path, FORMAT)
        if isinstance(record.get("pictures"), dict) and isinstance(record.get("model"), str):
            return record
    return {"model": "", "pictures": {}}


def write_proposals(
    path: Path, labelling: Labelling, model: str, found: Mapping[str, tuple[Sequence[Instance], float]]
) -> None:
    """A photo that has left the dataset since the model saw it is passed over."""
    pictures = _read(path)["pictures"]
    for key, (instances, doubt) in found.items():
        if not (photo := labelling.items.get(key)):
            continue
        boxes = []
        for one in instances:
            # A class may have been renamed while the model was being trained.
            label = labelling.name_now(one.label)
            box = rounded(one.within(*photo.picture.size).box)
            rings = [[round(float(value), 2) for value in ring] for ring in one.outline if len(ring) >= 6]
            if box[0] < box[2] and box[1] < box[3] and math.isfinite(one.score):
                boxes.append([label, box, rings, round(float(one.score), 4)])
        known = float(doubt) if math.isfinite(doubt) else None
        pictures[photo.picture.digest] = {"doubt": known, "renames": labelling.renames, "boxes": boxes}
    write_json(path, {"format": FORMAT, "model": model, "pictures": pictures}, indent=None)


def _names_now(labels: Iterable[str], then: Renames, labelling: Labelling) -> dict[str, str]:
    """Renames that have been undone since the proposals were made are taken back, and newer ones followed."""
    now = labelling.renames
    same = next((i for i, (a, b) in enumerate(zip(then, now, strict=False)) if a != b), min(len(then), len(now)))
    back = [{new: old for old, new in names.items()} for names in reversed(then[same:])]
    names = {}
    for label in labels:
        # What was merged cannot be told apart again, and stays with the class that it was merged into.
        merged = label in labelling.classes and not any(label in names_then for names_then in then[same:])
        name = renamed(label, now[same:] if merged else [*back, *now[same:]])
        if name in labelling.classes or name not in labelling.removed_classes:
            names[label] = name
    return names


def _open(proposals: list[Instance], photo: Photo) -> list[Instance]:
    """Those that the user has not answered yet: by a box, by rejecting one, or by finishing the region."""
    answered = [*(one.box for one in photo.instances), *photo.rejected]
    boxes = [one.box for one in proposals]
    is_open = np.ones(len(boxes), bool)
    for start in range(0, len(answered), _COMPARED_AT_ONCE):
        is_open &= overlaps(boxes, answered[start : start + _COMPARED_AT_ONCE]).max(axis=1) <= SAME_OBJECT
    x, y = np.array(boxes).reshape(-1, 2, 2).mean(axis=1).T
    for left, top, right, bottom in photo.regions:
        is_open &= (x < left) | (x > right) | (y < top) | (y > bottom)
    return [one for one, shown in zip(proposals, is_open, strict=True) if shown]


def _proposed(stored: Mapping[str, Any], labelling: Labelling) -> list[Instance]:
    boxes = [Instance(label, rounded(box), rings or (), score=score) for label, box, rings, score in stored["boxes"]]
    names = _names_now({one.label for one in boxes}, stored["renames"], labelling)
    return [t if names[t.label] == t.label else replace(t, label=names[t.label]) for t in boxes if t.label in names]


def show_proposals(source: Source, labelling: Labelling) -> None:
    """Gives each unfinished photo its proposals. They are worked out again only for photos that have changed."""
    if not (source.proposals and (stamp := stamp_of(source.proposals))):
        return
    if source.kept.get("proposals", [None])[0] != stamp:
        source.kept["proposals"] = stamp, _read(source.proposals), {}
    _, record, shown = source.kept["proposals"]
    labelling.proposed_by = record["model"]
    classes = labelling.classes, labelling.renames, labelling.removed_classes
    for key, photo in labelling.items.items():
        if photo.waiting and (stored := record["pictures"].get(photo.picture.digest)):
            with suppress(*FAULTS):
                state = photo.instances, photo.rejected, photo.regions, classes
                if key not in shown or shown[key][0] != state:
                    shown[key] = state, _open(_proposed(stored, labelling), photo)
                photo.proposals = shown[key][1]
                photo.doubt = None if stored["doubt"] is None else float(stored["doubt"])
