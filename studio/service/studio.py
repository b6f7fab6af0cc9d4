"""The service: everything that can be done with a run."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from studio.data.snapshot import release_originals
from studio.engine import memory, provenance
from studio.engine.worker import Job, Worker
from studio.errors import InputError, StudioError
from studio.home import Workspace
from studio.models.captioning.wording import Request
from studio.models.diffusion.bases import Base, list_models
from studio.presets import Preset, preset_files, read_preset, save_preset
from studio.progress import Progress
from studio.recipes.registry import get_recipe
from studio.runs.exports import Export, delete_export
from studio.runs.folder import Run, RunState
from studio.runs.store import RunStore
from studio.service import exporting, ollama, results, resuming, starting, trying
from studio.service.boundary import Boundary
from studio.service.captioning import Captioned, caption_job
from studio.service.choosing import Choice, choose, in_order
from studio.service.compare import Comparison, compare
from studio.service.datasets import Data, Datasets
from studio.service.doctor import examine
from studio.service.measuring import measure_plan
from studio.service.own_files import OwnFiles
from studio.service.planning import Plan, permitted_preset, planned, preset_and_data
from studio.service.proposing import Dispute, Proposed, disputes_of, propose_job
from studio.service.queue import Queue
from studio.service.run_jobs import delete_with_jobs
from studio.service.storage import Storage
from studio.service.tries import MoreInputs, Tries

if TYPE_CHECKING:
    from studio.engine.devices import DeviceInfo
    from studio.engine.measure import Measurement

T = TypeVar("T")
Overrides = Mapping[str, Any] | None


class Studio:
    """Use it in a `with` block: leaving that stops any training at a checkpoint."""

    def __init__(self, home: str | Path | None = None) -> None:
        self.workspace = Workspace.locate(home)
        self.store = RunStore(self.workspace)
        self.boundary = Boundary()
        self.datasets = Datasets(self.workspace, self.boundary)
        self.own_files = OwnFiles(self.workspace, self.boundary)
        self.storage = Storage(self.store)
        self.queue = Queue(self.store, lambda: self.worker, self.storage.cache.keep_to_limit)
        self.tries = Tries(self.workspace, self.boundary, lambda: self.worker)
        self._worker: Worker | None = None
        self._starting = threading.Lock()
        self._device_kind: Job[str] | None = None
        with suppress(OSError):  # a workspace that cannot be written to can still be read
            self.store.sweep()
            self.datasets.library.sweep()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._worker:
            self._worker.close()
            self._worker = None

    @property
    def worker(self) -> Worker:
        with self._starting:  # two browsers may ask at once, and there must never be two
            self._worker = self._worker or Worker()
            return self._worker

    def _glance(self, work: Callable[[Progress], T]) -> Job[T]:
        """For work that loads no model, and so leaves the one from the last try in memory."""
        job = Job(work)
        job.shares_shelf = True
        return self.worker.submit(job)

    def jobs(self) -> list[Job[Any]]:
        """The unfinished exports, tries, captionings and the like, in the order in which they will run."""
        return self._worker.jobs() if self._worker else []

    def cancel_job(self, id: str) -> None:
        """One that has finished meanwhile is left as it is."""
        for job in self.jobs():
            if job.id == id:
                job.cancel()

    def device(self) -> "DeviceInfo | None":
        """None until torch has loaded, which the first call sets off."""

        def look(_: Progress) -> str:
            from studio.engine.devices import choose_device

            return choose_device().kind

        self._device_kind = self._device_kind or self._glance(look)
        if not self._device_kind.finished.is_set():
            return None
        from studio.engine.devices import describe

        return describe(self._device_kind.result())

    def doctor(self) -> dict[str, Any]:
        return self._glance(lambda _: examine(self.workspace)).result()

    def presets(self) -> list[Preset]:
        found = []
        for path in preset_files(self.workspace).values():
            with suppress(InputError):  # it is reported when it is asked for by name
                found.append(read_preset(path))
        return found

    def recommend(
        self, recipe: str = "pairs", data: Data = None, progress: Progress | None = None, *, card: float | None = None
    ) -> Choice:
        """The preset for this data and this computer, or for a card of `card` GB. Writes and downloads nothing."""
        _check_card(card)
        found, report = get_recipe(recipe), None
        presets = in_order(self.presets(), found)
        if data is not None:
            settings = found.settings.parse_leniently(presets[0].values)[0]
            with self.datasets.open(data, found, settings, progress or Progress(), read_only=True) as (name, report):
                if not report.count:
                    raise InputError(f"{name} has no examples for the recipe {recipe}. Run 'inspect' to see why.")
        from studio.engine.devices import choose_device, describe  # imports torch

        device = memory.card_of(card, describe("cpu")) if card else describe(choose_device().kind)
        return choose(found, presets, report, device, self.boundary, self.datasets.is_sample(data), self.own_files)

    def save_preset(self, title: str, preset: str, overrides: Overrides = None) -> Preset:
        found = permitted_preset(preset, self.workspace, self.boundary)
        model = get_recipe(found.recipe).settings
        settings = model.parse(model.merge(found.values, overrides or {}))
        self.boundary.check_settings(settings.paths())
        return save_preset(self.workspace, title, found.recipe, settings.model_dump(mode="json", exclude_unset=True))

    def models(self, folder: str | Path) -> list[tuple[Path, Base | str]]:
        """Each base model in a folder, with what it is or why it cannot be used."""
        self.boundary.check(folder)
        return list_models(Path(folder))

    def caption(
        self,
        data: Data,
        out: str | Path | None = None,
        *,
        recipe: str | None = None,
        style: str = "",
        purpose: str = "general",
        question: str = "",
        model: str = "",
        which: str = "missing",
    ) -> Job[Captioned]:
        """Writes a text file for each picture into `out`. Without `out`, a kept dataset takes the captions as one edit.

        The style is "sentence", or "question" if one is given. A job that is cancelled keeps what it has finished.
        """
        request = Request(style or ("question" if question else "sentence"), purpose, question)
        return self.worker.submit(caption_job(self.datasets, data, out, recipe, request, model, which))

    def propose(self, dataset: Data, overrides: Overrides = None) -> Job[Proposed]:
        """Trains `detect-few` on a kept dataset's finished labels, and proposes boxes for its other photos."""
        keep_to_limit = self.storage.cache.keep_to_limit
        return self.worker.submit(propose_job(self.datasets, self.store, dataset, overrides or {}, keep_to_limit))

    def disputed(self, dataset: Data) -> list[Dispute]:
        """The labels of a kept dataset that its newest run most disagrees with, the strongest case first."""
        return disputes_of(self.datasets, self.store, dataset)

    def plan(
        self,
        preset: str | Path,
        data: Data = None,
        overrides: Overrides = None,
        progress: Progress | None = None,
        *,
        card: float | None = None,
    ) -> Plan:
        """Writes, downloads and trains nothing. With `card`, it plans for a card of so many GB that is not here."""
        _check_card(card)
        with planned(
            preset, data, overrides or {}, self.datasets, self.store, progress or Progress(), read_only=True, card=card
        ) as plan:
            return plan

    def measure(self, preset: str | Path, data: Data = None, overrides: Overrides = None) -> "Job[Measurement]":
        """Loads the model and takes a few real steps. No run is made."""

        def work(progress: Progress) -> "Measurement":
            with planned(preset, data, overrides or {}, self.datasets, self.store, progress, read_only=False) as plan:
                return measure_plan(plan, self.workspace, progress)

        return self.worker.submit(Job(work, "Waiting for the device", f"Measurement of {Path(preset).stem}"))

    def latest(self, preset: str | Path, data: Data = None) -> Run:
        """The newest run of this preset on this dataset."""
        found, (name, source) = preset_and_data(preset, data, self.datasets)
        records = [(run.record(), run) for run in self.store.all() if run.readable()]
        for record, run in sorted(records, key=lambda pair: -pair[0].created):
            same_data = record.source == source if record.source else record.dataset == name
            if same_data and (record.preset, record.recipe) == (found.name, found.recipe):
                return run
        raise InputError(f"There is no run of {found.name} on {name} to resume. Start one without --resume.")

    def start(
        self,
        preset: str | Path,
        data: Data = None,
        overrides: Overrides = None,
        progress: Progress | None = None,
        name: str = "",
    ) -> Run:
        """Returns once the run is queued, with its own copy of the data. Its name defaults to the dataset's."""
        progress = progress or Progress()
        with planned(preset, data, overrides or {}, self.datasets, self.store, progress, read_only=False) as plan:
            return self.queue.take(starting.create_run(plan, name, self.store, progress))

    def sweep(
        self,
        preset: str | Path,
        key: str,
        values: Sequence[Any],
        data: Data = None,
        overrides: Overrides = None,
        progress: Progress | None = None,
    ) -> list[Run]:
        """Queues a run for each value of one setting, or none if any value is refused."""
        if len(values) < 2:
            raise InputError(f"A sweep needs at least two values of '{key}'.")
        found = permitted_preset(preset, self.workspace, self.boundary)
        model = get_recipe(found.recipe).settings
        each = [model.merge(overrides or {}, {key: value}) for value in values]
        plans = [self.plan(preset, data, changes, progress) for changes in each]
        if errors := dict.fromkeys(error for plan in plans for error in plan.errors):
            raise InputError(*errors)
        return [
            self.start(preset, data, changes, progress, _named(plan.dataset, {key: changes[key]}))
            for changes, plan in zip(each, plans, strict=True)
        ]

    def clone(self, run: str | Run, overrides: Overrides = None) -> Run:
        """Queues a new run on this one's data and split, with some settings changed."""
        run, overrides = self.run(run), overrides or {}
        with suppress(InputError):  # it follows a model that has moved. A clone may also be given another
            provenance.check(results.recipe_of(run), run, self.workspace)
        settings = starting.settings_for_clone(run, overrides, self.store, self.boundary)
        own = results.recipe_of(run).anchored(starting.changed_settings(run.record(), overrides)[0])
        name = _named(run.record().dataset, overrides)
        return self.queue.take(starting.clone_run(run, settings, name, self.store, own))

    def continue_queue(self) -> None:
        """Takes up the runs that an earlier launch left waiting."""
        for run in self.store.queued():
            self.queue.take(run)

    def move(self, run: str | Run, places: int) -> None:
        """Moves a queued run earlier (negative) or later."""
        self.queue.move(self.run(run), places)

    def rename(self, run: str | Run, name: str) -> Run:
        return self.store.rename(self.run(run), name)

    def compare(self, runs: Sequence[str | Run]) -> Comparison:
        return compare([self.run(run) for run in runs])

    def run(self, run: str | Run) -> Run:
        return run if isinstance(run, Run) else self.store.get(run)

    def runs(self) -> list[dict[str, Any]]:
        return [results.brief(run) for run in self.store.all()]

    def summary(self, run: str | Run) -> dict[str, Any]:
        return results.summary(self.run(run))

    def wait(self, run: str | Run, watch: Callable[[RunState], None] = lambda state: None) -> dict[str, Any]:
        run = self.run(run)
        while (state := run.state()).active or run.is_claimed():
            if run.name in self.queue.abandoned:
                break
            watch(state)
            time.sleep(0.1)
        if problem := self.queue.abandoned.get(run.name):
            raise StudioError(problem)
        return self.summary(run)

    def train(self, preset: str | Path, data: Data = None, overrides: Overrides = None) -> dict[str, Any]:
        return self.wait(self.start(preset, data, overrides))

    def stop(self, run: str | Run) -> None:
        run = self.run(run)
        try:
            with run.claim(wait=0.05):
                if run.stored_state().status == "queued":  # for a queued run, Stop is Cancel
                    run.update(status="stopped", phase="")
        except InputError:
            run.request_stop()

    def resume(self, run: str | Run, overrides: Overrides = None) -> Run:
        """Continues a run, or extends it when given more `steps` or `epochs`."""
        resuming.queue_again(run := self.run(run), overrides or {}, self.workspace)
        return self.queue.take(run)

    def back_to_finish(self, run: str | Run) -> Run:
        """Gives up an extension that has not finished, with the steps that it took."""
        resuming.back_to_finish(run := self.run(run))
        return run

    def lost_models(self, run: str | Run, training: bool = True) -> list[provenance.Lost]:
        """Those that the run cannot go on without, and that only the user can find."""
        run = self.run(run)
        try:
            lost = provenance.lost(results.recipe_of(run), run, self.workspace, training)
        except provenance.LostModelError:  # a damaged record, which is reported when the run is used
            return []
        return [one for one in lost if not one.found_at]

    def relocate(self, run: str | Run, path: str | Path, setting: str = "") -> dict[str, bool]:
        """Points a run at a model that has moved. Gives each changed setting, and whether it could be checked."""
        run, place = self.run(run), str(path).strip().strip('"')  # Windows' "Copy as path" adds quotes
        if not place:
            raise InputError("Give the path of the model's file or folder.")
        self.boundary.check_settings({setting: place})
        with run.claim():
            changed = provenance.relocate(results.recipe_of(run), run, self.workspace, place, setting)
            if run.stored_state().status != "failed":
                run.update(error="")
        return changed

    def delete(self, run: str | Run) -> None:
        delete_with_jobs(self.store, self.run(run), self.jobs())
        release_originals(self.workspace.originals)

    def export(
        self, run: str | Run, format: str | None = None, *, step: int | None = None, precision: str | None = None
    ) -> Job[Export]:
        """Writes and verifies an export inside the run's folder; by default, of the recommended checkpoint."""
        return exporting.export(self.worker, self.workspace, self.run(run), format, step, precision)

    def add_to_ollama(
        self,
        run: str | Run,
        name: str = "",
        *,
        step: int | None = None,
        precision: str | None = None,
        replace: bool = False,
    ) -> Job[ollama.Added]:
        """Exports the GGUF first if there is none. Only with `replace` does it overwrite a model of the same name."""
        found = self.run(run)

        def export(at: int) -> Job[Export]:
            return self.export(found, ollama.FORMAT, step=at, precision=precision)

        return ollama.add(self.store, found, name, step, precision, replace, export)

    def delete_export(self, run: str | Run, folder_name: str) -> None:
        delete_export(self.run(run), folder_name)

    def apply(
        self,
        run: str | Run,
        inputs: Sequence[str | Path],
        out: str | Path,
        options: Overrides = None,
        *,
        step: int | None = None,
        more_inputs: MoreInputs = None,
    ) -> Job[list[Path]]:
        """Inputs are pictures, folders or ZIPs or, for a recipe without an input picture, prompts.

        Where a recipe reads texts, a `Path` is a file of one and a `str` is the text itself.
        The results go into the folder `out`, or into one ZIP if that is what `out` names.
        The list's `left_out` gives the reason for each picture that could not be used.
        `more_inputs` has a run's other inputs by number: a picture for all, or a folder or ZIP to match by name.
        """
        return self.tries.apply(self.run(run), inputs, out, options, step, more_inputs)

    def grid(
        self,
        run: str | Run,
        out: str | Path,
        input: str | Path | None = None,
        options: Overrides = None,
        *,
        example: int = 0,
        strengths: Sequence[float] = trying.STRENGTHS,
        more_inputs: MoreInputs = None,
    ) -> Job[Path]:
        """One input at every kept checkpoint and several strengths. With no input, a held-out example."""
        return self.tries.grid(self.run(run), out, input, options, example, strengths, more_inputs)

    def widen(
        self, base: str, out: str | Path, *, config: str = "", precision: str = "fp16", inputs: int = 1
    ) -> Job[Path]:
        """Writes the base with channels for the inputs: one file if `out` ends in .safetensors, else a folder."""
        return exporting.widen(self.worker, self.boundary, base, out, config, precision, inputs)


def _check_card(gigabytes: float | None) -> None:
    if gigabytes is not None and not 1 <= gigabytes <= 1000:
        raise InputError(f"A card's memory is given in GB, from 1 to 1000; got {gigabytes:g}.")


def _named(dataset: str, changes: Mapping[str, Any]) -> str:
    """Says what sets the run apart from its siblings."""
    return "-".join([dataset[:24], *(f"{key}-{Path(str(value)).name}" for key, value in changes.items())])
