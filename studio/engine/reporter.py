"""Writes a run's progress and figures into its folder, and to TensorBoard when asked."""

import time
from collections.abc import Callable, Mapping
from typing import Any

from studio.progress import Progress
from studio.runs.folder import Run


class Reporter:
    def __init__(self, run: Run, should_stop: Callable[[], bool]) -> None:
        self.run = run
        self.progress = Progress(self._on_phase, should_stop)
        self._pending: dict[str, Any] = {}
        self._phase = ""
        self._written = 0.0
        self._started: float | None = None
        self._board: Any = None

    def start(self, device: str, tensorboard: bool) -> None:
        self.close()
        self._started = self._started or time.monotonic() - self.run.stored_state().seconds
        self.write(status="running", device=device, error="")
        self.run.write_log(f"Started on {device}")
        if tensorboard:
            from torch.utils.tensorboard import SummaryWriter

            self._board = SummaryWriter(str(self.run.folder / "tensorboard"))

    def stop_clock(self) -> None:
        self._started = None

    def _on_phase(self, phase: str, done: int, total: int) -> None:
        self.set(phase=phase, phase_done=done, phase_total=total)
        changed, self._phase = phase != self._phase, phase
        if changed or time.monotonic() - self._written > 0.3:
            self.write(durable=False)

    def set(self, **changes: Any) -> None:
        """Goes out with the next write: rewriting the state at every quick step would slow the run."""
        self._pending |= changes

    def write(self, *, durable: bool = True, **changes: Any) -> None:
        self._written = time.monotonic()
        if self._started is not None:
            self.set(seconds=round(self._written - self._started, 2))
        self.run.update(durable=durable, **self._pending | changes)
        self._pending = {}

    def note(self, text: str, replacing: str = "") -> None:
        """`replacing` is how earlier notes start that this one outdates."""
        self.run.write_log(text)
        kept = [note for note in self.run.stored_state().notes if not note.startswith(replacing or text)]
        self.write(notes=[*kept, text])

    def record(self, kind: str, step: int, figures: Mapping[str, float | None]) -> None:
        self.run.metrics.append(kind, step, figures)
        for name, value in figures.items():
            if self._board and value is not None:
                self._board.add_scalar(f"{kind}/{name}", value, step)

    def close(self) -> None:
        if self._board:
            self._board.close()
