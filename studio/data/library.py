"""Named datasets kept in the workspace.

A dataset is its history: batches of imported files and edits made by hand, in order. Nothing is
overwritten, so Undo only has to forget the last entry.
"""

import functools
import hashlib
import io
import json
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from filelock import FileLock, Timeout
from PIL import Image

from studio.data.intake import Intake, clean_name, is_zip
from studio.data.placing import Files, free_folder, is_another_set, names_inputs_otherwise, stand_ins
from studio.data.report import Edit
from studio.data.source import ZONES, Source, is_clutter, stamp_of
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

# Format 2 pins each edit to its examples, and says where each addition came from. Format 1 is read as it is.
FORMAT = 2
RECORD = "dataset.json"
_UNCLAIMED_SECONDS = 3600

Upload = tuple[str, Path]
"""A file's relative name as the user had it, and where its content is."""


@dataclass(frozen=True)
class _Stored:
    """A record as it lies on disk. A page asks for it many times a second, and labelling makes it long."""

    content: bytes
    record: dict[str, Any]
    digests: list[str]
    """Of each entry of the history."""

    @functools.cached_property
    def version(self) -> str:
        return hashlib.sha256("".join([str(self.record["created"]), *self.digests]).encode()).hexdigest()

    @property
    def ends_in_history(self) -> bool:
        is_current = self.record.get("format") == FORMAT and list(self.record)[-1] == "history"
        return is_current and self.content.endswith(b"}]}")

    def extended(self, edit: Edit) -> "_Stored":
        edit = json.loads(added := _encoded(edit))  # as it will be read after a restart
        record = self.record | {"history": [*self.record["history"], edit]}
        return _Stored(self.content[:-2] + b", " + added + b"]}", record, [*self.digests, digest_of(edit)])

    def shortened(self) -> "_Stored | None":
        *history, last = self.record["history"]
        if not (history and self.content.endswith(end := b", " + _encoded(last) + b"]}")):
            return None
        return _Stored(self.content[: -len(end)] + b"]}", self.record | {"history": history}, self.digests[:-1])


@functools.lru_cache(64)
def _last_seen(path: Path) -> list[_Stored]:
    """A place for one. Another process may write the file, so it counts only while the content is the same."""
    return []


def _encoded(value: Any) -> bytes:
    # A file name that is not valid Unicode comes out as the JSON escape that reads back the same.
    return json.dumps(value, ensure_ascii=False).encode("utf-8", "backslashreplace")


class Dataset:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.name = folder.name
        self.painted = folder / "masks"
        self.proposals = folder / "proposals.json"
        self.importing = FileLock(folder / "import.lock")
        """Held while files are added. So additions take turns, and a live one is not swept away."""

    def _stored(self) -> _Stored | None:
        seen = _last_seen(path := self.folder / RECORD)
        with suppress(OSError, ValueError, KeyError, TypeError):
            content = path.read_bytes()
            if not (stored := next((one for one in seen[:1] if one.content == content), None)):
                record = json.loads(content.decode())
                seen[:] = [stored := _Stored(content, record, [digest_of(entry) for entry in record["history"]])]
            return stored
        return None

    def record(self) -> dict[str, Any]:
        """The entries of its history are shared with other callers, and must not be changed."""
        if (stored := self._stored()) and stored.record.get("format") in range(FORMAT + 1):
            return stored.record | {"history": list(stored.record["history"])}
        return read_record(self.folder / RECORD, FORMAT)  # which says what is wrong

    def readable(self) -> bool:
        try:
            return bool(self.record())
        except InputError:
            return False

    def version(self) -> str:
        """Changes whenever the content does."""
        if (stored := self._stored()) and "created" in stored.record:
            return digest_of(self.name, stored.version, *stamp_of(self.proposals))
        raise InputError(f"{self.name}/{RECORD} is missing or damaged.")

    def additions(self) -> list[Edit]:
        return [entry for entry in self.record()["history"] if entry["op"] == "add"]

    def edits(self) -> list[Edit]:
        return [entry for entry in self.record()["history"] if entry["op"] != "add"]

    def files_version(self) -> str:
        """Changes whenever the files do."""
        return digest_of(self.name, self.additions())[:16]

    def lock(self) -> FileLock:
        """Held while the record or the proposals are read to be written again."""
        if not (self.folder / RECORD).exists():  # the lock would make its folder again
            raise InputError(f"The dataset {self.name} has been deleted.")
        return FileLock(self.folder / "dataset.lock")

    @contextmanager
    def _changing(self) -> Iterator[dict[str, Any]]:
        with self.lock():
            record = self.record()
            yield record
            record["history"] = record.pop("history")  # last, where `edit` can add to it
            # Without an indent, which makes writing a bulk edit ten times slower.
            write_json(self.folder / RECORD, record | {"format": FORMAT}, indent=None)

    def source(self) -> Source:
        source = Source(self.name, {}, self.edits(), painted=self.painted, proposals=self.proposals)
        for number, entry in enumerate(self.additions()):
            batch = self.folder / "files" / entry["batch"]
            files = {name: batch / stored for name, stored in read_json(batch / "names.json").items()}
            if number and "zips" in entry:  # format 1 read all its additions as one
                source.batches |= dict.fromkeys(files.keys() - source.files.keys(), number)
                source.renewed |= dict.fromkeys(files.keys() & source.files.keys(), number)
            source.replaced += [(name, source.files[name]) for name in files if name in source.files]
            source.files |= files
        return source

    def _add_zip(self, intake: Intake, zip: Upload, earlier: Files, inside: str, alone: bool) -> str:
        """Returns the folder that its files went into."""
        name, stem = zip[0], PurePosixPath(zip[0]).stem
        before = {known: folder for entry in self.additions() for known, folder in entry.get("zips", {}).items()}
        folder: str = before.get(inside + name, inside if alone else f"{inside}{stem}/")
        with intake.apart() as files:
            intake.add_zip(*zip)
        same_origin = inside + name in before or safe_name(stem) == self.name
        placed = {folder + name: path for name, path in files.items()}
        if is_another_set(placed, earlier, same_origin) or names_inputs_otherwise(placed, earlier):
            folder = free_folder(stem, earlier, inside)
        for name, path in files.items():
            intake.keep(folder + name, path)
        return folder

    def _add_loose(self, intake: Intake, loose: Sequence[Upload], earlier: Files, zone: str | None) -> None:
        inside = f"{ZONES[zone]}/" if zone else ""
        with intake.apart() as files:
            for name, path in loose:
                intake.add_file(inside + name, path)
        if is_another_set(files, earlier, same_origin=True) or names_inputs_otherwise(files, earlier):
            folder = free_folder("added", earlier, inside)
            names = {name: folder + name.removeprefix(inside) for name in files}
        else:
            names = stand_ins(files, earlier, zone)
        for name, path in files.items():
            intake.keep(names.get(name, name), path)

    def add(self, uploads: Sequence[Upload], progress: Progress, zone: str | None = None) -> list[str]:
        """All or nothing. Returns the names of earlier files that the new ones stand in for."""
        inside = f"{ZONES[zone]}/" if zone else ""
        named = [(clean_name(name, "The upload"), path) for name, path in uploads]
        named = [(name, path) for name, path in named if name and not is_clutter(name)]
        # A ZIP inside a folder is usually that folder's backup, so only those given directly are unpacked.
        zips = [(name, path) for name, path in named if is_zip(name) and "/" not in name]
        loose = [upload for upload in named if upload not in zips]
        self.record()  # it may have been deleted meanwhile
        with self.importing:
            earlier, batch = self.source().files, unused_path(self.folder / "files", str(time.time_ns()))
            with staged(batch, folder=True, durable=False) as stage:
                intake = Intake(stage, progress)
                intake.expect("The upload", len(loose), sum(path.stat().st_size for _, path in loose))
                folders = {inside + zip[0]: self._add_zip(intake, zip, earlier, inside, len(zips) == 1) for zip in zips}
                self._add_loose(intake, loose, earlier, zone)
                if not intake.files:
                    raise InputError("There were no files in what was dropped.")
                write_json(stage / "names.json", {name: path.name for name, path in intake.files.items()})
            self.edit(
                {"op": "add", "batch": batch.name, "count": len(intake.files), "time": time.time(), "zips": folders}
            )
        return sorted(earlier.keys() & intake.files.keys())

    def pin(self, before: list[Edit], pinned: list[Edit]) -> None:
        """Puts the pinned edits in the places of the first so many, unless those have changed meanwhile."""
        with self._changing() as record:
            places = [place for place, entry in enumerate(record["history"]) if entry["op"] != "add"]
            for place, old, new in zip(places, before, pinned, strict=False):
                if record["history"][place] == old:
                    record["history"][place] = new

    def keep_mask(self, mask: Image.Image) -> str:
        """Returns the digest by which an edit names it, so that the record stays short however much is painted."""
        mask.save(content := io.BytesIO(), "PNG")
        digest = hashlib.sha256(content.getvalue()).hexdigest()
        self.record()  # it may have been deleted meanwhile
        with staged(self.painted / f"{digest}.png") as stage:
            stage.write_bytes(content.getvalue())
        return digest

    def sweep_masks(self) -> None:
        """Removes those whose edits were undone. A new one may be about to get its edit from another process."""
        with suppress(InputError, OSError):
            if paths := list(self.painted.glob("*.png")):
                named = {edit.get("digest") for edit in self.edits()}
                for path in paths:
                    if path.stem not in named and time.time() - path.stat().st_mtime > _UNCLAIMED_SECONDS:
                        remove(path)

    def sweep(self) -> bool:
        """Removes the batches that a killed import left. Returns whether that leaves nothing of the dataset."""

        def strays() -> list[Path]:
            known = {entry["batch"] for entry in self.additions()}
            return [path for path in (self.folder / "files").glob("*") if path.name not in known]

        with suppress(Timeout, InputError):
            if strays() or not self.record()["history"]:
                with self.importing.acquire(timeout=0):
                    for path in strays():
                        remove(path)
                    return not self.record()["history"]
        return False

    def _change_end(self, change: Callable[[_Stored], _Stored | None]) -> _Stored | None:
        """Every drag of a box is an edit, and the others need not be encoded and decoded again for it.

        Returns the record as it was, or None if this could not be done.
        """
        with self.lock():
            if not ((before := self._stored()) and before.ends_in_history and (after := change(before))):
                return None
            with staged(self.folder / RECORD) as stage:
                stage.write_bytes(after.content)
            _last_seen(self.folder / RECORD)[:] = [after]
        return before

    def edit(self, edit: Edit) -> None:
        if not self._change_end(lambda stored: stored.extended(edit)):
            with self._changing() as record:
                record["history"].append(edit)

    def undo(self) -> Edit:
        if before := self._change_end(_Stored.shortened):
            undone: Edit = before.record["history"][-1]
        else:
            with self._changing() as record:
                if len(record["history"]) < 2:
                    raise InputError("There is nothing to undo.")
                undone = record["history"].pop()
        if undone["op"] == "add":
            remove(self.folder / "files" / undone["batch"])
        return dict(undone)

    def undo_addition(self) -> None:
        """Takes back the last one, though another window may have made an edit since."""
        with self._changing() as record:
            record["history"].remove(undone := self.additions()[-1])
        remove(self.folder / "files" / undone["batch"])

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
            with dataset.importing:
                write_json(dataset.folder / RECORD, record)
                yield dataset
        except BaseException:
            remove(dataset.folder)
            raise

    def delete(self, name: str) -> None:
        remove(self.get(name).folder)

    def sweep(self) -> None:
        for dataset in self.all():
            dataset.sweep_masks()
            if dataset.sweep():
                remove(dataset.folder)
