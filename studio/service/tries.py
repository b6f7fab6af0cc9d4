"""Sends tries of a run's result to the worker."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, TypeVar

from studio.engine.worker import Job, Worker
from studio.errors import InputError
from studio.files import check_is_folder
from studio.home import Workspace
from studio.progress import Progress
from studio.runs.folder import Run
from studio.service import results, trying
from studio.service.boundary import Boundary
from studio.service.run_jobs import submit_for

T = TypeVar("T")
Options = Mapping[str, Any] | None


class Tries:
    def __init__(self, workspace: Workspace, boundary: Boundary, worker: Callable[[], Worker]) -> None:
        self._workspace, self._boundary, self._worker = workspace, boundary, worker

    def _submit(
        self,
        run: Run,
        steps: Sequence[int],
        inputs: Sequence[str | Path],
        out: Path,
        use: Callable[[trying.Apply, list[str]], T],
    ) -> Job[T]:
        recipe, worker = results.recipe_of(run), self._worker()
        trial = recipe.trial
        reads_files = trial.takes_pictures or not trial.draws
        for path in (out, *(one for one in inputs if trial.takes_pictures or (reads_files and isinstance(one, Path)))):
            self._boundary.check(path)
        check_is_folder(out.parent if out.suffix.lower() == ".zip" else out)

        def work(run: Run, progress: Progress) -> T:
            from studio.engine import session

            texts = [] if trial.takes_pictures else trying.texts_in(inputs) if reads_files else [*map(str, inputs)]
            shelf = worker.shelf if trial.stays_loaded else None
            with (
                trying.pictures_in(inputs, progress) if trial.takes_pictures else nullcontext(texts) as given,
                session.applying(recipe, run, self._workspace, progress, worker.lent, shelf) as apply,
            ):
                return use(apply, given)

        return submit_for(worker, run, steps, "A try", work, guest=True, shares_shelf=trial.stays_loaded)

    def apply(
        self, run: Run, inputs: Sequence[str | Path], out: str | Path, options: Options, step: int | None
    ) -> Job[list[Path]]:
        path = Path(out).expanduser().absolute()
        parsed, at = results.recipe_of(run).apply_options.parse(options or {}), results.choose_step(run, step)
        return self._submit(
            run, [at], inputs, path, lambda apply, given: trying.apply_into(apply, given, parsed, at, path)
        )

    def grid(
        self,
        run: Run,
        out: str | Path,
        input: str | Path | None,
        options: Options,
        example: int,
        strengths: Sequence[float],
    ) -> Job[Path]:
        folder, steps = Path(out).expanduser().absolute(), [*run.checkpoints()]
        results.choose_step(run, None)
        if not results.recipe_of(run).trial.draws:
            raise InputError(f"A grid is for runs that draw pictures, and {run.name} does not. Use apply.")
        input, each = trying.grid_cells(run, input, dict(options or {}), example, strengths)
        return self._submit(
            run, steps, [input], folder, lambda apply, given: trying.draw_grid(apply, given[0], steps, each, folder)
        )
