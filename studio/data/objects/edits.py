"""The edits that label photos."""

import unicodedata
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from studio.data import limits
from studio.data.edits import EditKind
from studio.data.objects.labelling import UNLABELLED, Labelling, Work, key_of, rounded
from studio.data.objects.model import BACKGROUND, IGNORED, Box, Instance
from studio.data.objects.photo import Photo
from studio.data.report import Edit, some
from studio.errors import InputError

LONGEST_NAME, MOST_REGIONS = 100, 200


def _class_name(text: str, state: Labelling) -> str:
    """A name that a label file has brought is taken as it is."""
    if text in state.classes:
        return text
    name = unicodedata.normalize("NFC", " ".join(text.split()))
    if not name:
        raise InputError("A class needs a name.")
    if len(name) > LONGEST_NAME:
        raise InputError(f"The class name '{name[:20]}…' is longer than {LONGEST_NAME} characters, the limit.")
    if any(unicodedata.category(letter) in ("Cc", "Cs") or letter in "\ufffe\uffff" for letter in name):
        raise InputError(f"The class name {name!a} holds a character that cannot be shown. Type it again.")
    if name in (IGNORED, *BACKGROUND):
        raise InputError(f"Label files give '{name}' a meaning of its own, so it cannot be a class. Use another name.")
    return name


def _inside(box: Box, photo: Photo, what: str) -> Box:
    left, top, right, bottom = inside = rounded(Instance("", box).within(*photo.picture.size).box)
    if right <= left or bottom <= top:
        width, height = photo.picture.size
        raise InputError(
            f"The {what} {list(box)} has no area inside {photo.key}, which is {width} x {height}. "
            "Give its left, top, right and bottom, in pixels."
        )
    return inside


class NamedBox(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)
    label: str
    box: Box


class NewBox(NamedBox):
    outline: list[list[float]] = []
    crowd: bool = False
    by: Annotated[str, Field(max_length=300)] = ""
    """The model that proposed it."""

    def checked(self, photo: Photo, state: Labelling) -> Instance:
        if any(len(ring) < 6 or len(ring) % 2 for ring in self.outline):
            raise InputError(f"An outline in {photo.key} is not a list of x, y, x, y… with at least three points.")
        crowd = self.crowd or self.label == IGNORED
        label = IGNORED if self.label == IGNORED else _class_name(self.label, state)
        rings = [[round(value, 2) for value in ring] for ring in self.outline]
        return Instance(label, _inside(self.box, photo, "box"), rings or (), crowd)


class _LabelEdit(EditKind):
    order: list[str] = Field(default_factory=list)
    """The classes as they stood when it was made, if files had changed them. The keys 1 to 9 go by their places."""

    def _order(self, state: Labelling) -> Edit:
        return {} if state.classes == state.placed else {"order": list(state.classes)}


class Boxes(_LabelEdit):
    """What changed in one photo. It is stored checked and clipped, and without the parts that changed nothing."""

    words = "the change of labels"
    op: Literal["boxes"]
    key: str
    add: list[NewBox] = Field(default_factory=list)
    remove: list[NamedBox] = Field(default_factory=list)
    reject: list[Box] = Field(default_factory=list)
    restore: list[Box] = Field(default_factory=list)
    finished: bool | None = None
    regions: Annotated[list[Box], Field(max_length=MOST_REGIONS)] | None = None
    """All of them. `add_regions` and `remove_regions` spare those that another window has marked meanwhile."""
    add_regions: list[Box] = Field(default_factory=list)
    remove_regions: list[Box] = Field(default_factory=list)

    def _regions(self, photo: Photo, work: Work) -> Edit:
        def inside(boxes: list[Box]) -> list[Box]:
            return list(dict.fromkeys(_inside(box, photo, "region") for box in boxes))

        regions = work.regions if self.regions is None else inside(self.regions)
        remove = [box for box in inside(self.remove_regions) if box in regions]
        add = [box for box in inside(self.add_regions) if box in remove or box not in regions]
        if add and len(regions) + len(add) - len(remove) > MOST_REGIONS:
            raise InputError(f"{photo.key} would have more than {MOST_REGIONS} regions, the limit.")
        return {
            "regions": None if regions == work.regions else [list(box) for box in regions],
            "add_regions": [list(box) for box in add],
            "remove_regions": [list(box) for box in remove],
        }

    def _boxes(self, photo: Photo, work: Work, state: Labelling) -> Edit:
        remove = dict.fromkeys(key for one in self.remove if (key := work.find(one.label, one.box)))
        proposed, add = {key_of(one) for one in photo.proposals}, {}
        for new in self.add:
            instance = new.checked(photo, state)
            key = key_of(instance)
            if key in remove and work.boxes[key] == (instance,):
                del remove[key]
            elif key not in add and (key in remove or key not in work.boxes):
                by = new.by or (state.proposed_by if key in proposed else "")
                optional = {"outline": instance.outline, "crowd": instance.crowd, "by": by}
                add[key] = {"label": key[0], "box": list(key[1])} | {k: v for k, v in optional.items() if v}
        if add and len(work.boxes) + len(add) - len(remove) > limits.MAX_BOXES_IN_A_PHOTO:
            raise InputError(f"{photo.key} would have more than {limits.MAX_BOXES_IN_A_PHOTO:,} boxes, the limit.")
        return {"add": list(add.values()), "remove": [{"label": label, "box": list(box)} for label, box in remove]}

    def pinned(self, state: Labelling) -> Edit:
        if not (photo := state.items.get(self.key)):
            raise InputError(f"There is no photo '{self.key}' in this dataset.")
        if photo.copy_of:
            raise InputError(f"{photo.key} is left out as a copy of {photo.copy_of}. Label that one.")
        work = state.work_on(photo.key)
        rejected, restore = set(work.rejected), dict.fromkeys(map(rounded, self.restore))
        reject = dict.fromkeys(map(rounded, self.reject))
        changes = self._boxes(photo, work, state) | self._regions(photo, work)
        changes |= {
            "reject": [list(box) for box in reject if box not in rejected and box not in restore],
            "restore": [list(box) for box in restore if box in rejected],
            "finished": None if self.finished == work.finished else self.finished,
        }
        # Only the fields that were given are replaced, which keeps the record short.
        given = {name: value for name, value in changes.items() if name in self.model_fields_set}
        return given | self._order(state) | {"pins": [[state.basis(photo.key), photo.picture.digest]]}

    def is_idle(self) -> bool:
        lists = self.add or self.remove or self.reject or self.restore or self.add_regions or self.remove_regions
        return not lists and self.finished is None and self.regions is None

    def apply(self, state: Labelling) -> None:
        state.place(self.order)
        for basis, digest, *_ in self.pins or ():
            if photo := state.with_picture(digest, self.key):
                self._change(photo.key, basis, state)
                state.note_repeats(photo.key)
            elif self.key not in state.orphans:
                state.orphans.append(self.key)

    def _change(self, photo: str, basis: str, state: Labelling) -> None:
        work, imported = state.changing(photo), state.imported[photo]
        if basis == UNLABELLED and not imported.instances and not work.edited:
            work.finished = False  # an export that came later and has nothing for this photo does not finish it
        work.edited = True
        outdated = bool(imported.instances) and basis != state.basis(photo)
        new, missed = {(one.label, one.box): one for one in self.add}, []
        for key in ((one.label, one.box) for one in self.remove):
            if not work.boxes.pop(key, None):
                missed.append(key)
            if work.added.pop(key, None) is not None and outdated:
                work.reinstate(key[1])
        if len(self.remove) == len(self.add) == 1:  # a move, or a change of class
            before, after = self.remove[0].box, self.add[0].box
            work.origins[after] = work.origins.get(before, before)
        if outdated:
            work.outdated = True
            work.overrule([*missed, *new])
        for key, one in new.items():
            work.boxes[key] = (Instance(one.label, one.box, one.outline or (), one.crowd),)
            work.added[key] = one.by
            if not one.crowd and one.label not in state.placed:
                state.classes.append(one.label)
                state.place([one.label])
        self._mark(work)
        if (work.finished or work.regions) and not imported.trainable:
            state.turns.setdefault(photo, len(state.turns) + 1)

    def _mark(self, work: Work) -> None:
        if self.reject or self.restore:
            restored = set(self.restore)
            work.rejected = [box for box in work.rejected if box not in restored] + self.reject
        if self.finished is not None:
            work.finished = self.finished
        if self.regions is not None:
            work.regions = self.regions
        if self.add_regions or self.remove_regions:
            kept = [box for box in work.regions if box not in self.remove_regions]
            work.regions = list(dict.fromkeys([*kept, *self.add_regions]))


class Classes(_LabelEdit):
    """Renames, then adds, then removes. A new name also holds for later files, which would else split the class."""

    words = "the change of classes"
    op: Literal["classes"]
    add: list[str] = Field(default_factory=list)
    rename: dict[str, str] = Field(default_factory=dict)
    remove: list[str] = Field(default_factory=list)

    def pinned(self, state: Labelling) -> Edit:
        known = {*state.classes, *(one.label for photo in state.items.values() for one in photo.proposals)}
        names = {old: _class_name(new, state) for old, new in self.rename.items()}
        # If the new name is there and the old is not, the edit has been sent twice.
        if unknown := [old for old, new in names.items() if old not in known and new not in known]:
            raise InputError(f"There is no class '{unknown[0]}' to rename.")
        rename = {old: new for old, new in names.items() if old in known and old != new}
        known = {rename.get(name, name) for name in known}
        classes = {rename.get(name, name) for name in state.classes}
        add = [name for name in dict.fromkeys(_class_name(name, state) for name in self.add) if name not in classes]
        remove = [name for name in dict.fromkeys(self.remove) if name in known or name in add]
        for name in remove:
            if photos := [key for key in state.items if name in {rename.get(n, n) for n in state.labels_in(key)}]:
                raise InputError(
                    f"The class '{name}' still has boxes, in {some(photos)}. "
                    "Delete them first, or rename it to another class to merge the two."
                )
        return {"add": add, "rename": rename, "remove": remove, "pins": []} | self._order(state)

    def is_idle(self) -> bool:
        return not (self.add or self.rename or self.remove)

    def apply(self, state: Labelling) -> None:
        state.place(self.order)
        if self.rename:
            state.renames.append(self.rename)
            for key, photo in state.imported.items():
                work = state.work.get(key)
                labels = {label for label, _ in work.boxes} if work else {one.label for one in photo.instances}
                if not self.rename.keys().isdisjoint(labels):
                    state.changing(key).rename(self.rename)
            state.note_repeats()
        # A class that another is merged into keeps its own place, and so its colour.
        staying = set(state.placed) - self.rename.keys()
        state.placed = [self.rename.get(name, name) for name in state.placed if self.rename.get(name) not in staying]
        state.classes = [*(self.rename.get(name, name) for name in state.classes), *self.add]
        state.place(self.add)
        if self.remove:  # a later file may have brought boxes of it
            unused = set(self.remove).difference(*map(state.labels_in, state.items))
            state.classes = [name for name in state.classes if name not in unused]
            state.placed = [name for name in state.placed if name not in unused]
            state.removed_classes |= unused
