"""The photos and classes as the edits so far have left them."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from studio.data.edits import Editing, Kinds
from studio.data.objects.model import Box, Instance, overlaps
from studio.data.objects.photo import Photo
from studio.data.report import Edit
from studio.files import digest_of

BoxKey = tuple[str, Box]
UNLABELLED = "unlabelled"
SAME_OBJECT = 0.5
"""The overlap above which two boxes are taken to be for one object."""


def rounded(box: Sequence[float]) -> Box:
    left, top, right, bottom = (round(float(value), 2) for value in box)
    return left, top, right, bottom


def key_of(instance: Instance) -> BoxKey:
    return instance.label, rounded(instance.box)


@dataclass
class Work:
    """One photo's labels, in the form in which an edit costs only what it changes."""

    boxes: dict[BoxKey, tuple[Instance, ...]]
    """A file can give one box twice, with different outlines."""
    finished: bool
    regions: list[Box]
    """They outlast the finishing of the whole photo, in case that is taken back."""
    added: dict[BoxKey, str] = field(default_factory=dict)
    """The boxes that came from edits, each with the model that proposed it, or ""."""
    rejected: list[Box] = field(default_factory=list)
    edited: bool = False
    outdated: bool = False
    """The photo's label files say something else now than when it was edited."""
    overruled: dict[BoxKey, tuple[Box, tuple[Instance, ...]]] = field(default_factory=dict)
    """Those files' boxes that gave way to edits, each with the box that it gave way to."""
    origins: dict[Box, Box] = field(default_factory=dict)
    """For each place that a box has been moved to, where that box was at first."""

    @classmethod
    def of(cls, photo: Photo) -> "Work":
        work = cls({}, photo.finished, photo.regions)
        for instance in photo.instances:
            key = key_of(instance)
            work.boxes[key] = (*work.boxes.get(key, ()), instance)
        return work

    def find(self, label: str, box: Sequence[float]) -> BoxKey | None:
        """A browser rounds a half upwards and Python to the even digit, so the last digit may be off by one."""
        if (key := (label, rounded(box))) in self.boxes:
            return key
        left = box[0]
        near = (key for key in self.boxes if abs(key[1][0] - left) < 0.0101 and key[0] == label)
        return next((key for key in near if all(abs(a - b) < 0.0101 for a, b in zip(key[1], box, strict=True))), None)

    def overrule(self, keys: Sequence[BoxKey]) -> None:
        """Each takes the place of the imported box that is for the same object, if there is one."""
        if not (keys and (imported := [key for key in self.boxes if key not in self.added])):
            return
        shares = overlaps([box for _, box in keys], [box for _, box in imported])
        for key, row in zip(keys, shares, strict=True):
            if row[best := int(row.argmax())] > SAME_OBJECT:
                self.overruled[imported[best]] = key[1], self.boxes.pop(imported[best])
                shares[:, best] = 0

    def reinstate(self, box: Box) -> None:
        """A box that was drawn and deleted again before a label file came says nothing against that file."""
        for key in [key for key, (by, _) in self.overruled.items() if by == box and key not in self.boxes]:
            self.boxes[key] = self.overruled.pop(key)[1]

    @property
    def overruled_objects(self) -> int:
        return sum(not one.crowd for _, instances in self.overruled.values() for one in instances)

    def covers(self, other: "Work") -> bool:
        """Whether it has the other's boxes and no more, and is finished wherever the other is."""
        if len(self.boxes) != len(other.boxes):
            return False
        if not self.finished and (other.finished or not set(other.regions) <= set(self.regions)):
            return False
        for label in {label for label, _ in (*self.boxes, *other.boxes)}:
            own, theirs = ([box for name, box in work.boxes if name == label] for work in (self, other))
            # Label files round in many ways.
            if len(own) != len(theirs) or not all(np.abs(np.array(own) - box).max(1).min() < 0.51 for box in theirs):
                return False
        return True

    def rename(self, names: Mapping[str, str]) -> None:
        boxes, added = self.boxes, self.added
        self.boxes, self.added = {}, {}
        for (label, box), instances in boxes.items():
            key = names.get(label, label), box
            if key not in self.boxes:  # else a merge has made one object's two boxes the same
                self.boxes[key] = tuple(replace(t, label=key[0]) for t in instances) if label in names else instances
                if (label, box) in added:
                    self.added[key] = added[label, box]
        self.overruled = {
            (names.get(label, label), box): (by, tuple(replace(t, label=names.get(label, label)) for t in instances))
            for (label, box), (by, instances) in self.overruled.items()
        }


def renamed(label: str, renames: Iterable[Mapping[str, str]]) -> str:
    for names in renames:
        label = names.get(label, label)
    return label


class Labelling(Editing[Photo]):
    def __init__(self, photos: Sequence[Photo], kinds: Kinds, files: Iterable[str], batches: Mapping[str, int]) -> None:
        super().__init__(map(copy.copy, photos), kinds, files, batches)
        self.imported = {photo.key: photo for photo in photos}
        """As their files have them."""
        self.work: dict[str, Work] = {}
        self.classes = sorted({one.label for photo in photos for one in photo.objects})
        self.placed: list[str] = []
        """The classes whose places edits have settled. Those that later files bring come after them."""
        self.removed_classes: set[str] = set()
        self.renames: list[dict[str, str]] = []
        self.turns: dict[str, int] = {}
        """The photos that edits made fit to train on, numbered from 1 in the order in which that happened."""
        self.orphans: list[str] = []
        """The names of edited photos whose picture is no longer in the dataset."""
        self.proposed_by = ""
        self._by_digest = {photo.picture.digest: photo.key for photo in reversed(photos)}
        self._changed: set[str] = set()
        self._bases: dict[str, str] = {}
        self.repeats: dict[str, str] = {}
        """The photos that a later drop brought again, with labels that the earlier one has or had. Each with that."""
        self._came_again: dict[str, list[str]] = {}
        firsts: dict[str, str] = {}
        namesakes: dict[tuple[str, tuple[int, int], int], str] = {}
        for photo in sorted(photos, key=lambda photo: self.batch_of(photo.key)):
            # A download saves a turned photo anew, and then only its name, size and look tell which one it was.
            namesake = namesakes.setdefault((photo.title, photo.picture.size, photo.look), photo.key)
            if (first := firsts.setdefault(photo.picture.digest, photo.key)) == photo.key and photo.instances:
                first = namesake
            if self.batch_of(photo.key) > self.batch_of(first) and (photo.trainable or photo.instances):
                self._came_again.setdefault(first, []).append(photo.key)
        self.note_repeats()

    def name_now(self, label: str) -> str:
        """Of a class as a model knew it."""
        return label if label in self.classes else renamed(label, self.renames)

    def batch_of(self, key: str) -> int:
        return self.batches.get(key, 0)

    def note_repeats(self, only: str | None = None) -> None:
        """After every edit, because a repeat must not come back when the earlier photo is corrected."""
        for first in self._came_again if only is None else [only]:
            for key in self._came_again.get(first, ()):
                if key not in self.repeats and self.work_on(first).covers(self.work_on(key)):
                    self.repeats[key] = first

    def place(self, names: Iterable[str]) -> None:
        """Those that have no settled place yet get the next ones."""
        known = set(self.classes)
        self.placed = [name for name in dict.fromkeys([*self.placed, *names]) if name in known]
        self.classes = list(dict.fromkeys([*self.placed, *self.classes]))

    def _came_back(self) -> list[str]:
        """By the picture alone, as it may come back with other labels than it was excluded with."""
        since = {self.items[k].picture.digest: batch for k, batch in self.excluded_in.items() if self.items[k].excluded}
        keys = []
        for photo in self.items.values():
            if photo.trainable and not photo.copy_of and photo.key not in self.excluded_in:
                came = max(map(self.batch_of, photo.files_used), default=0)
                if came > since.get(photo.picture.digest, came):
                    keys.append(photo.key)
        return keys

    def fork(self) -> "Labelling":
        """One that can be changed while other threads read this. They share a photo's work until that changes."""
        fork = copy.copy(self)
        vars(fork).update({k: copy.copy(v) for k, v in vars(self).items() if isinstance(v, list | dict | set)})
        fork._bases = self._bases  # they never change, so whichever works one out does it for all
        fork.items = {key: copy.copy(photo) for key, photo in self.items.items()}
        fork.rearranged()
        return fork

    def with_picture(self, digest: str, key: str) -> Photo | None:
        """Boxes belong to a picture's content. The name only chooses among copies."""
        if key in self.items and self.items[key].picture.digest == digest:
            return self.items[key]
        return self.items.get(self._by_digest.get(digest, ""))

    def basis(self, key: str) -> str:
        """Stands in an edit for what the photo's label files say, and so tells whether they have changed since."""
        imported = self.imported[key]
        if not (imported.finished or imported.instances):
            return UNLABELLED
        if key not in self._bases:
            self._bases[key] = digest_of(sorted(map(key_of, imported.instances)))
        return self._bases[key][:12]

    def work_on(self, key: str) -> Work:
        """Only to be read."""
        return self.work.get(key) or Work.of(self.imported[key])

    def changing(self, key: str) -> Work:
        if key not in self._changed:
            work = self.work_on(key)
            self.work[key] = replace(
                work,
                boxes=dict(work.boxes),
                added=dict(work.added),
                overruled=dict(work.overruled),
                origins=dict(work.origins),
            )
            self._changed.add(key)
        return self.work[key]

    def labels_in(self, key: str) -> set[str]:
        if key in self.work:
            return {label for (label, _), each in self.work[key].boxes.items() if not all(t.crowd for t in each)}
        return {one.label for one in self.imported[key].objects}

    def replay(self, edits: Iterable[Edit]) -> None:
        super().replay(edits)
        for key in self._changed:
            photo, work, imported = self.items[key], self.work[key], self.imported[key]
            photo.instances = [one for each in work.boxes.values() for one in each]
            photo.finished, photo.regions = work.finished, [] if work.finished else work.regions
            photo.rejected, photo.edited = work.rejected, work.edited
            photo.accepted = sum(map(bool, work.added.values()))
            photo.identify(exactly=photo.instances != imported.instances)
        self._changed = set()
