"""Another trainer's configuration, named as a preset or dropped on the page."""

import hashlib
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from studio.data.library import Dataset, Upload
from studio.data.source import Source
from studio.errors import InputError
from studio.files import digest_of, safe_name, staged
from studio.foreign.conversion import Conversion
from studio.foreign.dataset import as_source
from studio.foreign.read import configurations_near_top, convert_dropped, convert_file
from studio.home import Workspace
from studio.presets import Preset, preset_files, preset_path, preset_text, read_preset, trainer_of
from studio.progress import Progress
from studio.service.boundary import Boundary
from studio.service.datasets import Datasets

KEPT = "converted/"
"""Begins the name of a conversion that was dropped. It is no preset until the user saves it as one."""
_STORED = TypeAdapter(Conversion)


def _kept_path(workspace: Workspace, name: str) -> Path:
    return workspace.presets / KEPT / f"{safe_name(name.removeprefix(KEPT))}.json"


def kept(workspace: Workspace, name: str) -> Conversion | None:
    try:
        return _STORED.validate_json(_kept_path(workspace, name).read_bytes()) if name.startswith(KEPT) else None
    except (OSError, ValidationError):
        return None


def read(
    preset: str | Path, workspace: Workspace, boundary: Boundary, progress: Progress | None = None
) -> tuple[Preset, Conversion | None]:
    if not (conversion := kept(workspace, str(preset))):
        if str(preset) not in preset_files(workspace):
            boundary.check(preset)
        if not trainer_of(preset_text(path := preset_path(workspace, preset))):
            return read_preset(path), None
        conversion = convert_file(path, boundary.check, progress or Progress())
    return conversion.preset, conversion


def as_used(conversion: Conversion, dataset: Dataset | None) -> Conversion:
    """For a run that is given its data, which may or may not be what the file's folders were imported as."""
    if not dataset or dataset.name != conversion.dataset:
        return conversion.with_other_data()
    return conversion if len(dataset.additions()) == 1 else replace(conversion, warnings=[])  # the user has acted


def configurations_among(uploads: Sequence[Upload]) -> list[str]:
    return configurations_near_top(dict(uploads))


@contextmanager
def source_of(conversion: Conversion) -> Iterator[Source]:
    """Some of its files exist only inside the block."""
    if conversion.data_problems:
        raise InputError(*conversion.data_problems, "Correct the file, or name your own dataset with --data.")
    with tempfile.TemporaryDirectory(prefix="diptych-") as scratch:
        yield as_source(conversion.preset.name, conversion.subsets, Path(scratch))


def _imported(conversion: Conversion, datasets: Datasets, progress: Progress) -> Dataset:
    """Dropping a file again, after a change to its settings, does not make a second copy of the same pictures."""
    with source_of(conversion) as source:
        contents = []
        for done, (name, path) in enumerate(source.files.items()):
            progress.update("Reading files", done, len(source.files))
            with path.open("rb") as file:
                contents.append((name, hashlib.file_digest(file, "sha256").hexdigest()))
        digest, recipe = digest_of(contents, source.edits), conversion.preset.recipe
        for dataset in filter(Dataset.readable, datasets.library.all()):
            record = dataset.record()
            if (record.get("converted"), record["recipe"], len(dataset.additions())) == (digest, recipe, 1):
                if len(dataset.edits()) > len(source.edits):
                    conversion.warnings.append(
                        f"Your dataset {record['title']} has these files already, and is used with your edits."
                    )
                return dataset
        dataset = datasets.create(conversion.preset.title, recipe, list(source.files.items()), progress)
        for edit in source.edits:
            dataset.edit(edit)
        dataset.describe(converted=digest)
        return dataset


def receive(uploads: Sequence[Upload], datasets: Datasets, progress: Progress) -> tuple[str, Dataset | None]:
    """Converts a dropped configuration and imports its data. Gives the name to plan with, and that dataset."""
    conversion = convert_dropped(dict(uploads), datasets.boundary.check, progress)
    dataset = _imported(conversion, datasets, progress) if conversion.subsets else None
    stored = _STORED.dump_json(replace(conversion, subsets=[], dataset=dataset.name if dataset else ""))
    # Another tab may be showing another project's config.toml.
    name = f"{KEPT}{hashlib.sha256(stored).hexdigest()[:12]}-{conversion.preset.name[:40]}"
    with staged(_kept_path(datasets.workspace, name)) as stage:
        stage.write_bytes(stored)
    return name, dataset
