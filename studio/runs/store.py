"""All the runs of a workspace."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from studio.errors import InputError
from studio.files import make_unused_folder, read_json, remove, replace, safe_name, unused_path
from studio.home import Workspace
from studio.progress import Progress
from studio.runs import pins
from studio.runs.folder import Run
from studio.settings import nearest

# A process holds the lock on this file while it makes the folder, and the system frees it when the process dies.
_UNFINISHED = "unfinished.lock"


def _created(record: Path) -> float | None:
    with suppress(OSError, ValueError, KeyError, TypeError):  # a damaged run is listed too
        return float(read_json(record)["created"])
    return None


class RunStore:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self._created: dict[str, tuple[tuple[int, int], float]] = {}
        """By name, with the version of the record that said so, because pages list the runs every second."""

    def all(self) -> list[Run]:
        """Newest first. A folder counts once it has a record, which is written last."""
        return [Run(self.workspace.runs / name) for name in self.names()]

    def names(self) -> list[str]:
        known, found = self._created, {}
        with suppress(FileNotFoundError):
            for name in os.listdir(root := str(self.workspace.runs)):
                with suppress(OSError):  # a stray file, or a run that is being made or deleted
                    stat = os.stat(record := os.path.join(root, name, "run.json"))
                    version = stat.st_mtime_ns, stat.st_ino
                    fresh = name in known and known[name][0] == version
                    found[name] = known[name] if fresh else (version, _created(Path(record)) or stat.st_mtime)
        self._created = found
        return sorted(found, key=lambda name: (found[name][1], name), reverse=True)

    def get(self, name: str) -> Run:
        """By name only, so that text from a browser can never reach outside the workspace."""
        folder = self.workspace.runs / name
        if Path(name).name != name or name.startswith(".") or not (folder / "run.json").is_file():
            raise InputError(f"There is no run '{name}'.{nearest(name, self.names())}")
        return Run(folder)

    def next_folder(self, dataset: str) -> Path:
        return unused_path(self.workspace.runs, safe_name(dataset, "run"))

    @contextmanager
    def create(self, dataset: str) -> Iterator[Run]:
        run = Run(make_unused_folder(self.workspace.runs, safe_name(dataset, "run")))
        try:
            with FileLock(run.folder / _UNFINISHED):
                yield run
            (run.folder / _UNFINISHED).unlink(missing_ok=True)
        except BaseException:
            remove(run.folder)
            raise

    def delete(self, run: Run) -> None:
        with run.claim(wait=0.05), pins.unused(run):
            (run.folder / _UNFINISHED).touch()
            (run.folder / "run.json").unlink()
        remove(run.folder)

    def sweep(self) -> None:
        """Removes the folders that a killed process was making or deleting. Any other may be a user's, and stays."""
        for mark in list(self.workspace.runs.glob(f"*/{_UNFINISHED}")):
            with suppress(Timeout):
                with FileLock(mark, timeout=0):
                    whole = (mark.parent / "run.json").exists()
                remove(mark if whole else mark.parent)

    def rename(self, run: Run, title: str) -> Run:
        if not (name := safe_name(title, fallback="")):
            raise InputError("Give the run a name with at least one letter or digit.")
        if (folder := self.workspace.runs / name).exists() and not folder.samefile(run.folder):
            raise InputError(f"There is already a run called '{name}'. Choose another name.")
        # Not done under the claim: Windows cannot rename a folder that holds an open file.
        if run.state().active or run.is_claimed():
            raise InputError(f"The run {run.name} is in use. Stop it first, or wait for it to finish.")
        with pins.unused(run):
            replace(run.folder, folder)
        return Run(folder)

    def queued(self) -> list[Run]:
        states = [(run.stored_state(), run) for run in self.all()]
        return [run for state, run in sorted(states, key=lambda pair: pair[0].queued_at) if state.status == "queued"]

    def training(self) -> Run | None:
        """The run that any process is training now, found without reading them all."""
        try:
            run = self.get((self.workspace.root / "training.txt").read_text("utf-8"))
        except (OSError, ValueError, InputError):
            return None
        return run if run.state().status == "running" else None

    @contextmanager
    def training_turn(self, run: Run, progress: Progress) -> Iterator[None]:
        """One training at a time across processes. The system frees the lock when a process dies."""
        self.workspace.root.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.workspace.root / "training.lock")
        while True:
            try:
                lock.acquire(timeout=0)
                break
            except Timeout:
                progress.update("Waiting for another training to finish")
                time.sleep(0.2)
        current = self.workspace.root / "training.txt"
        try:
            current.write_text(run.name, "utf-8")
            yield
        finally:
            with suppress(OSError):
                current.unlink()
            lock.release()
