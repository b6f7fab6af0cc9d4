"""Changes made by hand. They are stored as a list and replayed over the examples; the files stay as they are.

An edit is pinned to the examples that it was made on. So it finds them again in a corrected file, and never reaches
files that are added later. One without pins, as format 1 stored them, goes by its keys over all that there is.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Generic, Literal, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, ValidationError

from studio.data.example import E, Example
from studio.data.report import Edit, Finding, Fix, some
from studio.errors import InputError


class EditKind(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)
    words: ClassVar[str]
    """Follows "Undo"."""

    op: str
    pins: list[list[str]] | None = None
    """For each example, its `basis` and then its anchors."""

    def concerns(self, state: Any) -> Sequence[Example]:
        """The examples that it would change if it were made now."""
        return []

    def basis(self, example: Any) -> str:
        """What of the example the edit answers. A later file that changes this overrules the edit."""
        return ""

    def holds(self, example: Any, basis: str) -> bool:
        return basis == self.basis(example)

    def pinned(self, state: Any) -> Edit:
        """The fields that tie it to the dataset as it is now."""
        return {"pins": [[self.basis(one), *state.anchors(one)] for one in self.concerns(state)]}

    def is_idle(self) -> bool:
        """Whether, once pinned, it is sure to change nothing. It is then not stored, so Undo never seems to fail."""
        return False

    def apply(self, state: Any) -> None:
        """Does nothing for an edit that acts while the files are read."""


Kinds = Sequence[type[EditKind]]


class Mark(EditKind):
    words = "the mark"
    op: Literal["exclude", "hold_out", "train"]
    keys: list[str]
    on: bool = True
    batch: int = 0
    """The last addition of files before it was made."""

    def pinned(self, state: "Editing[Any]") -> Edit:
        return super().pinned(state) | ({"batch": max(state.batches.values())} if state.batches else {})

    def concerns(self, state: "Editing[Any]") -> list[Example]:
        return state.chosen(self.keys)

    def apply(self, state: "Editing[Any]") -> None:
        for example in state.reached(self):
            if self.op == "exclude":
                example.excluded, state.excluded_in[example.key] = self.on, self.batch
            elif self.op == "hold_out":
                example.held_out, example.kept_in = self.on, False
            else:
                example.held_out, example.kept_in = False, self.on


class FileChoice(EditKind):
    """Says how some files are to be read. Their reader asks for it with `choices`."""

    files: list[str] | None = None
    """None: all that there are when it is made."""

    def pinned(self, state: "Editing[Any]") -> Edit:
        return {"pins": [], "files": list(state.files) if self.files is None else self.files}


class Columns(FileChoice):
    """Which column of a table has which role."""

    words = "the choice of columns"
    op: Literal["columns"]
    messages: str = ""
    prompt: str = ""
    input: str = ""
    response: str = ""
    system: str = ""
    text: str = ""


class Encoding(FileChoice):
    """The code page of text files, for when the guess is wrong. It serves every recipe."""

    words = "the choice of encoding"
    op: Literal["encoding"]
    name: Literal["cp1252", "utf-8"]


def ops_of(kind: type[EditKind]) -> tuple[str, ...]:
    return get_args(kind.model_fields["op"].annotation)


def kind_of(edit: Edit, kinds: Kinds) -> type[EditKind] | None:
    return next((kind for kind in kinds if edit.get("op") in ops_of(kind)), None)


def parsed(edit: Edit, kinds: Kinds) -> EditKind:
    if not (kind := kind_of(edit, kinds)):
        known = ", ".join(op for kind in kinds for op in ops_of(kind))
        raise InputError(f"That edit is not valid: '{edit.get('op')}' is not one of this dataset's edits ({known}).")
    try:
        return kind.model_validate(edit)
    except ValidationError as error:
        detail = error.errors()[0]
        raise InputError(f"That edit is not valid: {' '.join(map(str, detail['loc']))}: {detail['msg']}.") from error


C = TypeVar("C", bound=FileChoice)


def choices(edits: Iterable[Edit], kind: type[C]) -> Callable[[str], C | None]:
    """Gives, for a file's name, the last choice of this kind that was made for it."""
    made = [kind.model_validate(edit) for edit in edits if kind_of(edit, [kind])]
    reach = [(choice, None if choice.files is None else set(choice.files)) for choice in reversed(made)]
    return lambda name: next((choice for choice, files in reach if files is None or name in files), None)


class Editing(Generic[E]):
    """A dataset's examples as the edits so far have left them."""

    def __init__(
        self, examples: Iterable[E], kinds: Kinds, files: Iterable[str] = (), batches: Mapping[str, int] | None = None
    ) -> None:
        self.items = {example.key: example for example in examples}
        self.kinds, self.files, self.batches = kinds, files, batches or {}
        self.excluded_in: dict[str, int] = {}
        """For each example that was excluded or brought back by hand, the `batch` of that edit."""
        self.history: list[Edit] = []
        """The edits that were replayed, all pinned now."""
        self._outdated = Counter[str]()
        self._index: dict[str, E | None] | None = None

    def chosen(self, keys: list[str] | None) -> list[E]:
        return list(self.items.values()) if keys is None else [self.items[key] for key in keys if key in self.items]

    def rearranged(self) -> None:
        """For an edit that adds or removes examples."""
        self._index = None

    def _by_anchor(self) -> dict[str, E | None]:
        if self._index is None:
            self._index = {}
            for example in self.items.values():
                for anchor in example.anchors or (example.key,):
                    self._index[anchor] = None if anchor in self._index else example
        return self._index

    def anchors(self, example: E) -> list[str]:
        index = self._by_anchor()
        return [anchor for anchor in example.anchors or (example.key,) if index.get(anchor)]

    def reached(self, edit: EditKind) -> list[E]:
        if edit.pins is None:
            return self.chosen([example.key for example in edit.concerns(self)])
        index, found = self._by_anchor(), {}
        for basis, *anchors in edit.pins:
            example = next(filter(None, map(index.get, anchors)), None)
            if example and edit.holds(example, basis):
                found[example.key] = example
            else:
                self._outdated[edit_name({"op": edit.op}, self.kinds)] += 1
        return list(found.values())

    def pin(self, edit: Edit) -> Edit:
        """The edit as it is stored. It is refused if it is not one of this dataset's kinds."""
        made = parsed(edit, (*self.kinds, Encoding))
        return edit if made.pins is not None else edit | made.pinned(self)

    def is_idle(self, pinned: Edit) -> bool:
        return parsed(pinned, (*self.kinds, Encoding)).is_idle()

    def current(self, pins: list[list[str]]) -> list[list[str]]:
        """With what later files have made of the content that they name."""
        return pins

    def replay(self, edits: Iterable[Edit]) -> None:
        for edit in edits:
            if kind_of(edit, self.kinds):  # the others were made while it was read for another recipe
                made = parsed(edit := self.pin(edit), self.kinds)
                made.pins = made.pins and self.current(made.pins)
                made.apply(self)
            self.history.append(edit)

    def _came_back(self) -> list[str]:
        excluded = [self.items[key] for key in self.excluded_in if key in self.items and self.items[key].excluded]
        if not (self.batches and (since := {repr(one.content): self.excluded_in[one.key] for one in excluded})):
            return []
        return [
            one.key
            for one in self.items.values()
            if not one.excluded and one.key not in self.excluded_in
            if (came := max((self.batches.get(name, 0) for name in one.files_used), default=0))
            if came > since.get(repr(one.content), came)
        ]

    def _returned(self) -> list[Finding]:
        """An exclusion does not reach later files, but the user should hear that one has brought the example back."""
        keys = self._came_back()
        message = f"A later file holds again what you had excluded, and it will be trained on: {some(keys)}."
        fix = Fix("Exclude again", {"op": "exclude", "keys": keys})
        return [Finding("excluded-before", "warning", [], message, keys, [fix])] if keys else []

    def findings(self) -> list[Finding]:
        if not self._outdated:
            return self._returned()
        which = ", ".join(f"{words} ({count:,})" for words, count in self._outdated.items())
        message = f"Newer files or choices have changed or removed edited examples, so this no longer applies: {which}."
        return [*self._returned(), Finding("outdated-edit", "note", [], message)]


def edit_name(edit: Edit, kinds: Kinds) -> str:
    plain = {
        "add": "adding files",
        "exclude": "excluding",
        "hold_out": "holding out",
        "train": "the return to training",
    }
    kind = kind_of(edit, (*kinds, Encoding))
    return plain.get(edit["op"]) or (kind.words if kind else f"the {edit['op']}")
