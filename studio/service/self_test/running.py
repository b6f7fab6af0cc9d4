"""Takes a case through what a user does with a run: train, stop, resume, Use and export."""

import functools
import gc
import itertools
import logging
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from pathlib import Path
from tempfile import TemporaryDirectory

from studio.engine import session, worker
from studio.errors import StudioError
from studio.progress import Progress
from studio.recipes.registry import get_recipe
from studio.runs.folder import Run
from studio.service import starting
from studio.service.planning import permitted_preset, planned
from studio.service.self_test.cases import COMMON, Case, Outcome
from studio.service.self_test.datasets import write_dataset
from studio.service.self_test.other_models import saved_models
from studio.service.self_test.picture_models import BUILDERS, Bases, in_miniature
from studio.service.studio import Studio

_STEPS_TO_SETTLE = 16
"""fp16's loss scale starts at 2**16, and each step that overflows is skipped and halves it."""


@contextmanager
def _logged_failures() -> Iterator[list[logging.LogRecord]]:
    """A job keeps only the text of its failure, and logs the traceback."""
    worker.log.addHandler(handler := BufferingHandler(1000))
    try:
        yield handler.buffer
    finally:
        worker.log.removeHandler(handler)


def _expect(run: Run, status: str, step: int) -> None:
    if ((state := run.state()).status, state.step) != (status, step):
        raise StudioError(state.error or f"The run is {state.status} at step {state.step}, not {status} at {step}.")


class Bench:
    """Gives each case a workspace, and keeps the models and datasets that they share. It needs a process of its own."""

    def __init__(self, folder: Path, progress: Progress) -> None:
        self._folder, self._progress = folder, progress
        self._bases, self._others = Bases(folder / "models"), saved_models(folder / "models")
        self._picture = functools.cache(lambda recipe: write_dataset(recipe, folder / "data" / recipe))

    def _model(self, name: str) -> str:
        if name == "controlnet":
            return str(self._bases.controlnet("sdxl"))
        return str(self._bases.folder(name)) if name in BUILDERS else self._others(name)

    def _train_one_step(self, studio: Studio, run: Run) -> None:
        """On this thread, because a Stop from another would come at any step."""
        step = itertools.count()

        def between_steps(*_: object) -> None:
            if next(step) == 1:
                run.request_stop()

        with run.claim():
            session.train(get_recipe, run, studio.workspace, self._progress.should_stop, between_steps)
        self._progress.check()

    def _stages(self, studio: Studio, case: Case) -> Iterator[str]:
        """Yields the name of each before it is begun."""
        yield "building the model"
        settings = COMMON | case.settings | {key: self._model(name) for key, name in case.models.items()}
        recipe = get_recipe(permitted_preset(case.preset, studio.workspace, studio.boundary).recipe)
        picture = self._picture(recipe.name)
        gc.collect()
        gc.freeze()  # the studio collects after each job, and would spend most of a tiny one on the libraries' objects
        yield "planning"
        quiet = Progress(should_stop=self._progress.should_stop)
        with planned(
            case.preset, picture.parent, settings, studio.datasets, studio.store, quiet, read_only=False
        ) as plan:
            run = starting.create_run(plan, case.name, studio.store, quiet)
        yield "training"
        self._train_one_step(studio, run)
        _expect(run, "stopped", 1)
        yield "resuming"
        summary = studio.wait(studio.resume(run), lambda _: self._progress.check())
        if run.state().skipped == (steps := run.state().steps) and run.state().device.endswith("fp16"):
            steps = _STEPS_TO_SETTLE
            summary = studio.wait(studio.resume(run, {"steps": steps}), lambda _: self._progress.check())
        _expect(run, "finished", steps)
        if not any(run.preview_folder(steps).iterdir()):
            raise StudioError("The last preview is empty.")
        if "Rows are padded" in run.log.read_text("utf-8"):  # which would hide a fault in packing
            raise StudioError("Packing failed, and the run went on with padded rows.")
        yield "Use"
        given = picture if recipe.takes_pictures else case.text
        if not studio.apply(run, [given], studio.workspace.root / "made", case.options, step=steps).result():
            raise StudioError("Nothing was made.")
        for format in recipe.formats(recipe.settings.parse(run.record().settings)):
            # An automatic one that was withheld is asked for again, to learn why.
            if format.name not in summary["exports"]:
                yield f"the {format.name} export"
                studio.export(run, format.name).result()
                if format.automatic:
                    raise StudioError("The run ended without it.")

    def run(self, case: Case, on_stage: Callable[[Outcome], None] = lambda outcome: None) -> Outcome:
        """A failure is returned, not raised."""
        outcome, began = Outcome(case.name), time.monotonic()
        with (
            TemporaryDirectory(dir=self._folder, ignore_cleanup_errors=True) as home,
            in_miniature(case.models.get("base")),
            Studio(home) as studio,
            _logged_failures() as logged,
        ):
            try:
                for outcome.stage in self._stages(studio, case):
                    on_stage(outcome)
                    self._progress.check()
            except Exception as error:
                outcome.error = str(error) or type(error).__name__
                logs = [run.log.read_text("utf-8") for run in studio.store.all() if run.log.is_file()]
                unforeseen = "" if isinstance(error, StudioError) else traceback.format_exc()
                outcome.details = "\n".join([*logs, *map(logging.Formatter().format, logged), unforeseen]).strip()
            outcome.device = "".join(run.state().device for run in studio.store.all())
        outcome.seconds, outcome.ended = time.monotonic() - began, True
        return outcome
