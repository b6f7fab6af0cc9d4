"""Named datasets kept in the workspace.

A dataset is its history: batches of imported files and edits made by hand, in order. Nothing is
overwritten, so Undo only has to forget the last entry.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

from filelock import FileLock

from studio.data.intake import Intake, clean_name, is_zip
from studio.data.report import Edit
from studio.data.source import ZONES, Source, is_clutter
from studio.errors import InputError
from studio.files import (
    digest_of,
    make_unused_folder,
    read_json,
    read_record,
    remove,
    safe_name,
    staged,
    unused_path,
    write_json,
)
from studio.progress import Progress
from studio.settings import nearest

FORMAT = 1
RECORD = "dataset.json"

Upload = tuple[str, Path]
"""A file's relative name as the user had it, and where its content is."""


class Dataset:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.name = folder.name

    def record(self) -> dict[str, Any]:
        return read_record(self.folder / RECORD, FORMAT)

    def readable(self) -> bool:
        try:
            return bool(self.record())
        except InputError:
            return False

    def version(self) -> str:
        """Changes whenever the content does."""
        record = self.record()
        return digest_of(self.name, record["created"], record["history"])

    @contextmanager
    def _changing(self) -> Iterator[dict[str, Any]]:
        with FileLock(self.folder / "dataset.lock"):
            record = self.record()
            yield record
            write_json(self.folder / RECORD, record)

    def source(self) -> Source:
        source = Source(self.name, {})
        for entry in self.record()["history"]:
            if entry["op"] == "add":
                batch = self.folder / "files" / entry["batch"]
                source.files |= {name: batch / stored for name, stored in read_json(batch / "names.json").items()}
            else:
                source.edits.append(entry)
        return source

    def add(self, uploads: Sequence[Upload], progress: Progress, zone: str | None = None) -> list[str]:
        """All or nothing. Returns the names of earlier files that the new ones stand in for."""
        prefix = f"{ZONES[zone]}/" if zone else ""
        named = [(clean_name(name, "The upload"), path) for name, path in uploads]
        named = [(name, path) for name, path in named if name and not is_clutter(name)]
        # A ZIP inside a folder is usually that folder's backup, so only those given directly are unpacked.
        zips = [(name, path) for name, path in named if is_zip(name) and "/" not in name]
        loose = [upload for upload in named if upload not in zips]
        batch = unused_path(self.folder / "files", str(time.time_ns()))
        with staged(batch, folder=True, durable=False) as stage:
            intake = Intake(stage, progress)
            intake.expect("The upload", len(loose), sum(path.stat().st_size for _, path in loose))
            for name, path in zips:
                intake.add_zip(name, path, prefix + (f"{PurePosixPath(name).stem}/" if len(zips) > 1 else ""))
            for name, path in loose:
                intake.add_file(prefix + name, path)
            if not intake.files:
                raise InputError("There were no files in what was dropped.")
            write_json(stage / "names.json", {name: path.name for name, path in intake.files.items()})
        replaced = sorted(self.source().files.keys() & intake.files.keys())
        self.edit({"op": "add", "batch": batch.name, "count": len(intake.files), "time": time.time()})
        return replaced

    def edit(self, edit: Edit) -> None:
        with self._changing() as record:
            record["history"].append(edit)

    def undo(self) -> Edit:
        with self._changing() as record:
            if len(record["history"]) < 2:
                raise InputError("There is nothing to undo.")
            undone: Edit = record["history"].pop()
        if undone["op"] == "add":
            remove(self.folder / "files" / undone["batch"])
        return undone

    def describe(self, **changes: str) -> None:
        """Changes the title, the recipe or another label."""
        with self._changing() as record:
            record.update(changes)


class Library:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def all(self) -> list[Dataset]:
        records = sorted(self.folder.glob(f"*/{RECORD}"), key=lambda path: path.stat().st_mtime, reverse=True)
        return [Dataset(path.parent) for path in records]

    def get(self, name: str) -> Dataset:
        if Path(name).name != name or name.startswith(".") or not (self.folder / name / RECORD).is_file():
            raise InputError(f"There is no dataset '{name}'.{nearest(name, (d.name for d in self.all()))}")
        return Dataset(self.folder / name)

    @contextmanager
    def create(self, title: str, recipe: str) -> Iterator[Dataset]:
        """The dataset is removed again unless the block succeeds."""
        dataset = Dataset(make_unused_folder(self.folder, stem := safe_name(title, "dataset")))
        try:
            title = (title.strip() or stem) + dataset.name.removeprefix(stem)
            record = {"format": FORMAT, "title": title, "recipe": recipe, "created": time.time(), "history": []}
            write_json(dataset.folder / RECORD, record)
            yield dataset
        except BaseException:
            remove(dataset.folder)
            raise

    def delete(self, name: str) -> None:
        remove(self.get(name).folder)
