"""How long work reports where it is and learns that it should stop."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from studio.errors import Cancelled

T = TypeVar("T")


class Progress:
    def __init__(
        self,
        on_update: Callable[[str, int, int], None] = lambda phase, done, total: None,
        should_stop: Callable[[], bool] = lambda: False,
    ) -> None:
        self._on_update = on_update
        self.should_stop = should_stop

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
