"""Fits a photo's labels to its picture, and makes one set of objects from all the files that label it."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
from PIL import ExifTags, Image

from studio.data.edits import FileChoice, choices
from studio.data.objects.model import BACKGROUND, BOX, IGNORED, NEITHER_WAY, RELATIVE, Instance, Labels, overlaps
from studio.data.objects.read import Gathered
from studio.data.pictures.model import Picture
from studio.data.report import Edit, Finding, Fix, Severity, some

OTHER_SHAPE = "labelled for a picture of another shape"
_REPEATED = "repeating another"
_SAME_OBJECT = 0.8  # the overlap from which two files' boxes are for one object


class ExifTurn(FileChoice):
    """Whether the labels of these photos were drawn on the pixels as they are stored, or as a viewer turns them."""

    words = "the choice of how the labels are turned"
    op: Literal["exif"]
    stored: bool


_WORDS: dict[str, tuple[str, Severity, str]] = {
    "shape": ("size-mismatch", "error", "The label file is for a picture of another shape, so these are left out"),
    "scale": ("size-mismatch", "warning", "The label file states another size, so the labels were scaled to fit"),
    "stored": (
        "exif",
        "note",
        "These photos are turned by an EXIF tag and were labelled unturned, so their labels were turned with them",
    ),
    "upright": (
        "exif",
        "note",
        "These photos are turned by an EXIF tag, and their labels are taken to be for the turned photo. Check one",
    ),
    "empty": ("empty-box", "warning", "Boxes without an area are left out"),
    "nameless": ("no-class", "warning", "Boxes whose class has no name are left out"),
    "outside": ("outside", "warning", "Boxes outside the picture are left out"),
    "over": ("outside", "note", "Boxes that reach over the edge were trimmed"),
    "repeated": ("repeated-box", "note", "Boxes that are given twice count once"),
    "joined": ("several-labels", "warning", "Several files give different boxes for one photo, and all are used"),
    "format": ("several-labels", "warning", "Boxes that only a photo's second label format has are left out"),
    "ignored": ("ignored", "note", "Crowds, and regions marked as difficult or to be ignored, count neither way"),
    "background": ("ignored", "note", "Regions labelled as background are no class, and are left out"),
}
_FIXES = {"stored": ("Do not turn the labels", False), "upright": ("Turn the labels too", True)}
Flaws = dict[str, list[tuple[str, str]]]
"""For each key of _WORDS, the pictures and what to call each."""


def _orientation(picture: Picture) -> int:
    with Image.open(picture.path) as image:  # it has been decoded once already
        # The base class's method, because a PNG's own decodes all the pixels first.
        found = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    return found if isinstance(found, int) and 2 <= found <= 8 else 1


def _has_shape(stated: tuple[float, float], size: tuple[int, int]) -> bool:
    return abs(size[0] / stated[0] / (size[1] / stated[1]) - 1) <= 0.02


class Checker:
    def __init__(self, gathered: Gathered, edits: Sequence[Edit]) -> None:
        self._formats, self._ledger, self._turn = gathered.formats, gathered.ledger, choices(edits, ExifTurn)
        self._flaws: Flaws = defaultdict(list)

    def _flag(self, flaw: str, name: str, instance: Instance, reason: str = "") -> None:
        self._flaws[flaw].append((name, f"a {instance.label} in {name}"))
        if reason:
            self._ledger.leave(BOX, reason)

    def _placed(self, labels: Labels, picture: Picture) -> list[Instance] | None:
        """In the pixels of the picture as it is shown. None if the labels are for another shape."""
        (width, height), name, size, instances = picture.size, picture.name, labels.size, labels.instances
        stated = size if size != RELATIVE else None
        if instances and (orientation := _orientation(picture)) > 1:
            sideways, choice = orientation > 4, self._turn(name)
            # Only a quarter turn of an oblong photo shows in the size.
            settled = stated and sideways and _has_shape(stated, picture.size) != _has_shape(stated[::-1], picture.size)
            swapped = bool(stated and settled and not _has_shape(stated, picture.size))
            stored = choice.stored if choice else swapped
            if size and (swapped or (stored and sideways and not settled)):
                size = size[::-1]
            if stored:
                frame = size or picture.size
                flip_x, flip_y = orientation in (2, 3, 6, 7), orientation in (3, 4, 7, 8)
                move = (1 - 2 * flip_x, 1 - 2 * flip_y, frame[0] * flip_x, frame[1] * flip_y)
                instances = [(t.transposed() if sideways else t).moved(*move) if t.area else t for t in instances]
            if not choice and (swapped or not settled):
                self._flaws["stored" if stored else "upright"].append((name, name))
        if not size or size == picture.size:
            return instances
        if stated:
            sizes = f"{name} ({width} x {height}, not {stated[0]:g} x {stated[1]:g})"
            self._flaws["scale" if _has_shape(size, picture.size) else "shape"].append((name, sizes))
            if not _has_shape(size, picture.size):
                return None
        return [t.moved(width / size[0], height / size[1]) if t.area else t for t in instances]

    def _sound(self, instances: Sequence[Instance], picture: Picture) -> list[Instance]:
        name, kept = picture.name, dict[object, Instance]()
        for instance in instances:
            if not instance.label.isascii():  # an accent can be written in two ways that look the same
                instance = replace(instance, label=unicodedata.normalize("NFC", instance.label))
            inside = instance.within(*picture.size)
            key = instance.label, instance.crowd, instance.box, tuple(map(tuple, instance.outline))
            if not inside.area:
                flaw, reason = ("outside", "outside the photo") if instance.area else ("empty", "without an area")
                self._flag(flaw, name, instance, reason)
            elif not instance.label:
                self._flag("nameless", name, replace(instance, label="box"), "without a class")
            elif instance.label in BACKGROUND:
                self._flag("background", name, instance, "labelled as background")
            elif key in kept:
                self._flag("repeated", name, instance, _REPEATED)
            else:
                if max(abs(a - b) for a, b in zip(instance.box, inside.box, strict=True)) > 1.5:
                    self._flag("over", name, instance)
                kept[key] = replace(inside, crowd=True) if instance.label == IGNORED else inside
        return list(kept.values())

    def _not_among(self, kept: Sequence[Instance], more: Sequence[Instance], name: str) -> list[Instance]:
        """Each earlier box stands for at most one of another file's, which may have been rounded differently."""
        boxes, labels = [t.box for t in kept], np.array([t.label for t in kept], object)
        new, free = [], np.ones(len(kept), bool)
        for instance in more:
            shares = overlaps([instance.box], boxes)[0] * (free & (labels == instance.label))
            if shares.max(initial=0) >= _SAME_OBJECT:
                free[shares.argmax()] = False
                self._flag("repeated", name, instance, _REPEATED)
            else:
                new.append(instance)
        return new

    def instances(self, picture: Picture, each: Sequence[Labels]) -> list[Instance] | None:
        """Files of one format add up. A second format is most often a conversion, perhaps with other class names."""
        kept: list[Instance] = []
        name, first = picture.name, None
        for labels in each:
            if (placed := self._placed(labels, picture)) is None:
                self._ledger.leave(BOX, OTHER_SHAPE, len(labels.instances))
                continue
            found, first = self._sound(placed, picture), first or labels
            if labels is not first and (found := self._not_among(kept, found, name)):
                if self._formats[labels.file] != self._formats[first.file]:
                    self._flaws["format"].append((name, f"{len(found):,} for {name} in {labels.file}"))
                    self._ledger.leave(BOX, "only in a second label format", len(found))
                    continue
                self._flaws["joined"].append((name, f"{name} ({first.file} and {labels.file})"))
            kept += found
        for instance in kept:
            if instance.crowd:
                self._flag("ignored", name, instance, NEITHER_WAY)
        return kept if first or not each else None

    def findings(self, keys: Collection[str]) -> list[Finding]:
        findings = []
        for flaw, (kind, severity, words) in _WORDS.items():
            if names := list(dict.fromkeys(name for name, _ in self._flaws[flaw])):
                fixes = []
                if flaw in _FIXES:
                    label, stored = _FIXES[flaw]
                    fixes.append(Fix(label, {"op": "exif", "stored": stored, "files": names}))
                message = f"{words}: {some([text for _, text in self._flaws[flaw]])}."
                findings.append(
                    Finding(kind, severity, names, message, [name for name in names if name in keys], fixes)
                )
        return findings
