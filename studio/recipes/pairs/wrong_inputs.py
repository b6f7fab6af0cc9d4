"""The control that proves an input is used: it is exchanged for another pair's, and the rest stays as it is."""

from collections.abc import Sequence

import numpy as np

from studio.data.pictures.model import Item, Picture

# What saving a picture again does to a small copy of it, in levels of a channel.
_SIDE, _RESAVED = 64, 8


class WrongInputs:
    def __init__(self, held_out: Sequence[Item], training: Sequence[Item]) -> None:
        self._held_out, self._training = held_out, training
        self._small: dict[str, np.ndarray] = {}

    def _pixels(self, picture: Picture) -> np.ndarray:
        if picture.identity not in self._small:
            self._small[picture.identity] = np.asarray(picture.load(2 * _SIDE).resize((_SIDE, _SIDE)))
        return self._small[picture.identity].astype(np.int16)

    def _differ(self, one: Picture, other: Picture) -> bool:
        """A shared reference may have been saved once for each pair."""
        if one.identity == other.identity:
            return False
        return not one.reference or bool(np.abs(self._pixels(one) - self._pixels(other)).max() > _RESAVED)

    def donor(self, item: Item, position: int, shown: Sequence[Item]) -> Item | None:
        """The next pair that is no duplicate of this one. None if all pairs share the input at this position."""
        ring = shown if item in shown else self._held_out
        at = ring.index(item)
        others = (*ring[at + 1 :], *ring[:at], *self._held_out, *self._training)
        if not item.more_inputs:
            return next((other for other in others if other.group != item.group), None)
        # Of several inputs, a duplicate's may be the only one that differs.
        duplicates_last = sorted(others, key=lambda other: other.group == item.group)
        return next((one for one in duplicates_last if self._differ(item.inputs[position], one.inputs[position])), None)
