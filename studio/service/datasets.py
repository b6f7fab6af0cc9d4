"""Importing, inspecting and editing datasets."""

import os
import tempfile
import threading
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from studio import __version__
from studio.data.library import Dataset, Library, Upload
from studio.data.local import open_path
from studio.data.pictures.edits import parse_edit
from studio.data.report import Edit, Report
from studio.data.source import Source, scan_folder
from studio.engine.contract import Recipe
from studio.errors import InputError
from studio.files import digest_of, staged
from studio.home import Workspace
from studio.progress import Progress
from studio.recipes.registry import get_recipe
from studio.service.boundary import Boundary
from studio.settings import RunSettings

Data = str | Path | Dataset | None
"""A folder, ZIP or file; a kept dataset or its name; or None for the recipe's sample."""

_REPORTS_KEPT = 4


class Datasets:
    def __init__(self, workspace: Workspace, boundary: Boundary) -> None:
        self.workspace, self.boundary = workspace, boundary
        self.library = Library(workspace.datasets)
        self._reports: OrderedDict[tuple[Any, ...], Report] = OrderedDict()
        self._inspecting = threading.Lock()

    @contextmanager
    def _sample(self, recipe: Recipe[Any, Any], progress: Progress, read_only: bool) -> Iterator[Path]:
        folder = self.workspace.cache / "samples" / f"{recipe.name}-{__version__}"
        if not folder.is_dir() and read_only:
            with tempfile.TemporaryDirectory(prefix="diptych-") as scratch:
                recipe.write_sample(Path(scratch), progress)
                yield Path(scratch)
            return
        if not folder.is_dir():
            with staged(folder, folder=True, durable=False) as stage:
                recipe.write_sample(stage, progress)
        yield folder

    def _kept(self, data: Data) -> Dataset | None:
        if isinstance(data, str) and (self.boundary.folders is not None or not Path(data).expanduser().exists()):
            return next((dataset for dataset in self.library.all() if dataset.name == data), None)
        return data if isinstance(data, Dataset) else None

    def identify(self, data: Data) -> tuple[str, str]:
        """Without reading it: the dataset's name, and a digest of where it is."""
        if dataset := self._kept(data):
            return dataset.name, digest_of("kept", dataset.name)[:16]
        if data is None:
            return "sample", "sample"
        path = Path(os.path.abspath(os.path.expanduser(str(data))))
        return path.name if os.path.isdir(path) else path.stem, digest_of(path)[:16]

    def _inspect(
        self, source: Source, recipe: Recipe[Any, Any], settings: RunSettings, progress: Progress, read_only: bool
    ) -> Report:
        self.boundary.check_code(settings)
        self.boundary.check_settings({k: v for k, v in settings.paths().items() if k in recipe.inspected_settings})
        source = replace(source, cache=self.workspace.cache / "measurements.sqlite", read_only=read_only)
        report: Report = recipe.inspect(source, settings, progress)
        return report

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
            key = self.report_key(dataset, recipe, settings)
            if key not in self._reports:
                self._reports[key] = self._inspect(dataset.source(), recipe, settings, progress, read_only)
            self._reports.move_to_end(key)
            if len(self._reports) > _REPORTS_KEPT:
                self._reports.popitem(last=False)
            return self._reports[key]

    @contextmanager
    def open(
        self, data: Data, recipe: Recipe[Any, Any], settings: RunSettings, progress: Progress, read_only: bool = False
    ) -> Iterator[tuple[str, Report]]:
        """The dataset's name and report. A ZIP's files exist only inside the block."""
        if dataset := self._kept(data):
            yield dataset.name, self.report(dataset, recipe, settings, progress, read_only)
        elif data is None:
            with self._sample(recipe, progress, read_only) as folder:
                yield (
                    "sample",
                    self._inspect(
                        Source("sample", scan_folder(folder, progress)), recipe, settings, progress, read_only
                    ),
                )
        elif not str(data).strip():
            raise InputError("No dataset is given: its path is empty.")
        else:
            self.boundary.check(str(data))
            with open_path(Path(str(data)), progress, self.workspace.root, recipe.reads_one_file) as source:
                yield source.name, self._inspect(source, recipe, settings, progress, read_only)

    def create(
        self,
        title: str,
        recipe: str,
        uploads: Sequence[Upload],
        progress: Progress | None = None,
        zone: str | None = None,
    ) -> Dataset:
        """Copies the files in. If that fails or is cancelled, or nothing in them can be read, nothing is kept."""
        progress, chosen = progress or Progress(), get_recipe(recipe)
        with self.library.create(title, recipe) as dataset:
            dataset.add(uploads, progress, zone)
            self.report(dataset, chosen, chosen.settings(), progress)
        return dataset

    def add(
        self, dataset: Dataset, uploads: Sequence[Upload], progress: Progress | None = None, zone: str | None = None
    ) -> list[str]:
        """All or nothing. Returns the names of earlier files that new ones stand in for."""
        progress, recipe = progress or Progress(), get_recipe(dataset.record()["recipe"])
        replaced = dataset.add(uploads, progress, zone)
        try:
            self.report(dataset, recipe, recipe.settings(), progress)
        except BaseException:
            dataset.undo()
            raise
        return replaced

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

    def edit(self, dataset: Dataset, edit: Edit) -> None:
        parse_edit(edit)
        dataset.edit(edit)
