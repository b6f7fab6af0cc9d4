"""The tries of a run that are kept in its folder, each with its inputs, options and results."""

import os
import re
import uuid
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, field_validator

from studio.errors import InputError
from studio.files import PARTIAL, read_record, remove, replace, write_json
from studio.runs.folder import Run

FORMAT, RECORD = 1, "entry.json"
_ID = re.compile(r"[0-9]{8}-[0-9]{6}-[0-9]{6}-[0-9a-f]{4}")


def _inside(relative: str) -> str:
    if relative.startswith("/") or ".." in relative.split("/") or re.search(r"[\\:\0]", relative):
        raise InputError(f"{relative} is not a file of this result.")
    return relative


class Result(BaseModel):
    """One file of an entry. `file` and `input` are relative to the entry's folder."""

    model_config = ConfigDict(frozen=True)

    file: str
    name: str
    """With the user's folders, for downloads."""
    input: str = ""
    options: dict[str, Any] = {}
    """Those that make this one result again."""
    more_inputs: dict[int, str] = {}
    """The files of its other inputs, by their numbers."""

    @field_validator("file", "name", "input")
    @classmethod
    def _stays_inside(cls, relative: str) -> str:
        """A run's folder may have come from someone else."""
        return _inside(relative)

    @field_validator("more_inputs")
    @classmethod
    def _all_stay_inside(cls, files: dict[int, str]) -> dict[int, str]:
        return {number: _inside(file) for number, file in files.items()}

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.file).suffix.lower()


class Entry(BaseModel):
    model_config = ConfigDict(frozen=True)

    folder: Path = Field(exclude=True)
    created: float
    step: int | None
    """None for a grid, which shows every checkpoint."""
    options: dict[str, Any] = {}
    """Those that were given, without any that name a file."""
    text: str = ""
    inputs: list[Result] = []
    matched_inputs: list[Result] = []
    """The further inputs that came with `inputs` and were matched to them by name, as opposed to given for all."""
    results: list[Result] = []
    left_out: dict[str, str] = {}
    """The reason for each name that gave no result."""
    follows: str = ""
    """The id of the entry that this one continues, as the next turn of a chat does."""
    live: bool = False
    """It was made while the user drew, and the next stroke replaces it."""

    @property
    def id(self) -> str:
        return self.folder.name

    @property
    def pictures(self) -> list[Result]:
        return [result for result in self.results if result.suffix in (".png", ".jpg")]

    @property
    def table(self) -> Result | None:
        return next((result for result in self.results if result.suffix == ".csv"), None)

    def path(self, relative: str) -> Path:
        return self.folder / _inside(relative)


def history_folder(run: Run) -> Path:
    return run.folder / "history"


def new_entry_folder(run: Run) -> Path:
    """Names sort by age, so that listing needs no file to be opened."""
    return history_folder(run) / f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}-{uuid.uuid4().hex[:4]}"


def write_entry(entry: Entry, stage: Path) -> None:
    """`stage` is the folder that is about to become the entry's."""
    write_json(stage / RECORD, {"format": FORMAT, **entry.model_dump()}, durable=False)


def ids(run: Run) -> list[str]:
    """Newest first. Damaged entries are among them."""
    try:
        return sorted(filter(_ID.fullmatch, os.listdir(history_folder(run))), reverse=True)
    except OSError:
        return []


@lru_cache(8192)
def _parsed(folder: str, changed: int, size: int) -> Entry:
    return Entry.model_validate(read_record(Path(folder, RECORD), FORMAT) | {"folder": folder})


def read_entry(run: Run, id: str) -> Entry:
    gone = f"That result is not in the history of {run.name}, or it is damaged. Choose another."
    if not _ID.fullmatch(id):
        raise InputError(gone)
    folder = os.path.join(run.folder, "history", id)  # with pathlib, listing takes three times as long
    try:
        found = os.stat(os.path.join(folder, RECORD))
        return _parsed(folder, found.st_mtime_ns, found.st_size)
    except (OSError, ValueError) as error:
        raise InputError(gone) from error


def _readable(run: Run, id: str) -> Entry | None:
    try:
        return read_entry(run, id)
    except InputError:
        return None


def _entries(run: Run) -> dict[str, Entry]:
    return {id: entry for id in ids(run) if (entry := _readable(run, id))}


def heads(run: Run) -> list[Entry]:
    """The entries that no other follows, newest first."""
    entries = _entries(run)
    followed = {entry.follows for entry in entries.values()}
    return [entry for id, entry in entries.items() if id not in followed]


def chain(run: Run, id: str) -> list[Entry]:
    """The entry and those that led to it, oldest first."""
    found = {id: (entry := read_entry(run, id))}
    while entry.follows not in found and (earlier := _readable(run, entry.follows)):
        found[earlier.id] = entry = earlier
    return [*reversed(found.values())]


def delete_one(run: Run, id: str) -> None:
    """It is hidden first, so that a crash cannot leave half of it."""
    if _ID.fullmatch(id) and (folder := history_folder(run) / id).is_dir():
        replace(folder, hidden := folder.with_name(PARTIAL + id))
        remove(hidden)


def delete_entry(run: Run, id: str) -> None:
    """With the turns after it, and those before it that no other conversation shares. A damaged one goes too."""
    entries, doomed = _entries(run), [id] if _ID.fullmatch(id) else []
    for one in doomed:
        doomed += [later for later, entry in entries.items() if entry.follows == one and later not in doomed]
    shared = {entry.id for head in heads(run) if head.id not in doomed for entry in chain(run, head.id)}
    earlier = [entry.id for entry in chain(run, id)] if id in entries else []
    for one in sorted({*doomed, *earlier} - shared, reverse=True):
        delete_one(run, one)
