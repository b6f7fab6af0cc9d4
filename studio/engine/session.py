"""The three things the worker does with a run: train it, export it and apply it."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from studio import card
from studio.engine import memory, provenance
from studio.engine.checkpoints import RECORD, Checkpoint, prune, read_checkpoint
from studio.engine.contract import Context, Recipe, Task
from studio.engine.devices import choose_device, describe, release_memory
from studio.engine.distributed import SINGLE_PROCESS, ProcessGroup, join_group
from studio.engine.launch import supervise
from studio.engine.loop import Loop
from studio.engine.optimiser import assign, learnt
from studio.engine.reporter import Reporter
from studio.errors import Cancelled, InputError, StudioError, explain, is_out_of_memory
from studio.files import staged, sweep_partial, using
from studio.home import Workspace, launched_processes
from studio.progress import Progress
from studio.runs import pins
from studio.runs.exports import Export, export_folder
from studio.runs.finish import go_back
from studio.runs.folder import NO_PHASE, Run
from studio.runs.previews import previewed_examples
from studio.runs.store import RunStore
from studio.settings import Settings

Guests = Callable[[Path, Task], None]
"""Serves, with the training's own task, the tries that wait for this run's folder."""


def open_context(recipe: Recipe[Any, Any], run: Run, workspace: Workspace, progress: Progress) -> Context[Any]:
    settings = recipe.settings.parse_stored(run.record().in_force)
    if card.is_card((device := choose_device(settings.device, settings.precision)).kind):
        card.cap_allocator()
    return Context(run, settings, device, progress, workspace)


def load_result(task: Task, checkpoint: Checkpoint) -> None:
    task.model().eval()
    assign(learnt(task), checkpoint.weights)
    task.loaded_step = checkpoint.step


def _export(task: Task, context: Context[Any], format: str, precision: str, checkpoint: Checkpoint) -> Export:
    step = checkpoint.step
    load_result(task, checkpoint)  # each time, because verifying an export takes the adapter off the model
    context.progress.update(f"Writing and verifying the {format} export")
    folder = export_folder(context.run, format, step, precision)
    with torch.no_grad(), staged(folder, folder=True) as stage:
        export = Export(format, step, precision, folder, *task.export(format, precision, step, stage))
        export.write_record(stage)
    return export


def _conclude(task: Task, context: Context[Any], checkpoint: Checkpoint, reporter: Reporter) -> None:
    """Adds to the chosen checkpoint's figures the final ones, and its previews if any were skipped."""
    run, step = context.run, checkpoint.step
    load_result(task, checkpoint)
    with torch.no_grad(), context.device.autocast():
        figures = task.conclude()
        skipped = step not in run.preview_folders() or len(previewed_examples(run, step)) < task.preview_count()
        if step in (scores := run.metrics.evaluations()) and skipped:
            with staged(run.preview_folder(step), folder=True, durable=False) as folder:
                figures |= task.preview(folder)
    if figures:
        reporter.record("eval", step, scores.get(step, {}) | figures)


def train_here(
    recipe: Recipe[Any, Any],
    run: Run,
    workspace: Workspace,
    reporter: Reporter,
    guests: Guests,
    group: ProcessGroup = SINGLE_PROCESS,
) -> None:
    """This process's part of the training. The leader then exports."""
    context = open_context(recipe, run, workspace, reporter.progress)
    reporter.start(context.device.label, context.settings.report_to == "tensorboard")
    context.progress.update("Starting")
    with group.leader_first():
        if group.leads and not pins.in_use(run):  # another process may be writing an export
            sweep_partial(run.folder)
        task = recipe.build(context)
    loop = Loop(task, context, recipe.criterion, reporter, group)
    if group.leads:
        provenance.record(recipe, run, workspace)
    loop.train(lambda: guests(run.folder, task))
    del loop  # with its optimiser, before the exports
    if not group.leads:
        return
    step = recipe.criterion.recommended(run.metrics.evaluations(), run.checkpoints())
    if step is None:
        raise StudioError(f"The checkpoints of {run.name} were deleted while it ran, so there is nothing to export.")
    checkpoint = read_checkpoint(run, step, trainer=False)
    _conclude(task, context, checkpoint, reporter)
    for format in recipe.formats(context.settings):
        try:
            if format.automatic:
                precision = format.precision_for(context.settings.export_precision)
                _export(task, context, format.name, precision, checkpoint)
        except StudioError as error:  # the checkpoints are sound, and another format or precision may pass
            reporter.note(f"The run finished without its {format.name} export. {error}")


def _train_until_it_fits(
    recipe: Recipe[Any, Any], run: Run, workspace: Workspace, reporter: Reporter, guests: Guests
) -> None:
    """The loop saves when memory runs out, so the next plan starts with the very step that failed."""
    while True:
        settings = recipe.settings.parse_stored(run.record().in_force)
        try:
            if settings.processes == 1:
                train_here(recipe, run, workspace, reporter, guests)
            else:
                reporter.start("", tensorboard=False)
                reporter.progress.update(f"Starting {settings.processes} processes")
                supervise(run, workspace, settings.processes, reporter.progress.should_stop)
            return
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            if not (smaller := memory.step_down(recipe, settings, choose_device(settings.device).kind)):
                raise
        release_memory()
        fallbacks = (record := run.record()).fallbacks | memory.changes_between(settings, smaller)
        run.write_record(record.model_copy(update={"fallbacks": fallbacks}))
        reporter.note(
            f"Memory ran out, so the run went on with {memory.in_words(smaller) or 'fewer examples at a time'}.",
            replacing="Memory ran out",
        )


def _back_to_its_finish(run: Run, reporter: Reporter) -> bool:
    """A finished run that could not go on is still the finished run that it was."""
    finish = run.stored_state().finish
    if not finish or max(run.checkpoints(), default=0) != finish.step:
        return False
    reporter.write()
    reporter.stop_clock()
    reporter.set(**go_back(run))
    return True


def _prune_finished(recipe: Recipe[Any, Any], run: Run) -> None:
    """What was kept as the way back from an extension."""
    best = recipe.criterion.best(run.metrics.evaluations(), run.checkpoints())
    prune(run, recipe.settings.parse_stored(run.record().in_force).keep_checkpoints, best)


def train(
    recipes: Callable[[str], Recipe[Any, Any]],
    run: Run,
    workspace: Workspace,
    should_stop: Callable[[], bool],
    guests: Guests,
) -> None:
    """Takes a claimed run to finished, stopped or failed. The outcome is raised only if it cannot be written."""
    reporter = Reporter(run, lambda: should_stop() or run.stop_requested())
    status, message, details = "finished", "", ""
    try:
        with RunStore(workspace).training_turn(run, reporter.progress), using(workspace.cache, "models"):
            recipe = recipes(run.record().recipe)
            provenance.check(recipe, run, workspace, reporter.progress)
            if launched_processes() > 1:  # by the user's own `accelerate launch`, with this process as the leader
                reporter.progress.should_stop = should_stop
                with join_group() as group:
                    group.tell(str(run.folder))
                    train_here(recipe, run, workspace, reporter, guests, group)
            else:
                _train_until_it_fits(recipe, run, workspace, reporter, guests)
    except Cancelled:
        status = "stopped"
    except provenance.LostModelError as error:  # what it has learnt is as good as it was
        status, message = "stopped" if run.checkpoints() else "failed", str(error)
    except Exception as error:
        # Only text leaves this block: the exception's frames hold the model.
        status, message, details = "failed", explain(error), traceback.format_exc()
    with suppress(OSError, InputError):  # on a full disk the outcome matters more than its log line
        reporter.close()
        if message and _back_to_its_finish(run, reporter):
            status, message = "finished", f"The run could not go on, and is as it was. {message}"
        run.write_log(f"{details}{status.capitalize()}. {message}")
    run.clear_stop()
    extended = status == "finished" and not message and run.stored_state().finish
    if extended:
        reporter.set(finish=None)
    reporter.write(status=status, error=message, **NO_PHASE)
    if extended:
        with suppress(OSError):
            _prune_finished(recipe, run)


def export(
    recipe: Recipe[Any, Any], run: Run, workspace: Workspace, format: str, precision: str, step: int, progress: Progress
) -> Export:
    provenance.check(recipe, run, workspace, progress, training=False)
    context = open_context(recipe, run, workspace, progress)
    chosen = next(known for known in recipe.formats(context.settings) if known.name == format)
    if chosen.merges and (whole := context.settings.unquantised()) != context.settings:
        if problem := memory.merging_problem(recipe, context.settings, describe(context.device.kind)):
            raise InputError(problem)
        # The LoRA is merged into the base as published, and that did not fit the card.
        device = context.device if whole.whole_base_fits else choose_device("cpu", recipe.merging_precision(whole))
        context = replace(context, settings=whole, device=device)
    with using(workspace.cache, "models"):
        (task := recipe.build(context)).prepare_export()
        checkpoint = read_checkpoint(run, step, trainer=False)
        return _export(task, context, format, chosen.precision_for(precision), checkpoint)


@dataclass
class _Loaded:
    task: Task
    context: Context[Any]
    checkpoint: object = None

    def load(self, step: int) -> None:
        run, version = self.context.run, None
        with suppress(OSError):  # a step that is trained again has other weights
            version = step, (run.checkpoint_folder(step) / RECORD).read_bytes()
        if not version or version != self.checkpoint:
            self.checkpoint = None
            load_result(self.task, read_checkpoint(run, step, trainer=False))
            self.checkpoint = version


@contextmanager
def applying(
    recipe: Recipe[Any, Any],
    run: Run,
    workspace: Workspace,
    progress: Progress,
    lent: Task | None,
    shelf: dict[object, Any] | None = None,
) -> Iterator[Callable[[Sequence[str], Settings, int, Path], list[Path]]]:
    """Loads the model once for any number of uses. A task lent by a training gets its weights back."""

    def key() -> object:
        return run.folder, run.record().model_dump_json()

    shelf = {} if shelf is None or lent else shelf
    if not (loaded := shelf.get(key())):  # a model on the shelf was checked when it was loaded
        provenance.check(recipe, run, workspace, progress, training=False)
        if shelf:
            shelf.clear()
            release_memory()
        context = open_context(recipe, run, workspace, progress)
        loaded = shelf[key()] = _Loaded(lent or recipe.build(context), context)
    task, context = loaded.task, loaded.context
    live = {name: weight.detach().clone() for name, weight in learnt(task).items()} if lent else {}

    def apply(inputs: Sequence[str], options: Settings, step: int, folder: Path) -> list[Path]:
        progress.check()
        loaded.load(step)
        with using(workspace.cache, "models"), torch.no_grad(), context.device.autocast():
            return list(task.apply(inputs, options, folder))

    try:
        with task.progress.following(progress) if hasattr(task, "progress") else nullcontext():
            yield apply
    finally:
        if lent:
            assign(learnt(task), live)
            task.loaded_step = None
