"""Finds the second input, and those after it, for each picture that a run with several inputs is tried on."""

from collections.abc import Collection, Mapping
from functools import lru_cache
from pathlib import Path

from studio.data.snapshot import read_snapshot
from studio.errors import InputError, StudioError
from studio.runs.folder import Run
from studio.service import results
from studio.text import plural


def references(run: Run) -> tuple[bool, ...]:
    """For each of the run's inputs, whether it is not meant to line up with the result."""
    trial = results.recipe_of(run).trial
    try:
        return _references(run.data, run.record().created) if trial.draws and trial.takes_pictures else (False,)
    except (StudioError, OSError):  # the try itself will say what is lost
        return (False,)


@lru_cache(32)
def _references(data: Path, created: float) -> tuple[bool, ...]:
    """`created` tells a run from a deleted one that had its name."""
    return tuple(input.reference for input in read_snapshot(data).training[0].inputs)


def input_count(run: Run) -> int:
    return len(references(run))


def check_numbers(run: Run, numbers: Collection[int]) -> None:
    count = input_count(run)
    for number in numbers:
        if number not in range(2, count + 1):
            raise InputError(
                f"The run {run.name} reads {plural(count, 'input')}, so it has no use for input {number}. Leave it out."
            )
