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
import uuid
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

    def __init__(self, work: Callable[[Progress], T], phase: str = "Waiting", title: str = "") -> None:
        self.id, self.title = uuid.uuid4().hex, title
        """A job with a title is listed for the user."""
        self.phase, self.done, self.total = phase, 0, 0
        self.error = self.text = ""
        """`text` is what a model has written so far."""
        self.shares_shelf = False
        """It leaves a model on the worker's shelf, or needs too little memory to mind one."""
        self.has_room: Callable[[], bool] = lambda: True
        """Whether it can be served as a guest now."""
        self.started = self.cancelled = False
        self.finished = threading.Event()
        self._work = work
        self._refused = False
        self._stop = threading.Event()
        self._value: T | None = None
        self._reason = ""
        self._deciding = threading.Lock()

    @property
    def run(self) -> str:
        """The present name of the run that it uses, if any."""
        return ""

    def is_guest_of(self, name: str) -> bool | None:
        """None if it does not follow a run through renames."""
        return None

    def _on_update(self, phase: str, done: int, total: int) -> None:
        self.phase, self.done, self.total = phase, done, total

    def cancel(self, reason: str = "") -> None:
        """A job that has not started ends here and now. `reason` becomes its `error`."""
        with self._deciding:
            self._reason = self._reason or reason
            self._stop.set()
            if not (self.started or self.finished.is_set()):
                self.cancelled, self.error = True, self._reason
                self._end()

    def _end(self) -> None:
        self.finished.set()

    def stopping(self) -> bool:
        return self._stop.is_set()

    def execute(self) -> None:
        with self._deciding:
            if self.started or self.finished.is_set():  # it was served as a guest, or cancelled
                return
            self.started = True
        try:
            self._value = self._work(Progress(self._on_update, self.stopping, lambda text: setattr(self, "text", text)))
        except Cancelled:
            self.cancelled, self.error = True, self._reason
        except Exception as error:
            if not isinstance(error, StudioError):
                log.exception("A job failed")
            self.error, self._refused = explain(error), isinstance(error, InputError)
        self._end()

    def result(self) -> T:
        # A plain wait cannot be interrupted with Ctrl+C on Windows.
        while not self.finished.wait(0.2):
            pass
        if self.cancelled:
            raise StudioError(self.error or "Cancelled.")
        if self.error:
            raise InputError(*self.error.splitlines()) if self._refused else StudioError(self.error)
        return cast(T, self._value)


class Worker:
    def __init__(self) -> None:
        self._jobs: queue.PriorityQueue[tuple[int, int, Job[object] | None]] = queue.PriorityQueue()
        self._serial = itertools.count()
        self._closing = False
        self._unfinished: dict[Job[object], Path | None] = {}
        """In the order of their coming, each with the folder of the run whose guest it may be."""
        self._host: Path | None = None
        self.lent: Any = None
        """While a guest job runs, the task of the training that it interrupts."""
        self.shelf: dict[object, Any] = {}
        """A model kept between tries. A job that does not share it, or a quiet spell, clears it."""
        # A daemon with an exit hook: a script that forgets to close neither hangs nor dies mid-save.
        self._thread = threading.Thread(target=self._serve, name="diptych-worker", daemon=True)
        self._thread.start()
        atexit.register(self.close)

    def submit(self, job: Job[T], *, background: bool = False, guest_of: Path | None = None) -> Job[T]:
        """Background jobs, the trainings, let a waiting export or try go first.

        A guest of a run's folder does not wait while that run trains: it is served between two steps.
        """
        self._unfinished[cast(Job[object], job)] = guest_of
        self._jobs.put((int(background), next(self._serial), cast(Job[object], job)))
        return job

    def jobs(self) -> list[Job[object]]:
        """Those with a title that have not finished, in the order in which they will run."""
        listed = [job for job in self._unfinished.copy() if job.title and not job.finished.is_set()]
        return sorted(listed, key=lambda job: (not job.started, not self._is_guest(job)))

    def _is_guest(self, job: Job[object]) -> bool:
        if not ((host := self._host) and (folder := self._unfinished.get(job))):
            return False
        follows = job.is_guest_of(host.name)
        return (folder == host if follows is None else follows) and job.has_room()

    def serve_guests(self, folder: Path, task: Any) -> None:
        self._host = folder
        for job in self._unfinished.copy():
            if not job.finished.is_set() and self._is_guest(job):
                self.lent = task
                job.execute()
                self.lent = None
                if not job.shares_shelf:  # it may have loaded a model of its own
                    self._release()

    def _release(self) -> None:
        if devices := sys.modules.get("studio.engine.devices"):
            devices.release_memory()

    def _next(self) -> Job[object] | None:
        try:
            return self._jobs.get(timeout=SHELF_SECONDS if self.shelf else None)[2]
        except queue.Empty:
            return Job(lambda _: None)

    def _clear_shelf(self) -> None:
        if self.shelf:
            self.shelf.clear()
            self._release()

    def _serve(self) -> None:
        while job := self._next():
            if self._closing:
                job.cancel()
            if not job.finished.is_set():
                if not job.shares_shelf:
                    self._clear_shelf()
                job.execute()
                self._host = None
                if job.error or not self.shelf:  # a collection would hold up the next try, and find little
                    self._release()
            self._unfinished.pop(job, None)
            del job  # with its result, while the worker waits
        self._clear_shelf()

    def close(self) -> None:
        """Stops the current job, which saves first, and waits for it."""
        atexit.unregister(self.close)
        self._closing = True
        for job in self._unfinished.copy():
            job.cancel()
        self._jobs.put((2, next(self._serial), None))
        while self._thread.is_alive():
            self._thread.join(0.2)
