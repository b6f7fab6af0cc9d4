"""A job's hold on a run: its checkpoints are not pruned, and it finds the run again after a rename.

A pin is a small file in the run's folder, and so moves with it. It counts while its process holds a lock, which lies
outside that folder because Windows cannot rename a folder that holds an open file.
"""

import json
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from studio.errors import InputError
from studio.files import read_json
from studio.runs.folder import Run

_WAITING, _BUSY = ".waiting", ".busy"


def _lock(run: Run, name: str) -> FileLock:
    return FileLock(run.folder.parent.parent / "pins" / f"{name}.lock", thread_local=False)


@contextmanager
def unchanging(run: Run) -> Iterator[None]:
    """No pin is made or taken up meanwhile, in any process. Hold it from a look at the pins to the act that follows."""
    lock = _lock(run, "all")
    with suppress(OSError):  # where no lock can be made, no pin can be either
        lock.acquire(poll_interval=0.005)
    try:
        yield
    finally:
        lock.release()


def _live(run: Run) -> Iterator[Path]:
    for file in [*run.folder.glob(f"pin-*{_WAITING}"), *run.folder.glob(f"pin-*{_BUSY}")]:
        try:
            with (lock := _lock(run, file.stem)).acquire(timeout=0):
                file.unlink(missing_ok=True)  # its process has died
        except Timeout:
            yield file
        else:
            Path(lock.lock_file).unlink(missing_ok=True)


def pinned_steps(run: Run) -> set[int]:
    steps: set[int] = set()
    for file in _live(run):
        with suppress(OSError, ValueError):  # it has just been dropped
            steps.update(read_json(file))
    return steps


def in_use(run: Run) -> bool:
    """A job is reading or writing the run's files at this moment."""
    return any(file.suffix == _BUSY for file in _live(run))


@contextmanager
def unused(run: Run) -> Iterator[None]:
    with unchanging(run):
        if in_use(run):
            raise InputError(f"An export or a try of {run.name} is under way. Wait for it to finish, or cancel it.")
        yield


class Pin:
    def __init__(self, run: Run, steps: Collection[int]) -> None:
        self.name = run.name
        """The run's, when it was last found."""
        self._run, self._id = run, f"pin-{uuid.uuid4().hex}"
        self._lock, self._held = _lock(run, self._id), False
        with unchanging(run), suppress(OSError):  # a run on a full or read-only disk can still be tried
            self._lock.acquire()
            (run.folder / f"{self._id}{_WAITING}").write_text(json.dumps([*steps]), "utf-8")
            self._held = True

    def _file(self) -> Path | None:
        here = self._run.folder.glob(f"{self._id}.*")
        return next(here, None) or next(self._run.folder.parent.glob(f"*/{self._id}.*"), None)

    def find(self) -> Run | None:
        """The run as it is called now, or None if it has been deleted."""
        if self._held:
            if not (file := self._file()):
                return None
            if file.parent != self._run.folder:
                self._run, self.name = Run(file.parent), file.parent.name
        return self._run if (self._run.folder / "run.json").exists() else None

    def take_up(self) -> Run | None:
        """As `find`. From now on the run cannot be renamed or deleted."""
        with unchanging(self._run):
            if (run := self.find()) and self._held:
                (file := run.folder / f"{self._id}{_WAITING}").rename(file.with_suffix(_BUSY))
            return run

    def drop(self) -> None:
        with unchanging(self._run), suppress(OSError):
            self._held = False
            self._lock.release()
            Path(self._lock.lock_file).unlink(missing_ok=True)
            if file := self._file():
                file.unlink()
