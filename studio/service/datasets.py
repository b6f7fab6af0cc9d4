"""Importing, inspecting and editing datasets."""

import os
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from studio import __version__
from studio.data.edits import Editing, Mark, kind_of
from studio.data.library import Dataset, Library, Upload
from studio.data.listing import Listing
from studio.data.local import open_path
from studio.data.objects.labelling import Labelling
from studio.data.objects.model import Instance
from studio.data.objects.proposals import write_proposals
from studio.data.pictures.edits import parse_edit
from studio.data.pictures.model import Item
from studio.data.report import Edit, Finding, Report
from studio.data.source import Source, scan_folder, with_chosen_encodings
from studio.engine.contract import Recipe
from studio.engine.worker import Job
from studio.errors import InputError
from studio.files import digest_of, just_used, staged, using
from studio.home import Workspace
from studio.progress import Progress
from studio.recipes.registry import get_recipe
from studio.service.boundary import Boundary
from studio.service.offers import SWITCH, OtherRecipeError, offer
from studio.settings import RunSettings

Data = str | Path | Dataset | None
"""A folder, ZIP or file; a kept dataset or its name; or None for the recipe's sample."""

_REPORTS_KEPT, _SOURCES_KEPT = 4, 2


class Datasets:
    def __init__(self, workspace: Workspace, boundary: Boundary) -> None:
        self.workspace, self.boundary = workspace, boundary
        self.library = Library(workspace.datasets)
        self._reports: OrderedDict[tuple[Any, ...], Report] = OrderedDict()
        self._inspecting = threading.Lock()
        self._sources: dict[str, Source] = {}
        self._editing = threading.RLock()
        self.captioning: WeakKeyDictionary[Job[Any], str] = WeakKeyDictionary()
        """The jobs whose captions go into a kept dataset, with its name."""
        self._marked: tuple[object, Editing[Any] | None] = None, None
        """After a mark, the new version and the examples before it. They serve the next mark without an inspection."""

    @contextmanager
    def _sample(self, recipe: Recipe[Any, Any], progress: Progress, read_only: bool) -> Iterator[Path]:
        folder = self.workspace.cache / "samples" / f"{recipe.name}-{__version__}"
        if not folder.is_dir() and read_only:
            with tempfile.TemporaryDirectory(prefix="diptych-") as scratch:
                recipe.write_sample(Path(scratch), progress)
                yield Path(scratch)
            return
        with using(self.workspace.cache, "samples"):
            if not folder.is_dir():
                with staged(folder, folder=True, durable=False) as stage:
                    recipe.write_sample(stage, progress)
            yield folder if read_only else just_used(folder)

    def kept(self, data: Data) -> Dataset | None:
        if isinstance(data, str) and (self.boundary.folders is not None or not Path(data).expanduser().exists()):
            return next((dataset for dataset in self.library.all() if dataset.name == data), None)
        return data if isinstance(data, Dataset) else None

    def awaits_captions(self, data: Data) -> bool:
        unfinished = {name for job, name in self.captioning.copy().items() if not job.finished.is_set()}
        return bool(unfinished and (dataset := self.kept(data)) and dataset.name in unfinished)

    def is_sample(self, data: Data) -> bool:
        """Whether it is the kept copy of a recipe's sample."""
        return bool((dataset := self.kept(data)) and dataset.record().get("sample"))

    def identify(self, data: Data) -> tuple[str, str]:
        """Without reading it: the dataset's name, and a digest of where it is."""
        if dataset := self.kept(data):
            return dataset.name, digest_of("kept", dataset.name)[:16]
        if data is None:
            return "sample", "sample"
        path = Path(os.path.abspath(os.path.expanduser(str(data))))
        return path.name if os.path.isdir(path) else path.stem, digest_of(path)[:16]

    def inspect_source(
        self, source: Source, recipe: Recipe[Any, Any], settings: RunSettings, progress: Progress, read_only: bool
    ) -> Report:
        self.boundary.check_code(settings)
        self.boundary.check_settings({k: v for k, v in settings.paths().items() if k in recipe.inspected_settings})
        source = replace(source, cache=self.workspace.cache / "measurements.sqlite", read_only=read_only)
        try:
            report: Report = recipe.inspect(with_chosen_encodings(source), settings, progress)
        except InputError as refusal:
            if offered := offer(source, recipe, 0):
                raise OtherRecipeError(refusal, offered) from refusal
            raise
        if offered := offer(source, recipe, report.count):
            report.findings.insert(0, offered)
        return report

    def _source(self, dataset: Dataset) -> Source:
        """The same `kept` for as long as the files are the same, so that an edit costs only what it changes."""
        key = dataset.files_version()
        source = self._sources[key] = self._sources.pop(key) if key in self._sources else dataset.source()
        for old in list(self._sources)[:-_SOURCES_KEPT]:
            del self._sources[old]
        return replace(source, edits=dataset.edits())

    def report_key(self, dataset: Dataset, recipe: Recipe[Any, Any], settings: RunSettings) -> tuple[Any, ...]:
        return dataset.version(), recipe.name, *(getattr(settings, key) for key in recipe.inspected_settings)

    def ready_report(self, dataset: Dataset, recipe: Recipe[Any, Any], settings: RunSettings) -> Report | None:
        """The report, if it takes no work."""
        return self._reports.get(self.report_key(dataset, recipe, settings))

    def report(
        self,
        dataset: Dataset,
        recipe: Recipe[Any, Any],
        settings: RunSettings,
        progress: Progress,
        read_only: bool = False,
    ) -> Report:
        with self._inspecting:
            while (key := self.report_key(dataset, recipe, settings)) not in self._reports:
                source = self._source(dataset)
                if key == self.report_key(dataset, recipe, settings):  # else it was changed this instant
                    self._reports[key] = self.inspect_source(source, recipe, settings, progress, read_only)
                    break
            self._reports.move_to_end(key)
            if len(self._reports) > _REPORTS_KEPT:
                self._reports.popitem(last=False)
            return self._reports[key]

    @contextmanager
    def open(
        self, data: Data, recipe: Recipe[Any, Any], settings: RunSettings, progress: Progress, read_only: bool = False
    ) -> Iterator[tuple[str, Report]]:
        """The dataset's name and report. A ZIP's files exist only inside the block."""
        if dataset := self.kept(data):
            yield dataset.name, self.report(dataset, recipe, settings, progress, read_only)
        elif data is None:
            with self._sample(recipe, progress, read_only) as folder:
                yield (
                    "sample",
                    self.inspect_source(
                        Source("sample", scan_folder(folder, progress)), recipe, settings, progress, read_only
                    ),
                )
        elif not str(data).strip():
            raise InputError("No dataset is given: its path is empty.")
        else:
            self.boundary.check(str(data))
            with open_path(Path(str(data)), progress, self.workspace.root, recipe.reads_one_file) as source:
                yield source.name, self.inspect_source(source, recipe, settings, progress, read_only)

    def create(
        self,
        title: str,
        recipe: str,
        uploads: Sequence[Upload],
        progress: Progress | None = None,
        zone: str | None = None,
        *,
        keep_for_another_recipe: bool = False,
    ) -> Dataset:
        """Copies the files in. If that fails or is cancelled, or nothing in them can be read, nothing is kept."""
        progress, chosen = progress or Progress(), get_recipe(recipe)
        with self.library.create(title, recipe) as dataset:
            dataset.add(uploads, progress, zone)
            with suppress(OtherRecipeError) if keep_for_another_recipe else nullcontext():
                self.report(dataset, chosen, chosen.settings(), progress)
        return dataset

    def add(
        self, dataset: Dataset, uploads: Sequence[Upload], progress: Progress | None = None, zone: str | None = None
    ) -> list[str]:
        """All or nothing. Returns the names of earlier files that new ones stand in for."""
        progress, recipe = progress or Progress(), get_recipe(dataset.record()["recipe"])
        with dataset.importing:
            # Format 1 stored edits without pins, and those would reach the new files.
            if any("pins" not in edit for edit in dataset.edits()):
                with suppress(InputError):
                    if editing := self.examples(dataset, progress):
                        dataset.pin(dataset.edits(), editing.history)
            replaced = dataset.add(uploads, progress, zone)
            try:
                self.report(dataset, recipe, recipe.settings(), progress)
            except BaseException:
                dataset.undo_addition()
                raise
        return replaced

    def offer(self, dataset: Dataset) -> Finding | None:
        """For a dataset of which its own recipe can read nothing."""
        return offer(dataset.source(), get_recipe(dataset.record()["recipe"]), 0)

    def uploads_from(self, path: str | Path, progress: Progress | None = None) -> list[Upload]:
        """A local folder or file, as if it had been dropped."""
        self.boundary.check(path)
        path = Path(path).expanduser().absolute()
        if path.is_file():
            return [(path.name, path)]
        if not path.is_dir():
            raise InputError(f"The folder {path} does not exist.")
        return [
            (f"{path.name}/{name}".lstrip("/"), file)
            for name, file in scan_folder(path, progress or Progress(), self.workspace.root).items()
        ]

    def sample(self, recipe: str, progress: Progress | None = None) -> Dataset:
        progress = progress or Progress()
        for dataset in self.library.all():
            if dataset.readable() and dataset.record().get("sample") == recipe:
                return dataset
        with self._sample(get_recipe(recipe), progress, read_only=False) as folder:
            dataset = self.create("Sample", recipe, list(scan_folder(folder, progress).items()), progress)
        dataset.describe(sample=recipe)
        return dataset

    def examples(self, dataset: Dataset, progress: Progress) -> Editing[Any] | None:
        """As the edits so far have left them. Any settings give the same ones, so any report that is ready will do."""
        recipe = get_recipe(dataset.record()["recipe"])
        wanted = dataset.version(), recipe.name
        ready = [report for key, report in list(self._reports.items()) if key[:2] == wanted]
        report = ready[-1] if ready else self.report(dataset, recipe, recipe.settings(), progress)
        return report.editing if isinstance(report, Listing) else None

    def edit(self, dataset: Dataset, edit: Edit, *, even_if_idle: bool = True) -> int:
        """Pins it to the examples that it concerns now, and returns how many those are."""
        if edit.get("op") == SWITCH:
            dataset.describe(recipe=get_recipe(str(edit.get("recipe"))).name)
            return 0
        with self._editing:
            marks, (version, editing) = kind_of(edit, [Mark]), self._marked
            if not marks or version != (dataset.version(), dataset.record()["recipe"]):
                editing = self.examples(dataset, Progress())
            if editing:
                if editing.is_idle(edit := editing.pin(edit)):
                    return 0
            else:
                parse_edit(edit)
            if (count := len(edit.get("pins", ()))) or even_if_idle:
                dataset.edit(edit)
            self._marked = ((dataset.version(), dataset.record()["recipe"]), editing) if marks else (None, None)
        return count

    def set_proposals(
        self, dataset: Dataset, model: str, found: Mapping[str, tuple[Sequence[Instance], float]]
    ) -> None:
        """From each photo's key to the model's boxes and its doubt. Other photos keep the proposals that they have."""
        with self._editing:
            if not isinstance(labelling := self.examples(dataset, Progress()), Labelling):
                raise InputError(f"{dataset.name} is not read as photos of objects, so it cannot take proposed boxes.")
            with dataset.lock():
                write_proposals(dataset.proposals, labelling, model, found)

    def add_captions(self, dataset: Dataset, written: Sequence[tuple[Item, str]], model: str) -> list[Item]:
        """Each comes with its item as the model saw it. Returns the items that have changed since, and are left so."""

        def as_seen(item: object) -> object:
            return isinstance(item, Item) and (item.captions, item.captioned_by, item.target.mark)

        with self._editing:
            editing = self.examples(dataset, Progress())
            now = editing.items if editing else {}
            captions = {item.key: text for item, text in written if as_seen(now.get(item.key)) == as_seen(item)}
            if captions:
                self.edit(dataset, {"op": "model_captions", "model": model, "captions": captions})
        return [item for item, _ in written if item.key not in captions]
