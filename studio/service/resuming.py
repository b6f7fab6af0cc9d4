"""Readies a run to go on, or takes it back to where it had finished."""

from collections.abc import Mapping
from typing import Any

from studio.engine import provenance
from studio.engine.schedule import Order
from studio.errors import InputError
from studio.home import Workspace
from studio.runs.finish import go_back
from studio.runs.folder import NO_PHASE, Run, RunRecord
from studio.service import results, starting
from studio.service.queue import Queue
from studio.settings import RunSettings


def _earlier_windows(record: RunRecord, settings: RunSettings, reached: int) -> list[tuple[int, int]]:
    """The record's, for a run that goes on from the step `reached` with these settings."""
    found, start = [], 0
    for until, window in [*record.earlier_windows, (reached, settings.parse_stored(record.in_force).window)]:
        if (until := min(until, reached)) > start:
            found.append((start := until, window))
    while found and found[-1][1] == settings.window:
        found.pop()
    return found


def queue_again(run: Run, overrides: Mapping[str, Any], workspace: Workspace) -> None:
    with run.claim():
        provenance.check(results.recipe_of(run), run, workspace)
        record, state = run.record(), run.stored_state()
        if state.status == "finished" and state.step < state.steps:  # it ended early, and would again at once
            overrides = {"patience": None, **overrides}
        settings, changed = starting.changed_settings(record, overrides)
        if fixed := [key for key in changed if not settings.info(key).resumable]:
            raise InputError(*(f"The setting '{key}' cannot change within a run. Clone it instead." for key in fixed))
        reached = max(run.checkpoints(), default=0)
        windows = _earlier_windows(record, settings, reached)
        if (steps := Order([0] * record.examples, settings, earlier=windows).steps) < reached:
            raise InputError(f"The run {run.name} is already at step {reached}, so 'steps' cannot be {steps}.")
        run.clear_stop()
        run.write_record(starting.resumed(record, settings, overrides).model_copy(update={"earlier_windows": windows}))
        Queue.mark(run, steps=steps, finish=starting.finish_of(record, state, settings))


def back_to_finish(run: Run) -> None:
    with run.claim():
        run.update(**go_back(run), error="", **NO_PHASE)
        run.clear_stop()
        run.write_log(f"Went back to the finish at step {run.stored_state().step}")
