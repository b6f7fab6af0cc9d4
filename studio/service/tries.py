"""Sends tries of a run's result to the worker."""

import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from studio.engine.worker import Job, Worker
from studio.errors import InputError
from studio.files import check_is_folder, remove, scratch_folder
from studio.home import Workspace
from studio.progress import Progress
from studio.runs import history
from studio.runs.folder import Run
from studio.runs.history import Entry
from studio.runs.sketch import Sketch
from studio.service import results, trying
from studio.service.batch import Batch, Upload, batch_of_paths, batch_of_uploads
from studio.service.boundary import Boundary
from studio.service.more_inputs import main_number, with_more_inputs
from studio.service.recording import Recording, given_options, hold
from studio.service.run_jobs import submit_for
from studio.settings import Settings

T = TypeVar("T")
Options = Mapping[str, Any] | None
MoreInputs = Mapping[int, str | Path] | None


class Tries:
    def __init__(self, workspace: Workspace, boundary: Boundary, worker: Callable[[], Worker]) -> None:
        self._workspace, self._boundary, self._worker = workspace, boundary, worker

    def _options(self, run: Run, options: Options) -> Settings:
        parsed = results.recipe_of(run).apply_options.parse(options or {})
        for path in parsed.paths().values():
            self._boundary.check(path)
        return parsed

    def _applying(self, run: Run, progress: Progress) -> AbstractContextManager[trying.Apply]:
        from studio.engine import session

        recipe, worker = results.recipe_of(run), self._worker()
        shelf = worker.shelf if recipe.trial.stays_loaded else None
        return session.applying(recipe, run, self._workspace, progress, worker.lent, shelf)

    def _submit(self, run: Run, steps: Sequence[int], work: Callable[[Run, Progress], T]) -> Job[T]:
        stays_loaded = results.recipe_of(run).trial.stays_loaded
        title = f"A try of step {steps[0]:,}" if len(steps) == 1 else "A grid of checkpoints"
        return submit_for(self._worker(), run, steps, title, work, guest=True, shares_shelf=stays_loaded)

    def _write_into(
        self,
        run: Run,
        steps: Sequence[int],
        inputs: Sequence[str | Path],
        out: Path,
        use: Callable[[trying.Apply, Sequence[str], dict[str, str]], T],
        more_inputs: MoreInputs,
    ) -> Job[T]:
        """`use` is handed the usable inputs, and the reasons for the others."""
        trial, more = results.recipe_of(run).trial, dict(more_inputs or {})
        main_number(run, more)
        reads_files = trial.takes_pictures or not trial.draws
        files = (one for one in inputs if trial.takes_pictures or (reads_files and isinstance(one, Path)))
        for path in (out, *files, *more.values()):
            self._boundary.check(path)
        check_is_folder(out.parent if out.suffix.lower() == ".zip" else out)

        def work(run: Run, progress: Progress) -> T:
            texts = [] if trial.takes_pictures else trying.texts_in(inputs) if reads_files else [*map(str, inputs)]
            with ExitStack() as stack:
                batch = stack.enter_context(batch_of_paths(inputs, progress)) if trial.takes_pictures else Batch()
                given = {n: stack.enter_context(batch_of_paths([path], progress)) for n, path in more.items()}
                batch = with_more_inputs(run, batch, given)
                return use(stack.enter_context(self._applying(run, progress)), batch.pictures or texts, batch.left_out)

        return self._submit(run, steps, work)

    def apply(
        self,
        run: Run,
        inputs: Sequence[str | Path],
        out: str | Path,
        options: Options,
        step: int | None,
        more_inputs: MoreInputs = None,
    ) -> Job[list[Path]]:
        path = Path(out).expanduser().absolute()
        parsed, at = self._options(run, options), results.choose_step(run, step)

        def use(apply: trying.Apply, given: Sequence[str], left_out: dict[str, str]) -> list[Path]:
            return trying.Outputs(trying.apply_into(apply, given, parsed, at, path), left_out)

        return self._write_into(run, [at], inputs, path, use, more_inputs)

    def grid(
        self,
        run: Run,
        out: str | Path,
        input: str | Path | None,
        options: Options,
        example: int,
        strengths: Sequence[float],
        more_inputs: MoreInputs = None,
    ) -> Job[Path]:
        folder, steps = Path(out).expanduser().absolute(), _grid_steps(run)
        if input is None and (own := trying.previewed_more_inputs(run, example)):
            more_inputs = {**own, **(more_inputs or {})}
        input, each = trying.grid_cells(run, input, dict(options or {}), example, strengths)
        self._options(run, options)

        def use(apply: trying.Apply, given: Sequence[str], _: dict[str, str]) -> Path:
            return trying.draw_grid(apply, given[0], steps, each, folder)

        return self._write_into(run, steps, [input], folder, use, more_inputs)

    def record(
        self,
        run: Run,
        inputs: str | Sequence[Upload],
        options: Options = None,
        step: int | None = None,
        *,
        follows: str = "",
        replaces: str = "",
        live: bool = False,
        grid: bool = False,
        sketch: Sketch | None = None,
        more_inputs: Mapping[int, Upload] | None = None,
    ) -> Job[Entry]:
        """Tries a text or uploads, and keeps the outcome in the run's history. A grid needs no input.

        `more_inputs` has, by its number, a picture for each other input that the uploads do not bring with them.
        The caller may delete the uploads, and the files that options name, as soon as this returns, but not a sketch's.
        """
        steps = _grid_steps(run) if grid else [results.choose_step(run, step)]
        parsed = self._options(run, options)
        text, uploads = (trying.texts_in([inputs])[0], []) if isinstance(inputs, str) else ("", [*inputs])
        main_number(run, more := dict(more_inputs or {}))
        if grid and not inputs:
            more = {n: (path.name, path) for n, path in trying.previewed_more_inputs(run, 0).items()} | more
            picture, caption = trying.held_out_example(run, 0)
            uploads = [("input.png", picture)] if picture else []
            parsed = self._options(run, {**(options or {}), "prompt": getattr(parsed, "prompt", "") or caption})
        self._check_uploads(run, [*uploads, *more.values()] if uploads else [])
        if follows:
            history.read_entry(run, follows)
        recording = Recording(None if grid else steps[0], given_options(parsed), text, follows, live, sketch)
        scratch = Path(tempfile.mkdtemp(dir=scratch_folder()))

        def work(run: Run, progress: Progress) -> Entry:
            batch = batch_of_uploads(held[: len(uploads)], scratch, progress) if held else Batch()
            waiting = {
                number: batch_of_uploads([one], scratch / f"input {number}", progress)
                for number, one in zip(more, held[len(uploads) :], strict=True)
            }
            batch = with_more_inputs(run, batch, waiting, waiting=True)
            given: Sequence[str] = batch.pictures or [text]
            with self._applying(run, progress) as apply:
                if grid:
                    entry = recording.write(run, batch, partial(_grid_of, run, apply, given, own, steps))
                else:
                    entry = recording.write(run, batch, partial(apply, given, own, steps[0]))
            with suppress(InputError):  # it may be gone already
                if replaces != follows and history.read_entry(run, replaces).live:
                    history.delete_one(run, replaces)
            return entry

        try:
            held, paths = hold([*uploads, *more.values()], parsed, scratch)
            own = parsed.model_copy(update=paths)
            job = self._submit(run, steps, work)
        except BaseException:
            remove(scratch)
            raise
        # Not in `work`, which never runs if the job is cancelled while it waits.
        threading.Thread(target=_remove_after, args=(job.finished, scratch), daemon=True).start()
        return job

    def _check_uploads(self, run: Run, uploads: Sequence[Upload]) -> None:
        if results.recipe_of(run).trial.takes_pictures != bool(uploads):
            wanted = "a text, and no files. Type one" if uploads else "a picture. Add one"
            raise InputError(f"The run {run.name} is tried on {wanted} and try again.")
        for _, path in uploads:
            self._boundary.check(path)


def _remove_after(finished: threading.Event, folder: Path) -> None:
    finished.wait()
    remove(folder)


def _grid_steps(run: Run) -> list[int]:
    results.choose_step(run, None)
    if not results.recipe_of(run).trial.draws:
        raise InputError(f"A grid is for runs that draw pictures, and {run.name} does not. Use apply.")
    return [*run.checkpoints()]


def _grid_of(
    run: Run, apply: trying.Apply, inputs: Sequence[str], options: Settings, steps: Sequence[int], out: Path
) -> list[Path]:
    if len(inputs) > 1:
        raise InputError(f"A grid shows one input, and there are {len(inputs):,}. Choose one of them.")
    _, each = trying.grid_cells(run, inputs[0], options.model_dump(exclude_unset=True), 0, trying.STRENGTHS)
    return [trying.draw_grid(apply, inputs[0], steps, each, out)]
