"""How long work reports where it is and learns that it should stop."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from studio.errors import Cancelled

T = TypeVar("T")


class Progress:
    def __init__(
        self,
        on_update: Callable[[str, int, int], None] = lambda phase, done, total: None,
        should_stop: Callable[[], bool] = lambda: False,
        on_text: Callable[[str], None] = lambda text: None,
    ) -> None:
        self._on_update = on_update
        self.should_stop = should_stop
        self.show_text = on_text
        """Takes all that a model has written so far."""

    @contextmanager
    def following(self, other: "Progress") -> Iterator[None]:
        """For a loaded model that now serves another job than the one which loaded it."""
        own = dict(vars(self))
        vars(self).update(vars(other))
        try:
            yield
        finally:
            vars(self).update(own)

    def check(self) -> None:
        if self.should_stop():
            raise Cancelled

    def update(self, phase: str, done: int = 0, total: int = 0) -> None:
        self.check()
        self._on_update(phase, done, total)

    def each(self, phase: str, items: Sequence[T]) -> Iterator[T]:
        for done, item in enumerate(items):
            self.update(phase, done, len(items))
            yield item
