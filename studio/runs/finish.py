"""The way back from an extension to the finished run that it began with."""

from typing import Any

from studio.errors import InputError
from studio.files import remove
from studio.runs import pins
from studio.runs.folder import Run


def go_back(run: Run) -> dict[str, Any]:
    """For a claimed run. Returns the changes to its state; until they are written, this can be done again."""
    if not (finish := run.stored_state().finish):
        raise InputError(f"The run {run.name} has no unfinished extension to go back from.")
    if finish.step not in run.checkpoints():
        raise InputError(f"The checkpoint at step {finish.step}, where {run.name} had finished, is gone. Resume it.")
    with pins.unchanging(run):
        if needed := [step for step in pins.pinned_steps(run) if step > finish.step]:
            raise InputError(f"An export or a try needs step {max(needed)} of {run.name}. Wait for it, or cancel it.")
        for step in sorted(run.checkpoints(), reverse=True):
            if step > finish.step:
                run.discard_checkpoint(step)
    for step, folder in run.preview_folders().items():
        if step > finish.step:
            remove(folder)
    run.metrics.rewind(finish.step)
    record = run.record().model_dump()
    earlier = {"settings": record["settings"] | finish.settings, "fallbacks": {}, **finish.record}
    run.write_record(run.record().model_validate(record | earlier))
    return {**finish.state, "status": "finished", "step": finish.step, "steps": finish.steps, "finish": None}
