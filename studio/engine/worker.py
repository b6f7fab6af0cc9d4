"""The one thread that loads, trains and runs models.

diffusers patches `nn.Module` for the whole process while it loads, and torch's default dtype and
generator are shared too, so two threads using models at once corrupt each other.
"""

import atexit
import itertools
import logging
import queue
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

from studio.errors import Cancelled, InputError, StudioError, explain
from studio.progress import Progress

T = TypeVar("T")
log = logging.getLogger(__name__)
SHELF_SECONDS = 300


class Job(Generic[T]):
    """Work that another thread can watch and cancel. It keeps a failure's text, never its frames."""

    def __init__(self, work: Callable[[Progress], T], phase: str = "Waiting") -> None:
        self.phase, self.done, self.total = phase, 0, 0
        self.error = self.text = ""
        """`text` is what a model has written so far."""
        self.shares_shelf = False
        self.cancelled = False
        self.finished = threading.Event()
        self._work = work
        self._refused = False
        self._stop = threading.Event()
        self._value: T | None = None

    def _on_update(self, phase: str, done: int, total: int) -> None:
        self.phase, self.done, self.total = phase, done, total

    def cancel(self) -> None:
        self._stop.set()

    def stopping(self) -> bool:
        return self._stop.is_set()

    def execute(self) -> None:
        if self.finished.is_set():  # it was served as a guest
            return
        try:
            self._value = self._work(Progress(self._on_update, self.stopping, lambda text: setattr(self, "text", text)))
        except Cancelled:
            self.cancelled = True
        except Exception as error:
            if not isinstance(error, StudioError):
                log.exception("A job failed")
            self.error, self._refused = explain(error), isinstance(error, InputError)
        self.finished.set()

    def result(self) -> T:
        # A plain wait cannot be interrupted with Ctrl+C on Windows.
        while not self.finished.wait(0.2):
            pass
        if self.cancelled:
            raise StudioError("Cancelled.")
        if self.error:
            raise InputError(*self.error.splitlines()) if self._refused else StudioError(self.error)
        return cast(T, self._value)


class Worker:
    def __init__(self) -> None:
        self._jobs: queue.PriorityQueue[tuple[int, int, Job[object] | None]] = queue.PriorityQueue()
        self._serial = itertools.count()
        self._current: Job[object] | None = None
        self._closing = False
        self._guests: list[tuple[Path, Job[object]]] = []
        self.lent: Any = None
        """While a guest job runs, the task of the training that it interrupts."""
        self.shelf: dict[object, Any] = {}
        """A model kept between tries. Any other job, or a quiet spell, clears it."""
        # A daemon with an exit hook: a script that forgets to close neither hangs nor dies mid-save.
        self._thread = threading.Thread(target=self._serve, name="diptych-worker", daemon=True)
        self._thread.start()
        atexit.register(self.close)

    def submit(self, job: Job[T], *, background: bool = False, guest_of: Path | None = None) -> Job[T]:
        """Background jobs, the trainings, let a waiting export or try go first.

        A guest of a run's folder does not wait while that run trains: it is served between two steps.
        """
        if guest_of:
            self._guests.append((guest_of, cast(Job[object], job)))
        self._jobs.put((int(background), next(self._serial), cast(Job[object], job)))
        return job

    def serve_guests(self, folder: Path, task: Any) -> None:
        for host, job in list(self._guests):
            if host == folder:
                self.lent = task
                job.execute()
                self.lent = None
        self._forget_served_guests()

    def _forget_served_guests(self) -> None:
        for guest in [guest for guest in self._guests if guest[1].finished.is_set()]:
            self._guests.remove(guest)

    def _release(self) -> None:
        if devices := sys.modules.get("studio.engine.devices"):
            devices.release_memory()

    def _next(self) -> Job[object] | None:
        try:
            job = self._jobs.get(timeout=SHELF_SECONDS if self.shelf else None)[2]
        except queue.Empty:
            job = Job(lambda _: None)
        if self.shelf and not (job and job.shares_shelf):
            self.shelf.clear()
            self._release()
        return job

    def _serve(self) -> None:
        while job := self._next():
            self._current = job
            if self._closing:
                job.cancel()
            job.execute()
            self._current = job = None
            self._forget_served_guests()
            self._release()

    def close(self) -> None:
        """Stops the current job, which saves first, and waits for it."""
        atexit.unregister(self.close)
        self._closing = True
        if current := self._current:
            current.cancel()
        self._jobs.put((2, next(self._serial), None))
        while self._thread.is_alive():
            self._thread.join(0.2)
