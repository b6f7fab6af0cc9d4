"""The edits that say which part of a picture is learnt."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal, Protocol

from pydantic import Field

from studio.data.edits import Editing, EditKind, Kinds
from studio.data.pictures.buckets import in_pixels
from studio.data.pictures.framing import framing_of
from studio.data.pictures.layout_model import Layout
from studio.data.pictures.matching import same_shape
from studio.data.pictures.model import Framing, Item, Picture
from studio.data.report import Edit
from studio.errors import InputError

SMALLEST_CROP = 16
Share = Annotated[float, Field(ge=0, le=1)]
Side = Annotated[int, Field(ge=1)]


class _Edited(Protocol):
    layout: Layout

    def reached(self, edit: EditKind) -> list[Item]: ...


def _reframe(item: Item, framing: Framing) -> None:
    item.target = replace(item.target, framing=framing)
    if item.input and item.input.framing:  # it was the target before a swap
        item.input = replace(item.input, framing=None)


class _OnFraming(EditKind):
    key: str

    def concerns(self, state: Editing[Item]) -> list[Item]:
        return state.chosen([self.key])

    def basis(self, example: Item) -> str:
        return "{}x{}".format(*example.target.size)

    def holds(self, example: Item, basis: str) -> bool:
        """It still fits a picture that was retouched or enlarged, but not one that was cut or turned."""
        width, height = map(int, basis.split("x"))
        return same_shape(example.target, replace(example.target, size=(width, height)))


class Crop(_OnFraming):
    words = "the crop"
    op: Literal["crop"]
    box: tuple[Share, Share, Share, Share] = (0, 0, 1, 1)
    """Left, top, right and bottom, as shares of the whole, upright target."""

    def pinned(self, state: Editing[Item]) -> Edit:
        for item in self.concerns(state):
            left, top, right, bottom = map(round, in_pixels(self.box, item.target.size))
            width, height = (min(SMALLEST_CROP, side) for side in item.target.size)
            if right - left < width or bottom - top < height:
                raise InputError(
                    f"A crop must be at least {width} x {height} pixels, and this one is "
                    f"{right - left} x {bottom - top}. Its box is left, top, right and bottom, each from 0 to 1."
                )
        return super().pinned(state)

    def apply(self, state: _Edited) -> None:
        for item in state.reached(self):
            _reframe(item, replace(framing_of(item), box=self.box))


class Mask(_OnFraming):
    words = "the mask"
    op: Literal["mask"]
    digest: str = Field("", pattern="^([0-9a-f]{64})?$")
    """As `Dataset.keep_mask` gave it. Empty: all of the picture is learnt, even if it has a mask file."""
    size: tuple[Side, Side] = (1, 1)

    def basis(self, example: Item) -> str:
        """A mask file that is added or corrected afterwards stands as it was drawn."""
        return f"{super().basis(example)} {example.mask.mark if example.mask else ''}"

    def holds(self, example: Item, basis: str) -> bool:
        shape, _, mark = basis.partition(" ")
        return super().holds(example, shape) and mark == (example.mask.mark if example.mask else "")

    def apply(self, state: _Edited) -> None:
        path = (state.layout.source.painted or Path()) / f"{self.digest}.png"
        for item in state.reached(self):
            name = f"{item.target.ref} (painted mask)"
            mask = Picture(name, path, self.digest, self.size, painted=True) if self.digest else None
            _reframe(item, replace(framing_of(item), mask=mask, without_mask_file=not mask))


FRAMING_EDITS: Kinds = (Crop, Mask)
