"""One run on disk. docs/workspace.md describes the layout."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from errno import ENOSPC
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout
from pydantic import BaseModel, ConfigDict

from studio.errors import InputError, explain
from studio.files import PARTIAL, read_json, read_record, remove, replace, write_json
from studio.runs.metrics import MetricsLog

FORMAT = 1

Status = Literal["queued", "running", "stopped", "interrupted", "failed", "finished"]
NO_PHASE: dict[str, Any] = {"phase": "", "phase_done": 0, "phase_total": 0, "seconds_left": None}
"""For the state of a run that is not at work."""


class RunRecord(BaseModel):
    """What was asked for."""

    model_config = ConfigDict(extra="allow")

    format: int = FORMAT
    recipe: str
    preset: str
    dataset: str
    created: float
    examples: int
    settings: dict[str, Any]
    source: str = ""
    """A digest of where the data came from."""
    savings: dict[str, Any] = {}
    """What the plan changed to make the run fit. The settings stay the user's own, so a clone is planned afresh."""
    fallbacks: dict[str, Any] = {}
    """What was changed because memory ran out. A resume tries without."""
    earlier_windows: list[tuple[int, int]] = []
    """For each resume that changed the number of examples in a step: at which step, and the number until then."""

    @property
    def in_force(self) -> dict[str, Any]:
        """The settings that the run trains with."""
        return self.settings | self.savings | self.fallbacks


class Finish(BaseModel):
    """How a finished run stood when it was resumed. It can go back to that until it finishes again."""

    step: int
    steps: int
    settings: dict[str, Any]
    """The earlier values of those that the resume changed."""
    record: dict[str, Any] = {}
    state: dict[str, Any] = {}
    """The other fields of each that an extension changes."""


class RunState(BaseModel):
    """How far it has come."""

    model_config = ConfigDict(extra="allow")

    status: Status = "interrupted"
    step: int = 0
    steps: int = 0
    phase: str = ""
    phase_done: int = 0
    phase_total: int = 0
    seconds: float = 0.0
    seconds_left: float | None = None
    skipped: int = 0
    device: str = ""
    queued_at: float = 0.0
    error: str = ""
    notes: list[str] = []
    finish: Finish | None = None

    @property
    def active(self) -> bool:
        return self.status in ("queued", "running")


def _step_folders(parent: Path) -> dict[int, Path]:
    return {int(path.name[5:]): path for path in sorted(parent.glob("step-*")) if path.name[5:].isdecimal()}


class Run:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.name = folder.name
        self.metrics = MetricsLog(folder / "metrics.jsonl")
        self.data = folder / "data"
        self.previews = folder / "previews"
        self.exports = folder / "exports"
        self.log = folder / "log.txt"
        self._stop_request = folder / "stop"
        self._state, self._state_when_full = folder / "state.json", folder / "state.disk-full.json"

    def record(self) -> RunRecord:
        try:
            return RunRecord.model_validate(read_record(self.folder / "run.json", FORMAT))
        except ValueError as error:
            raise InputError(f"{self.name}/run.json is damaged.") from error

    def fingerprints(self) -> dict[str, str]:
        """Of the training and the held-out examples. Equal data gives equal ones, whatever the files are called."""
        try:
            return dict(read_json(self.data / "dataset.json")["fingerprints"])
        except (OSError, ValueError, KeyError):
            return {}

    def readable(self) -> bool:
        try:
            return bool(self.record())
        except InputError:
            return False

    def write_record(self, record: RunRecord) -> None:
        write_json(self.folder / "run.json", record.model_dump())

    def stored_state(self) -> RunState:
        with suppress(OSError, ValueError):
            return RunState.model_validate(read_json(self._state))
        with suppress(OSError, ValueError):
            last = RunState.model_validate(read_json(self._state_when_full))
            return last.model_copy(update={"status": "failed", "error": explain(OSError(ENOSPC, "")), **NO_PHASE})
        # Resuming needs only the record and a checkpoint.
        return RunState(step=max(self.checkpoints(), default=0))

    def fail_for_space(self) -> None:
        """A full disk takes no new state, but it lets the old one be renamed."""
        replace(self._state, self._state_when_full)

    def state(self) -> RunState:
        """The stored state, except that a run which no process holds cannot be running."""
        state = self.stored_state()
        if state.status == "running" and not self.is_claimed():
            state = self.stored_state()  # it may have ended since the first look
            if state.status == "running":
                return state.model_copy(update={"status": "interrupted", **NO_PHASE})
        return state

    def update(self, *, durable: bool = True, **changes: Any) -> None:
        write_json(self._state, self.stored_state().model_dump() | changes, durable=durable)
        self._state_when_full.unlink(missing_ok=True)

    @contextmanager
    def claim(self, wait: float = 1.0) -> Iterator[None]:
        """Holds the run for this process. The system frees the lock when a process dies."""
        lock = FileLock(self.folder / "run.lock")
        try:
            lock.acquire(timeout=wait, poll_interval=0.005)
        except Timeout:
            raise InputError(f"The run {self.name} is in use. Stop it first, or wait for it to finish.") from None
        try:
            yield
        finally:
            lock.release()

    def is_claimed(self) -> bool:
        try:
            # Long enough to outlast another reader who is making this same check.
            with self.claim(wait=0.015):
                return False
        except InputError:
            return True

    def request_stop(self) -> None:
        """A file, so that any process can stop a run that another is training."""
        self._stop_request.touch()

    def stop_requested(self) -> bool:
        return self._stop_request.exists()

    def clear_stop(self) -> None:
        self._stop_request.unlink(missing_ok=True)

    def checkpoints(self) -> dict[int, Path]:
        return _step_folders(self.folder / "checkpoints")

    def checkpoint_folder(self, step: int) -> Path:
        return self.folder / "checkpoints" / f"step-{step:06d}"

    def discard_checkpoint(self, step: int) -> None:
        # Renamed first, so that a crash cannot leave half a checkpoint under a good name.
        folder = self.checkpoints()[step]
        replace(folder, doomed := folder.with_name(PARTIAL + folder.name))
        remove(doomed)

    def preview_folders(self) -> dict[int, Path]:
        return _step_folders(self.previews)

    def preview_folder(self, step: int) -> Path:
        return self.previews / f"step-{step:06d}"

    def write_log(self, text: str) -> None:
        with self.log.open("a", encoding="utf-8", errors="backslashreplace") as file:
            file.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')}  {text}\n")

    def log_tail(self, size: int = 8000) -> str:
        if not self.log.exists():
            return ""
        with self.log.open("rb") as file:
            file.seek(max(0, self.log.stat().st_size - size))
            return file.read().decode("utf-8", errors="replace")
