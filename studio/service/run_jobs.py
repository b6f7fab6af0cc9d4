"""Jobs on the worker that use a run's checkpoints: exports and tries."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from studio.engine.worker import Job, Worker
from studio.progress import Progress
from studio.runs.folder import Run

T = TypeVar("T")


def submit_for(
    worker: Worker,
    run: Run,
    steps: Sequence[int],
    title: str,
    work: Callable[[Run, Progress], T],
    *,
    guest: bool = False,
    shares_shelf: bool = False,
) -> Job[T]:
    """`work` is handed the run as it is called by then, with its checkpoints at `steps`."""
    job = Job(lambda progress: work(run, progress), "Waiting for the device")
    job.shares_shelf = shares_shelf
    return worker.submit(job, guest_of=run.folder if guest else None)
