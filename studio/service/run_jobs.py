"""Jobs on the worker that use a run's checkpoints: exports and tries."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from studio.engine.worker import Job, Worker
from studio.progress import Progress
from studio.runs.folder import Run
from studio.runs.pins import Pin
from studio.runs.store import RunStore
from studio.service.results import choose_step

T = TypeVar("T")
_SECONDS_TO_STOP = 10


def _deleted(name: str) -> str:
    return f"Cancelled, because the run {name} was deleted."


class _RunJob(Job[T]):
    def __init__(self, pin: Pin, title: str, work: Callable[[Run, Progress], T]) -> None:
        def on_the_run(progress: Progress) -> T:
            if not (run := pin.take_up()):  # by another process
                self.cancel(_deleted(pin.name))
            progress.check()
            assert run
            return work(run, progress)

        super().__init__(on_the_run, "Waiting for the device", title)
        self._pin = pin

    @property
    def run(self) -> str:
        if not self.finished.is_set():
            self._pin.find()
        return self._pin.name

    def is_guest_of(self, name: str) -> bool:
        return (run := self._pin.find()) is not None and run.name == name

    def _end(self) -> None:
        self._pin.drop()
        super()._end()


def submit_for(
    worker: Worker,
    run: Run,
    steps: Sequence[int],
    title: str,
    work: Callable[[Run, Progress], T],
    *,
    guest: bool = False,
    shares_shelf: bool = False,
    has_room: Callable[[], bool] = lambda: True,
) -> Job[T]:
    """`work` is handed the run as it is called by then, with its checkpoints at `steps`.

    A guest is served between two steps of the run's own training, once `has_room` allows it.
    """
    pin = Pin(run, steps)
    try:
        for step in set(steps) - run.checkpoints().keys():  # pruned a moment ago
            choose_step(run, step)
    except BaseException:
        pin.drop()
        raise
    job = _RunJob(pin, title, work)
    job.shares_shelf, job.has_room = shares_shelf, has_room
    return worker.submit(job, guest_of=run.folder if guest else None)


def delete_with_jobs(store: RunStore, run: Run, jobs: Sequence[Job[object]]) -> None:
    """If the run cannot be deleted because it is training, its jobs stay."""
    with run.claim(wait=0.05):
        own = [job for job in jobs if job.run == run.name]
        for job in reversed(own):  # those that wait come first, or the worker would go on to them
            job.cancel(_deleted(run.name))
        for job in own:
            job.finished.wait(_SECONDS_TO_STOP)
    store.delete(run)
