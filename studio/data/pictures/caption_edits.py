"""The edits of pictures' captions."""

import zlib
from abc import abstractmethod
from collections.abc import Iterable
from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from studio.data.edits import Editing, EditKind, Kinds
from studio.data.pictures.caption_words import with_tag_renamed, with_word_renamed
from studio.data.pictures.model import Item
from studio.data.report import Edit


def tidied(captions: Iterable[str]) -> tuple[str, ...]:
    """As an item's `captions`: each on one line, and none empty unless it is the only one."""
    return tuple(line for caption in captions if (line := " ".join(caption.split()))) or ("",)


def _give(item: Item, captions: Iterable[str], author: str) -> None:
    item.caption, *others = tidied(captions)
    item.alternatives, item.captioned_by = tuple(others), author if item.caption else ""


class _OnCaptions(EditKind):
    def basis(self, example: Item) -> str:
        """A caption that is corrected in its file afterwards stands as it was written."""
        lines = "\n".join(example.captions)
        return f"{zlib.crc32(lines.encode(errors='replace')):x}"


class Caption(_OnCaptions):
    words = "the caption"
    op: Literal["caption"]
    key: str
    text: str
    """One caption, even if it has several lines."""
    alternatives: list[str] | None = None
    """None leaves them as they are."""

    def concerns(self, state: Editing[Item]) -> list[Item]:
        return state.chosen([self.key])

    def apply(self, state: Editing[Item]) -> None:
        for item in state.reached(self):
            _give(item, [self.text, *(item.alternatives if self.alternatives is None else self.alternatives)], "")


class ModelCaptions(_OnCaptions):
    """All that one model wrote in one go, so that one Undo takes it back."""

    words = "the model's captions"
    op: Literal["model_captions"]
    model: str = Field(min_length=1)
    captions: dict[str, str]
    """By key, in the order of the pins."""

    def concerns(self, state: Editing[Item]) -> list[Item]:
        return state.chosen(list(self.captions))

    def pinned(self, state: Editing[Item]) -> Edit:
        return super().pinned(state) | {"captions": {one.key: self.captions[one.key] for one in self.concerns(state)}}

    def apply(self, state: Editing[Item]) -> None:
        # One pin at a time, because a picture that has come again under another name has another key.
        for pin, text in zip(self.pins or (), self.captions.values(), strict=False):
            for item in state.reached(self.model_copy(update={"pins": [pin]})):
                _give(item, [text, *item.alternatives], self.model)


class AcceptCaptions(_OnCaptions):
    words = "accepting captions"
    op: Literal["accept_captions"]
    keys: list[str] | None = None
    """None: all that a model has written."""

    def concerns(self, state: Editing[Item]) -> list[Item]:
        return [item for item in state.chosen(self.keys) if item.captioned_by]

    def apply(self, state: Editing[Item]) -> None:
        for item in state.reached(self):
            item.captioned_by = ""


class _Rewording(_OnCaptions):
    """Changes many captions unread, so those that a model wrote stay marked."""

    @abstractmethod
    def reworded(self, caption: str) -> str: ...

    def apply(self, state: Editing[Item]) -> None:
        for item in state.reached(self):
            _give(item, map(self.reworded, item.captions), item.captioned_by)


class Replace(_Rewording):
    words = "find and replace"
    op: Literal["replace"]
    find: str = Field(min_length=1)
    text: str

    def concerns(self, state: Editing[Item]) -> list[Item]:
        return [item for item in state.items.values() if any(self.find in caption for caption in item.captions)]

    def reworded(self, caption: str) -> str:
        return caption.replace(self.find, self.text)


class Rename(_Rewording):
    """Of a whole word or a whole tag, in any case."""

    words = "the change of a word"
    op: Literal["rename_word", "rename_tag"]
    find: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
    text: Annotated[str, StringConstraints(strip_whitespace=True)] = ""
    """Empty removes it."""

    def concerns(self, state: Editing[Item]) -> list[Item]:
        return [item for item in state.items.values() if any(self.reworded(one) != one for one in item.captions)]

    def reworded(self, caption: str) -> str:
        return (with_tag_renamed if self.op == "rename_tag" else with_word_renamed)(caption, self.find, self.text)


CAPTION_EDITS: Kinds = (Caption, ModelCaptions, AcceptCaptions, Replace, Rename)
