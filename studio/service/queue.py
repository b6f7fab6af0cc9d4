"""The runs that wait their turn. Their order is in their folders, so it outlives the process."""

import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

from studio.engine.worker import Job, Worker
from studio.errors import InputError, explain, is_disk_full
from studio.progress import Progress
from studio.recipes.registry import get_recipe
from studio.runs.folder import NO_PHASE, Run
from studio.runs.store import RunStore


class Queue:
    def __init__(self, store: RunStore, worker: Callable[[], Worker], after: Callable[[], None] = lambda: None) -> None:
        self._store, self._worker, self._after = store, worker, after
        # Only these are this process's to train: a command must not take over the studio's whole queue.
        self._own: list[Run] = []
        self._changing = threading.Lock()
        self.abandoned: dict[str, str] = {}
        """By name, why a run was given up without a word of it in its folder."""

    @staticmethod
    def mark(run: Run, **state: Any) -> None:
        """Gives the run the last place."""
        run.update(status="queued", error="", queued_at=time.time(), **NO_PHASE, **state)

    def take(self, run: Run) -> Run:
        """Has this process train a queued run when its turn comes."""
        with self._changing:
            self._own.append(run)
            self.abandoned.pop(run.name, None)
        worker = self._worker()
        worker.submit(Job(lambda progress: self._train_next(worker, progress)), background=True)
        return run

    def _train_next(self, worker: Worker, progress: Progress) -> None:
        from studio.engine import session

        with self._changing:
            self._own.remove(run := min(self._own, key=lambda run: run.stored_state().queued_at))
        # A studio that is closing leaves the run queued. One that another process holds is theirs.
        if progress.should_stop() or run.stored_state().status != "queued":
            return
        with suppress(InputError), ExitStack() as held:
            try:
                held.enter_context(run.claim())
                if run.stored_state().status == "queued":
                    session.train(get_recipe, run, self._store.workspace, progress.should_stop, worker.serve_guests)
            except OSError as error:  # handled under the claim, so that nobody sees the run as interrupted
                self._give_up(run, error)
        self._after()

    def _give_up(self, run: Run, error: OSError) -> None:
        if is_disk_full(error):
            with suppress(OSError):
                run.fail_for_space()
                return
        self.abandoned[run.name] = f"The run {run.name} cannot write to its folder. {explain(error)}"

    def move(self, run: Run, places: int) -> None:
        """Earlier for a negative number, later for a positive one, and no further than the queue's ends."""
        with self._changing:
            waiting = [other for other in self._store.queued() if not other.is_claimed()]
            if run.name not in (names := [other.name for other in waiting]):
                raise InputError(f"The run {run.name} is not waiting in the queue.")
            times, at = [other.stored_state().queued_at for other in waiting], names.index(run.name)
            waiting.insert(max(0, at + places), waiting.pop(at))
            for index, other in enumerate(waiting):
                with suppress(InputError), other.claim(wait=0.05):  # another process has just started it
                    # Windows' clock is coarse enough to give a sweep's runs the same time.
                    other.update(queued_at=times[index] + index * 1e-5)
