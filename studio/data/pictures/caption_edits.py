"""The edits of pictures' captions."""

import zlib
from typing import Literal

from pydantic import Field

from studio.data.edits import Editing, EditKind, Kinds
from studio.data.pictures.model import Item


class _OnCaptions(EditKind):
    def basis(self, example: Item) -> str:
        """A caption that is corrected in its file afterwards stands as it was written."""
        return f"{zlib.crc32(example.caption.encode(errors='replace')):x}"


class Caption(_OnCaptions):
    words = "the caption"
    op: Literal["caption"]
    key: str
    text: str

    def concerns(self, state: Editing[Item]) -> list[Item]:
        return state.chosen([self.key])

    def apply(self, state: Editing[Item]) -> None:
        for item in state.reached(self):
            item.caption = " ".join(self.text.split())


class Replace(_OnCaptions):
    words = "find and replace"
    op: Literal["replace"]
    find: str = Field(min_length=1)
    text: str

    def concerns(self, state: Editing[Item]) -> list[Item]:
        return [item for item in state.items.values() if self.find in item.caption]

    def apply(self, state: Editing[Item]) -> None:
        for item in state.reached(self):
            item.caption = " ".join(item.caption.replace(self.find, self.text).split())


CAPTION_EDITS: Kinds = (Caption, Replace)
