"""Changes made by hand. They are stored as a list and replayed over the files, which stay as they are."""

from dataclasses import replace
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from studio.data.pictures.layout import Layout
from studio.data.pictures.model import Item, Picture
from studio.data.report import Edit
from studio.errors import InputError


class Edited:
    """A layout as the edits so far have left it."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.items = {item.key: item for item in layout.items}
        self.orphans = {picture.ref: picture for picture in layout.orphans}
        self.trigger = ""
        self.swapped = False
        self.ignored: set[str] = set()
        self.by_hand: set[str] = set()
        for edit in layout.source.edits:
            parse_edit(edit).apply(self)

    def chosen(self, keys: list[str] | None) -> list[Item]:
        # A key may be gone because its file was replaced; the edit then has nothing to do.
        return list(self.items.values()) if keys is None else [self.items[key] for key in keys if key in self.items]

    def add(self, target: Picture, input: Picture, like: Item | None = None) -> None:
        item = replace(like, target=target, input=input) if like else self.layout.item(target, input)
        self.items[item.key] = item
        self.orphans.pop(target.ref, None)
        self.orphans.pop(input.ref, None)


class _Edit(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    def apply(self, state: Edited) -> None:
        """Does nothing for an edit that acts while the layout is read."""


class Pair(_Edit):
    op: Literal["pair"]
    pairs: list[tuple[str, str]]
    """Input and target. A picture leaves the pair that it was in; the caption stays with the target."""

    def apply(self, state: Edited) -> None:
        owners = {picture.ref: item for item in state.items.values() for picture in item.pictures}
        known = {p.ref: replace(p, warp=()) for item in state.items.values() for p in item.pictures} | state.orphans
        pairs = [(a, b) for a, b in self.pairs if a in known and b in known and a != b]
        for item in (owners[ref] for pair in pairs for ref in pair if ref in owners):
            state.items.pop(item.key, None)
            state.orphans |= {p.ref: known[p.ref] for p in item.pictures if not p.derived}
        for a, b in pairs:
            state.add(known[b], known[a], owners[b] if b in owners and owners[b].target.ref == b else None)
            state.by_hand.add(b)


class Swap(_Edit):
    op: Literal["swap"]
    keys: list[str] | None = None

    def apply(self, state: Edited) -> None:
        state.swapped ^= self.keys is None
        for item in state.chosen(self.keys):
            if item.input:
                item.input, item.target = item.target, item.input


class Mark(_Edit):
    op: Literal["exclude", "hold_out"]
    keys: list[str]
    on: bool = True

    def apply(self, state: Edited) -> None:
        for item in state.chosen(self.keys):
            setattr(item, "excluded" if self.op == "exclude" else "held_out", self.on)


class Caption(_Edit):
    op: Literal["caption"]
    key: str
    text: str

    def apply(self, state: Edited) -> None:
        for item in state.chosen([self.key]):
            item.caption = " ".join(self.text.split())


class Replace(_Edit):
    op: Literal["replace"]
    find: str = Field(min_length=1)
    text: str

    def apply(self, state: Edited) -> None:
        for item in state.items.values():
            item.caption = " ".join(item.caption.replace(self.find, self.text).split())


class Trigger(_Edit):
    op: Literal["trigger"]
    word: str

    def apply(self, state: Edited) -> None:
        state.trigger = self.word.strip()


class Derive(_Edit):
    op: Literal["derive"]
    kind: Literal["edges", "grey", "blur"]

    def apply(self, state: Edited) -> None:
        for item in state.items.values():
            if item.input and item.input.derived:
                item.input = replace(item.input, derived=self.kind)
        orphans, unfinished = list(state.orphans.values()), "target" if state.swapped else "input"
        # A sketch that has lost its render is no finished picture. With nothing else there, the names mislead.
        finished = [picture for picture in orphans if state.layout.names[picture.name].role != unfinished]
        for picture in finished if finished or state.items else orphans:
            if picture.name not in state.ignored:
                state.add(picture, replace(picture, derived=self.kind))


class Align(_Edit):
    op: Literal["align"]
    key: str
    right: float = Field(ge=-1, le=1)
    down: float = Field(ge=-1, le=1)
    scale: float = Field(ge=0.25, le=4)

    def apply(self, state: Edited) -> None:
        for item in state.chosen([self.key]):
            if item.input:
                right, down, scale = item.input.warp or (0, 0, 1)
                warp = (right * self.scale + self.right, down * self.scale + self.down, scale * self.scale)
                item.input = replace(item.input, warp=warp)


class Ignore(_Edit):
    op: Literal["ignore"]
    files: list[str]

    def apply(self, state: Edited) -> None:
        state.ignored.update(self.files)


class Split(_Edit):
    op: Literal["split"]
    on: bool


class Columns(_Edit):
    """Which column of a table has which role. Pictures take no notice of it."""

    op: Literal["columns"]
    messages: str = ""
    prompt: str = ""
    input: str = ""
    response: str = ""
    system: str = ""
    text: str = ""


_ANY: TypeAdapter[_Edit] = TypeAdapter(
    Annotated[
        Pair | Swap | Mark | Caption | Replace | Trigger | Derive | Align | Ignore | Split | Columns,
        Field(discriminator="op"),
    ]
)


def parse_edit(edit: Edit) -> _Edit:
    try:
        return _ANY.validate_python(edit)
    except ValidationError as error:
        detail = error.errors()[0]
        raise InputError(f"That edit is not valid: {' '.join(map(str, detail['loc']))}: {detail['msg']}.") from error
