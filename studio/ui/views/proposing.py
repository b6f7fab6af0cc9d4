"""How far Propose has come, as one figure for the strip and the Data tab."""

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from studio.engine.worker import Job

# Each step's words, and the percentages at which it begins and ends.
_STEPS = (("Studying the photos", 0, 30), ("Learning from your labels", 30, 80), ("Proposing boxes", 80, 100))
_STEP_OF_PHASE = {"Caching features": 0, "Training": 1, "Proposing boxes": 2}

_reached: WeakKeyDictionary[Job[Any], tuple[int, int]] = WeakKeyDictionary()


class Standing(NamedTuple):
    words: str
    percent: int


def standing(job: Job[Any] | None) -> Standing | None:
    """It never goes back, though the job's short phases come between the long ones and some come twice."""
    if not job:
        return None
    if not job.started:
        return Standing(job.phase, 0)
    reached = _reached.get(job, (0, 0))
    if (step := _STEP_OF_PHASE.get(job.phase)) is not None:
        _, first, last = _STEPS[step]
        share = min(1, job.done / max(1, job.total))
        reached = _reached[job] = max(reached, (step, round(first + (last - first) * share)))
    step, percent = reached
    return Standing(f"Step {step + 1} of {len(_STEPS)}: {_STEPS[step][0]}", percent)
