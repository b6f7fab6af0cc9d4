"""All the runs of a workspace."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from studio.errors import InputError
from studio.files import make_unused_folder, remove, safe_name, unused_path
from studio.home import Workspace
from studio.progress import Progress
from studio.runs.folder import Run
from studio.settings import nearest


class RunStore:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace

    def all(self) -> list[Run]:
        """Newest first. A folder counts once it has a record, which is written last."""
        records = sorted(self.workspace.runs.glob("*/run.json"), key=lambda path: path.stat().st_mtime, reverse=True)
        return [Run(path.parent) for path in records]

    def get(self, name: str) -> Run:
        """By name only, so that text from a browser can never reach outside the workspace."""
        folder = self.workspace.runs / name
        if Path(name).name != name or name.startswith(".") or not (folder / "run.json").is_file():
            raise InputError(f"There is no run '{name}'.{nearest(name, (run.name for run in self.all()))}")
        return Run(folder)

    def next_folder(self, dataset: str) -> Path:
        return unused_path(self.workspace.runs, safe_name(dataset, "run"))

    @contextmanager
    def create(self, dataset: str) -> Iterator[Run]:
        run = Run(make_unused_folder(self.workspace.runs, safe_name(dataset, "run")))
        try:
            yield run
        except BaseException:
            remove(run.folder)
            raise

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
