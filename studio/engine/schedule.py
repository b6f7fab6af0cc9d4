"""The learning rate, the data order and the noise, as plain functions of the seed and the step."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from random import Random
from typing import NamedTuple

from studio.engine.contract import Draw
from studio.settings import RunSettings


def derive_seed(*parts: int | str) -> int:
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:7])


def learning_rate(settings: RunSettings, step: int, steps: int, position: Callable[[int], float] = float) -> float:
    """The rate of the update that follows `step` completed ones. It falls with the `position` that a step reaches."""
    warmup = int(settings.warmup_share * steps) if settings.warmup_share else settings.warmup_steps
    if step < warmup:
        return settings.lr * (step + 1) / warmup
    start = position(warmup)
    done = (position(step) - start) / (position(max(steps, warmup + 1)) - start)
    decay = {"constant": 1.0, "linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2}
    return settings.lr * decay[settings.schedule]


class _Stretch(NamedTuple):
    """Steps that all take the same number of examples."""

    first: int
    size: int
    rest: list[list[int]]
    """The windows that complete the epoch which was under way at its first step."""
    epoch: int
    """The one that follows those."""


class Order:
    """Every example once an epoch, in a new order.

    A step's examples depend on batch_size x grad_accum x processes and not on how that product is split,
    so trading one for the other to fit in memory does not change the result. `earlier` is a record's
    `earlier_windows`: where that product changed, the examples left in the epoch are dealt out anew.
    """

    def __init__(
        self, keys: Sequence[Hashable], settings: RunSettings, rank: int = 0, earlier: Sequence[tuple[int, int]] = ()
    ) -> None:
        self._rank = rank
        self._keys = keys
        self._settings = settings
        self._shuffled = (-1, 0)
        self._windows: list[list[int]] = []
        sizes = [*(size for _, size in earlier), settings.window]
        self._stretches = [_Stretch(0, sizes[0], [], 0)]
        for (step, _), size in zip(earlier, sizes[1:], strict=True):
            epoch, windows, position = self._place(step)
            left = [index for window in windows[position:] for index in window]
            if len(left) == len(keys):
                self._stretches.append(_Stretch(step, size, [], epoch))
            else:
                self._stretches.append(_Stretch(step, size, self._dealt(left, size), epoch + 1))

    def _dealt(self, indices: Sequence[int], size: int) -> list[list[int]]:
        alike = defaultdict(list)
        for index in indices:
            alike[self._keys[index]].append(index)
        # Whole windows of one kind first, so that only the leftovers have to be mixed.
        ordered = [index for group in alike.values() for index in group[len(group) % size :]]
        ordered += [index for group in alike.values() for index in group[: len(group) % size]]
        return [ordered[start : start + size] for start in range(0, len(ordered), size)]

    def _epoch_length(self, stretch: _Stretch) -> int:
        return max(1, math.ceil(len(self._keys) / stretch.size))

    def _stretch(self, step: int) -> _Stretch:
        return next(stretch for stretch in reversed(self._stretches) if stretch.first <= step)

    def _place(self, step: int) -> tuple[int, list[list[int]], int]:
        """The step's epoch, that epoch's windows, and the step's place among them."""
        stretch = self._stretch(step)
        if (position := step - stretch.first) < len(stretch.rest):
            return stretch.epoch - 1, stretch.rest, position
        epochs, position = divmod(position - len(stretch.rest), self._epoch_length(stretch))
        if self._shuffled != (wanted := (stretch.epoch + epochs, stretch.size)):
            random = Random(derive_seed(self._settings.seed, wanted[0]))
            windows = self._dealt(random.sample(range(len(self._keys)), len(self._keys)), stretch.size)
            random.shuffle(windows)
            self._shuffled, self._windows = wanted, windows
        return wanted[0], self._windows, position

    @property
    def steps(self) -> int:
        """Of the whole run."""
        if not (epochs := self._settings.epochs_of(self._epoch_length(self._stretches[0]))):
            return self._settings.steps
        last = next(stretch for stretch in reversed(self._stretches) if stretch.epoch <= epochs)
        return last.first + len(last.rest) + (epochs - last.epoch) * self._epoch_length(last)

    def epochs_after(self, steps: int) -> float:
        stretch = self._stretch(steps)
        return stretch.epoch + (steps - stretch.first - len(stretch.rest)) / self._epoch_length(stretch)

    def position(self, step: int) -> float:
        """What the learning rate falls with: a run that is measured in epochs keeps its rate when its steps change."""
        return self.epochs_after(step) if self._settings.epochs and len(self._stretches) > 1 else step

    def window(self, step: int) -> list[int]:
        _, windows, position = self._place(step)
        return windows[position]

    def batches(self, step: int) -> list[list[Draw]]:
        """This process's. At the end of an epoch there may be none left for it."""
        alike = defaultdict(list)
        for index in self.window(step)[self._rank :: self._settings.processes]:
            alike[self._keys[index]].append(Draw(index, derive_seed(self._settings.seed, step, index), step))
        size = self._settings.at_once
        return [draws[start : start + size] for draws in alike.values() for start in range(0, len(draws), size)]
