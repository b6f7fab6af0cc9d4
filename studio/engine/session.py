"""The three things the worker does with a run: train it, export it and apply it."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch

from studio.engine.checkpoints import read_checkpoint
from studio.engine.contract import Context, Recipe, Task
from studio.engine.devices import choose_device
from studio.engine.loop import Loop
from studio.engine.optimiser import assign, trainable
from studio.engine.reporter import Reporter
from studio.errors import Cancelled, StudioError, explain
from studio.files import staged, sweep_partial
from studio.home import Workspace
from studio.progress import Progress
from studio.runs.exports import Export, export_folder
from studio.runs.folder import Run
from studio.runs.store import RunStore
from studio.settings import Settings

Guests = Callable[[Path, Task], None]
"""Serves, with the training's own task, the tries that wait for this run's folder."""


def _context(recipe: Recipe[Any, Any], run: Run, workspace: Workspace, progress: Progress) -> Context[Any]:
    settings = recipe.settings.parse(run.record().settings)
    return Context(run, settings, choose_device(settings.device, settings.precision), progress, workspace)


def _load_result(task: Task, run: Run, step: int) -> None:
    weights = read_checkpoint(run, step, trainer=False).weights
    task.model().eval()
    assign(trainable(task), weights)


def _export(task: Task, context: Context[Any], format: str, precision: str, step: int) -> Export:
    _load_result(task, context.run, step)
    context.progress.update(f"Writing and verifying the {format} export")
    folder = export_folder(context.run, format, step, precision)
    with torch.no_grad(), staged(folder, folder=True) as stage:
        export = Export(format, step, precision, folder, *task.export(format, precision, step, stage))
        export.write_record(stage)
    return export


def _train_and_export(
    recipe: Recipe[Any, Any], run: Run, workspace: Workspace, reporter: Reporter, guests: Guests
) -> None:
    context = _context(recipe, run, workspace, reporter.progress)
    reporter.start(context.device.label, context.settings.report_to == "tensorboard")
    context.progress.update("Starting")
    sweep_partial(run.folder)
    task = recipe.build(context)
    Loop(task, context, recipe.criterion, reporter).train(lambda: guests(run.folder, task))
    step = recipe.criterion.recommended(run.metrics.evaluations(), run.checkpoints())
    if step is None:
        raise StudioError(f"The checkpoints of {run.name} were deleted while it ran, so there is nothing to export.")
    for format in recipe.formats(context.settings):
        if format.automatic:
            _export(task, context, format.name, context.settings.export_precision, step)


def train(
    recipes: Callable[[str], Recipe[Any, Any]],
    run: Run,
    workspace: Workspace,
    should_stop: Callable[[], bool],
    guests: Guests,
) -> None:
    """Takes a claimed run to finished, stopped or failed. The outcome is in its folder, not raised."""
    reporter = Reporter(run, lambda: should_stop() or run.stop_requested())
    status, message, details = "finished", "", ""
    try:
        with RunStore(workspace).training_turn(run, reporter.progress):
            _train_and_export(recipes(run.record().recipe), run, workspace, reporter, guests)
    except Cancelled:
        status = "stopped"
    except Exception as error:
        # Only text leaves this block: the exception's frames hold the model.
        status, message, details = "failed", explain(error), traceback.format_exc()
    with suppress(OSError):  # on a full disk the outcome matters more than its log line
        reporter.close()
        run.write_log(f"{details}{status.capitalize()}. {message}")
    reporter.write(status=status, error=message, phase="", seconds_left=None)
    run.clear_stop()


def export(
    recipe: Recipe[Any, Any], run: Run, workspace: Workspace, format: str, precision: str, step: int, progress: Progress
) -> Export:
    context = _context(recipe, run, workspace, progress)
    return _export(recipe.build(context), context, format, precision, step)


@contextmanager
def applying(
    recipe: Recipe[Any, Any], run: Run, workspace: Workspace, progress: Progress, lent: Task | None
) -> Iterator[Callable[[Sequence[str], Settings, int, Path], list[Path]]]:
    """Loads the model once for any number of uses. A task lent by a training gets its weights back."""
    context = _context(recipe, run, workspace, progress)
    task = lent or recipe.build(context)
    live = {name: weight.detach().clone() for name, weight in trainable(task).items()} if lent else {}

    def apply(inputs: Sequence[str], options: Settings, step: int, folder: Path) -> list[Path]:
        progress.check()
        _load_result(task, run, step)
        with torch.no_grad(), context.device.autocast():
            return task.apply(inputs, options, folder)

    try:
        yield apply
    finally:
        if lent:
            assign(trainable(task), live)
