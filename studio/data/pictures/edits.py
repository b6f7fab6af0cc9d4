"""The edits of datasets of pictures."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Literal

from pydantic import Field

from studio.data.edits import Columns, Editing, EditKind, Kinds, Mark, parsed
from studio.data.limits import MAX_INPUTS
from studio.data.pictures.caption_edits import CAPTION_EDITS
from studio.data.pictures.caption_edits import Caption as Caption
from studio.data.pictures.caption_edits import Replace as Replace
from studio.data.pictures.choices import PAIR_CHOICES, SINGLE_CHOICES
from studio.data.pictures.choices import Split as Split
from studio.data.pictures.framing_edits import FRAMING_EDITS
from studio.data.pictures.layout import Layout
from studio.data.pictures.model import MARK, Item, Picture
from studio.data.report import Edit
from studio.data.source import own_names
from studio.errors import InputError


def _fresh(item: Item) -> Item:
    """A copy to edit, as one layout serves many replays. It is found again by its target's content, or else by name."""
    if not item.anchors:
        item.anchors = (f"{item.key}|{item.target.mark}", item.target.mark, item.key)
    copy = object.__new__(Item)  # several times quicker than copy.copy, and there may be 100,000
    copy.__dict__ = vars(item).copy()
    return copy


class Edited(Editing[Item]):
    """A layout as the edits so far have left it."""

    def __init__(
        self, layout: Layout, edits: Iterable[Edit] | None = None, resaved: Mapping[str, str] | None = None
    ) -> None:
        kinds = PAIR_EDITS if layout.paired else SINGLE_EDITS
        super().__init__(map(_fresh, layout.items), kinds, layout.source.files, layout.source.batches)
        self._resaved = {old[:MARK]: new[:MARK] for old, new in (resaved or {}).items()}
        self.layout = layout
        self.orphans = {picture.ref: picture for picture in layout.orphans}
        self.trigger = ""
        self.ignored: set[str] = set()
        self.by_hand: set[str] = set()
        self.reversed: set[str] = set()
        self.directed: dict[str, bool] = {}
        """The pairs whose direction the user has chosen, and whether they have also said that it is right."""
        self.input_count: int | None = None
        self.only_input: int | None = None
        self.references: dict[int, bool] = {}
        """By an input's place, from 1: whether the user has made it a reference."""
        self.given: dict[str, dict[int, Picture]] = defaultdict(dict)
        """By a target's ref, the further inputs that it was paired with by hand."""
        self.warps: dict[tuple[str, str], tuple[float, ...]] = {}
        """By an item's key and the mark of one of its further inputs."""
        self.outcome: dict[int, bool] | None = None
        """Once all edits are replayed: by its number, whether each input in use is a reference."""
        self.further = {name: layout.inputs.numbers[name] for name in layout.inputs.further} | {
            name: number for listed in layout.listed_inputs.values() for number, name in listed.items()
        }
        self.replay(layout.source.edits if edits is None else edits)

    def current(self, pins: list[list[str]]) -> list[list[str]]:
        def renewed(text: str) -> str:
            return re.sub(rf"\b[0-9a-f]{{{MARK}}}", lambda mark: self._resaved.get(mark[0], mark[0]), text)

        return [[*map(renewed, pin)] for pin in pins] if self._resaved else pins

    @property
    def swapped(self) -> bool:
        """Every pair runs against what its names say."""
        return bool(self.reversed) and self.items.keys() <= self.reversed

    def add(self, target: Picture, input: Picture, like: Item | None = None) -> None:
        item = replace(like, target=target, input=input) if like else _fresh(self.layout.item(target, input))
        if not like and (row := self.layout.listed.get(target.name)) and row.caption == item.caption:
            item.rows = 1
        self.items[item.key] = item
        self.orphans.pop(target.ref, None)
        self.orphans.pop(input.ref, None)
        self.rearranged()

    def part(self, item: Item) -> None:
        """Its pictures become orphans."""
        self.items.pop(item.key, None)
        self.orphans |= {p.ref: replace(p, warp=()) for p in item.pictures if not p.derived}
        self.by_hand.discard(item.target.ref)
        self.rearranged()

    def owners(self) -> dict[str, Item]:
        return {picture.ref: item for item in self.items.values() for picture in item.pictures}

    def pictures(self) -> dict[str, Picture]:
        paired = {picture.ref: picture for item in self.items.values() for picture in item.pictures}
        return {name: self.layout.pictures[name] for name in self.further} | paired | self.orphans

    def leading(self, item: Item) -> int:
        """The number of the input that an item has while it is edited. A swap leaves it the same."""
        return max(self.layout.inputs.numbers.get(picture.name, 1) for picture in item.pictures)

    def inputs(self, items: Sequence[Item]) -> dict[str, dict[int, Picture]]:
        """By each item's key, all its inputs by their numbers."""
        layout, found = self.layout, {}
        names = [[layout.names[picture.name] for picture in reversed(item.pictures)] for item in items]
        for item, joined in zip(items, layout.joiner.join(names), strict=True):
            files = joined | layout.listed_inputs.get(item.key, {})
            own = {number: layout.pictures[name] for number, name in files.items()}
            for picture in item.pictures:  # either, since a swap may have followed
                own |= self.given.get(picture.ref, {})
            own = {n: replace(p, warp=w) if (w := self.warps.get((item.key, p.mark))) else p for n, p in own.items()}
            found[item.key] = own | ({self.leading(item): item.input} if item.input else {})
        return found


class _OnExamples(EditKind):
    keys: list[str] | None = None
    """None: all that there are when it is made."""

    def concerns(self, state: Edited) -> list[Item]:
        return state.chosen(self.keys)


class Pair(EditKind):
    words = "pairing"
    op: Literal["pair"]
    pairs: list[tuple[str, str]]
    """Input and target. A picture leaves the pair that it was in; the caption stays with the target.

    A further input takes the place of the target's own of that number, and parts no pair.
    """
    together: bool = False
    """An input brings the further inputs of its pair along."""

    def pinned(self, state: Edited) -> Edit:
        known, owners = state.pictures(), state.owners()
        if state.outcome is not None and (
            wrong := [b for _, b in self.pairs if b in state.further and b not in owners]
        ):
            raise InputError(own_names(f"{wrong[0]} is one of several inputs, so it cannot be a target."))
        return {"pins": [[a, known[a].mark, b, known[b].mark] for a, b in self.pairs if a in known and b in known]}

    def apply(self, state: Edited) -> None:
        owners, known = state.owners(), state.pictures()

        def found(ref: str, mark: str) -> str:
            """The user may since have put the mix-up right in the files themselves."""
            if ref in known and known[ref].mark == mark:
                return ref
            return next((other for other, p in known.items() if p.mark == mark and not p.derived), ref)

        pairs = self.pairs if self.pins is None else [(found(*pin[:2]), found(*pin[2:])) for pin in self.pins]
        pairs = [(a, b) for a, b in pairs if a in known and b in known and a != b]
        for a, b in [(a, b) for a, b in pairs if a in state.further and a not in owners and b not in state.further]:
            state.given[b][state.further[a]] = known[a]
            pairs.remove((a, b))
        moved = [(owners[a], b) for a, b in pairs if a in owners] if self.together else []
        inputs = state.inputs([item for item, _ in moved])
        for item, b in moved:
            state.given[b] |= {n: replace(p, warp=()) for n, p in inputs[item.key].items() if n != state.leading(item)}
        for item in (owners[ref] for pair in pairs for ref in pair if ref in owners):
            state.part(item)
        for a, b in pairs:
            like = owners[b] if b in owners and owners[b].target.ref == b else None
            state.add(replace(known[b], warp=()), replace(known[a], warp=()), like)
            state.by_hand.add(b)


class Unpair(_OnExamples):
    words = "unpairing"
    op: Literal["unpair"]
    keys: list[str]

    def apply(self, state: Edited) -> None:
        for item in state.reached(self):
            state.part(item)


class Swap(_OnExamples):
    words = "the swap"
    op: Literal["swap"]

    def pinned(self, state: Edited) -> Edit:
        """Of several inputs, the one that was paired with the target changes places with it, and the others stay."""
        if state.outcome and any(state.outcome.get(state.leading(item)) for item in self.concerns(state)):
            raise InputError("These pairs cannot be swapped, since a reference would become the target.")
        if state.outcome and any(state.leading(item) not in state.outcome for item in self.concerns(state)):
            raise InputError("These pairs cannot be swapped, since an input that is not used would become the target.")
        return super().pinned(state)

    def basis(self, example: Item) -> str:
        """The picture that is to be the target, unless both are made of one file."""
        return example.input.mark if example.input and example.input.mark != example.target.mark else ""

    def holds(self, example: Item, basis: str) -> bool:
        return basis != example.target.mark

    def apply(self, state: Edited) -> None:
        for item in state.reached(self):
            if item.input:
                item.input, item.target = item.target, item.input
                state.reversed ^= {item.key}
                state.directed[item.key] = False


class ConfirmDirection(_OnExamples):
    words = "confirming the direction"
    op: Literal["confirm_direction"]

    def apply(self, state: Edited) -> None:
        state.directed |= {item.key: True for item in state.reached(self)}


class Regularise(_OnExamples):
    words = "the choice about regularisation"
    op: Literal["regularise"]
    keys: list[str]
    on: bool = True

    def apply(self, state: Edited) -> None:
        for item in state.reached(self):
            item.regularisation, item.held_out = self.on, False


class Trigger(EditKind):
    """The whole dataset's, and so also of files that are added later."""

    words = "the trigger word"
    op: Literal["trigger"]
    word: str

    def apply(self, state: Edited) -> None:
        state.trigger = self.word.strip()


class Derive(EditKind):
    words = "making inputs"
    op: Literal["derive"]
    kind: Literal["edges", "grey", "blur"]

    def _finished(self, state: Edited) -> list[str]:
        made = [item.target.ref for item in state.items.values() if item.input and item.input.derived]
        orphans, unfinished = list(state.orphans.values()), "target" if state.swapped else "input"
        # A sketch that has lost its render is no finished picture. With nothing else there, the names mislead.
        finished = [picture for picture in orphans if state.layout.names[picture.name].role != unfinished]
        return made + [p.ref for p in (finished if finished or state.items else orphans) if p.name not in state.ignored]

    def pinned(self, state: Edited) -> Edit:
        return {"pins": [["", ref] for ref in self._finished(state)]}

    def apply(self, state: Edited) -> None:
        owners = state.owners()
        for ref in self._finished(state) if self.pins is None else (ref for _, ref in self.pins):
            if picture := state.orphans.get(ref):
                state.add(picture, replace(picture, derived=self.kind))
            elif (item := owners.get(ref)) and item.input and item.input.derived:
                item.input = replace(item.input, derived=self.kind)


class Align(EditKind):
    words = "lining up"
    op: Literal["align"]
    key: str
    right: float = Field(ge=-1, le=1)
    down: float = Field(ge=-1, le=1)
    scale: float = Field(ge=0.25, le=4)
    picture: str = ""
    """The mark of the input to move, where there are several."""

    def concerns(self, state: Edited) -> list[Item]:
        return state.chosen([self.key])

    def basis(self, example: Item) -> str:
        """The shift was measured between these very pictures, and a corrected one may need none."""
        return " ".join(picture.mark for picture in example.pictures)

    def apply(self, state: Edited) -> None:
        for item in state.reached(self):
            if item.input and self.picture in ("", item.input.mark):
                item.input = replace(item.input, warp=self._after(item.input.warp))
            elif item.input:
                state.warps[item.key, self.picture] = self._after(state.warps.get((item.key, self.picture), ()))

    def _after(self, warp: tuple[float, ...]) -> tuple[float, ...]:
        right, down, scale = warp or (0, 0, 1)
        return right * self.scale + self.right, down * self.scale + self.down, scale * self.scale


class Reference(EditKind):
    """The whole dataset's, since an input is the same kind of thing in every pair."""

    words = "the choice about a reference"
    op: Literal["reference"]
    input: int = Field(ge=1, le=MAX_INPUTS)
    on: bool = True

    def pinned(self, state: Edited) -> Edit:
        if state.outcome is not None and len(state.outcome) < 2:
            raise InputError("Only one of several inputs can be a reference, and these pairs have a single input.")
        if state.outcome and self.input > len(state.outcome):
            raise InputError(f"There is no input {self.input}: these pairs have {len(state.outcome)}.")
        return super().pinned(state)

    def apply(self, state: Edited) -> None:
        state.references[self.input] = self.on


class InputCount(EditKind):
    """Uses the first so many inputs. A pair with fewer is left out."""

    words = "the number of inputs"
    op: Literal["input_count"]
    count: int = Field(ge=1, le=MAX_INPUTS)

    def apply(self, state: Edited) -> None:
        state.input_count, state.only_input = self.count, None


class OnlyInput(EditKind):
    """Uses one input alone, whichever its number."""

    words = "the choice of one input"
    op: Literal["only_input"]
    input: int = Field(ge=1)

    def pinned(self, state: Edited) -> Edit:
        if self.input not in {*state.further.values(), *map(state.leading, state.items.values())}:
            raise InputError(f"These pairs have no input {self.input}.")
        return super().pinned(state)

    def apply(self, state: Edited) -> None:
        state.input_count, state.only_input = 1, self.input


class Ignore(EditKind):
    words = "dismissing"
    op: Literal["ignore"]
    files: list[str]

    def apply(self, state: Edited) -> None:
        state.ignored.update(self.files)


_EITHER: Kinds = (Mark, *CAPTION_EDITS, *FRAMING_EDITS, Regularise, Trigger, Ignore)
SINGLE_EDITS: Kinds = (*_EITHER, *SINGLE_CHOICES)
PAIR_EDITS: Kinds = (
    *_EITHER,
    Pair,
    Unpair,
    Swap,
    ConfirmDirection,
    Derive,
    Align,
    Reference,
    InputCount,
    OnlyInput,
    *PAIR_CHOICES,
)


def parse_edit(edit: Edit) -> EditKind:
    """Checks its form, without a dataset to hold it against."""
    return parsed(edit, (*PAIR_EDITS, *SINGLE_CHOICES, Columns))
