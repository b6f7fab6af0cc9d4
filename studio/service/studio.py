"""The service: plan, start, stop, resume, export and apply."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from studio.data.pictures.decode import decode, is_picture
from studio.data.pictures.snapshot import release_originals
from studio.data.source import scan_folder
from studio.engine.worker import Job, Worker
from studio.errors import InputError
from studio.files import remove
from studio.home import Workspace
from studio.presets import Preset, find_preset, preset_files, read_preset, save_preset
from studio.progress import Progress
from studio.recipes.registry import get_recipe
from studio.runs.exports import Export
from studio.runs.folder import Run, RunRecord, RunState
from studio.runs.store import RunStore
from studio.service import results
from studio.service.datasets import Data, Datasets
from studio.service.doctor import examine
from studio.service.planning import Plan, planned
from studio.settings import RunSettings, nearest

if TYPE_CHECKING:
    from studio.engine.devices import DeviceInfo

Overrides = Mapping[str, Any] | None

# The rest decide the data, the noise or the shape of what a checkpoint holds.
_CHANGEABLE = RunSettings.model_fields.keys() - {"seed", "ema"}


class Studio:
    """Use it in a `with` block: leaving that stops any training at a checkpoint."""

    def __init__(self, home: str | Path | None = None) -> None:
        self.workspace = Workspace.locate(home)
        self.store = RunStore(self.workspace)
        self.datasets = Datasets(self.workspace)
        self._device_kind: Job[str] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if "worker" in self.__dict__:
            self.__dict__.pop("worker").close()

    @cached_property
    def worker(self) -> Worker:
        return Worker()

    def device(self) -> "DeviceInfo | None":
        """None until torch has loaded, which the first call sets off."""

        def look(_: Progress) -> str:
            from studio.engine.devices import choose_device

            return choose_device().kind

        self._device_kind = self._device_kind or self.worker.submit(Job(look))
        if not self._device_kind.finished.is_set():
            return None
        from studio.engine.devices import describe

        return describe(self._device_kind.result())

    def doctor(self) -> dict[str, Any]:
        return self.worker.submit(Job(lambda _: examine(self.workspace))).result()

    def presets(self) -> list[Preset]:
        found = []
        for path in preset_files(self.workspace).values():
            with suppress(InputError):  # it is reported when it is asked for by name
                found.append(read_preset(path))
        return found

    def save_preset(self, title: str, preset: str, overrides: Overrides = None) -> Preset:
        found = find_preset(self.workspace, preset)
        model = get_recipe(found.recipe).settings
        values = model.parse(model.merge(found.values, overrides or {})).model_dump(mode="json", exclude_unset=True)
        return save_preset(self.workspace, title, found.recipe, values)

    def plan(
        self, preset: str | Path, data: Data = None, overrides: Overrides = None, progress: Progress | None = None
    ) -> Plan:
        """Writes, downloads and trains nothing."""
        with planned(
            preset, data, overrides or {}, self.datasets, self.store, progress or Progress(), read_only=True
        ) as plan:
            return plan

    def start(
        self, preset: str | Path, data: Data = None, overrides: Overrides = None, progress: Progress | None = None
    ) -> Run:
        """Returns once the run is queued, with its own copy of the data."""
        progress = progress or Progress()
        with planned(preset, data, overrides or {}, self.datasets, self.store, progress, read_only=False) as plan:
            if plan.errors or not plan.recipe:
                raise InputError(*plan.errors)
            with self.store.create(plan.dataset) as run:
                settings = plan.recipe.freeze(plan.report, plan.settings, run, self.workspace, progress).model_dump(
                    mode="json"
                )
                for finding in plan.report.findings if plan.report else []:
                    run.write_log(f"{finding.severity}: {finding.message}")
                unused = (
                    sum(f.severity == "error" or f.kind == "orphan" for f in plan.report.findings) if plan.report else 0
                )
                notes = [*plan.warnings, *["Some files were left out of training; the log names them."] * bool(unused)]
                run.update(status="queued", steps=plan.steps, queued_at=time.time(), notes=notes)
                record = RunRecord(
                    recipe=plan.recipe.name,
                    preset=plan.preset,
                    dataset=plan.dataset,
                    created=time.time(),
                    examples=plan.examples,
                    settings=settings,
                )
                run.write_record(record)
        self._enqueue(run)
        return run

    def _enqueue(self, run: Run) -> None:
        def train(progress: Progress) -> None:
            from studio.engine import session

            # A studio that is closing leaves the run queued. One that another process holds is theirs.
            with suppress(InputError), run.claim():
                if run.stored_state().status == "queued" and not progress.should_stop():
                    session.train(get_recipe, run, self.workspace, progress.should_stop)

        self.worker.submit(Job(train), background=True)

    def continue_queue(self) -> None:
        """Takes up the runs that an earlier launch left waiting."""
        for run in self.store.queued():
            self._enqueue(run)

    def run(self, run: str | Run) -> Run:
        return run if isinstance(run, Run) else self.store.get(run)

    def runs(self) -> list[dict[str, Any]]:
        return [results.brief(run) for run in self.store.all()]

    def summary(self, run: str | Run) -> dict[str, Any]:
        return results.summary(self.run(run))

    def wait(self, run: str | Run, watch: Callable[[RunState], None] = lambda state: None) -> dict[str, Any]:
        run = self.run(run)
        while (state := run.state()).active or run.is_claimed():
            watch(state)
            time.sleep(0.1)
        return self.summary(run)

    def train(self, preset: str | Path, data: Data = None, overrides: Overrides = None) -> dict[str, Any]:
        return self.wait(self.start(preset, data, overrides))

    def stop(self, run: str | Run) -> None:
        run = self.run(run)
        try:
            with run.claim(wait=0.05):
                if run.stored_state().status == "queued":
                    run.update(status="stopped", phase="")
        except InputError:
            run.request_stop()

    def resume(self, run: str | Run, overrides: Overrides = None) -> Run:
        """Continues a run, or extends it when given more `steps` or `epochs`."""
        run, overrides = self.run(run), overrides or {}
        with run.claim():
            record = run.record()
            model = get_recipe(record.recipe).settings
            settings, before = model.parse(model.merge(record.settings, overrides)), model.parse(record.settings)
            if fixed := [
                key for key in overrides if key not in _CHANGEABLE and getattr(settings, key) != getattr(before, key)
            ]:
                raise InputError(
                    *(f"The setting '{key}' cannot change within a run. Start a new one." for key in fixed)
                )
            steps, reached = settings.total_steps(record.examples), max(run.checkpoints(), default=0)
            if steps < reached:
                raise InputError(f"The run {run.name} is already at step {reached}, so 'steps' cannot be {steps}.")
            run.clear_stop()
            run.write_record(record.model_copy(update={"settings": settings.model_dump(mode="json")}))
            run.update(status="queued", steps=steps, error="", phase="", queued_at=time.time())
        self._enqueue(run)
        return run

    def delete(self, run: str | Run) -> None:
        run = self.run(run)
        with run.claim(wait=0.05):
            (run.folder / "run.json").unlink()
        remove(run.folder)
        release_originals(self.workspace.originals)

    def export(
        self, run: str | Run, format: str | None = None, *, step: int | None = None, precision: str | None = None
    ) -> Job[Export]:
        """Writes and verifies an export inside the run's folder; by default, of the recommended checkpoint."""
        run = self.run(run)
        recipe = get_recipe(run.record().recipe)
        settings = recipe.settings.parse(run.record().settings | ({"export_precision": precision} if precision else {}))
        known = [known.name for known in recipe.formats(settings)]
        if (chosen := format or known[0]) not in known:
            raise InputError(f"There is no format '{chosen}'.{nearest(chosen, known)} Formats: {', '.join(known)}.")
        at = results.choose_step(run, step)

        def work(progress: Progress) -> Export:
            from studio.engine import session

            return session.export(recipe, run, self.workspace, chosen, settings.export_precision, at, progress)

        return self.worker.submit(Job(work, "Waiting for the device"))

    def apply(
        self,
        run: str | Run,
        inputs: Sequence[str | Path],
        out: str | Path,
        options: Overrides = None,
        *,
        step: int | None = None,
    ) -> Job[list[Path]]:
        """Inputs are pictures or folders of them or, for a recipe without an input picture, prompts."""
        run, folder = self.run(run), Path(out).expanduser().absolute()
        recipe, at = get_recipe(run.record().recipe), results.choose_step(run, step)
        parsed = recipe.apply_options.parse(options or {})
        given = (
            [str(path) for name in inputs for path in _pictures(Path(name))]
            if recipe.takes_pictures
            else list(map(str, inputs))
        )
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is a file. Name a folder for the results.")

        def work(progress: Progress) -> list[Path]:
            from studio.engine import session

            return session.apply(recipe, run, self.workspace, given, parsed, at, folder, progress)

        return self.worker.submit(Job(work, "Waiting for the device"))

    def widen(self, base: str, out: str | Path, *, config: str = "", precision: str = "fp16") -> Job[Path]:
        """Writes the base with 8 input channels: one file if `out` ends in .safetensors, else a diffusers folder."""
        path, precision = (
            Path(out).expanduser().absolute(),
            RunSettings.parse({"export_precision": precision}).export_precision,
        )

        def work(progress: Progress) -> Path:
            from studio.engine.devices import DTYPES
            from studio.models.exports.widened import write_widened

            write_widened(base, config, path, DTYPES[precision], progress)
            return path

        return self.worker.submit(Job(work, "Waiting for the device"))


def _pictures(path: Path) -> list[Path]:
    """Checked before a model is loaded for them."""
    path = path.expanduser()
    if not path.exists():
        raise InputError(f"The input {path} does not exist.")
    found = (
        [file for name, file in scan_folder(path, Progress()).items() if is_picture(name)] if path.is_dir() else [path]
    )
    if not found:
        raise InputError(f"There are no pictures in {path}.")
    for file in found:
        decode(file, at_least=64)
    return found
