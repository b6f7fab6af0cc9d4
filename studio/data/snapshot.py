"""A run's own copy of its dataset, so that later edits, or changes to the user's files, cannot reach it."""

import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from studio.data.example import Example
from studio.data.listing import Listing, read_parts, write_parts
from studio.data.pictures.model import Item, Picture
from studio.errors import InputError
from studio.files import digest_of, file_digest, link_or_copy, staged
from studio.progress import Progress

RECORD = "dataset.json"
_SIDES = ("input", "target", "mask")
_ALWAYS_STORED = ("name", "path", "digest", "size", "half", "derived", "warp")


@dataclass(frozen=True)
class Snapshot:
    training: list[Item]
    held_out: list[Item]


def _lock(originals: Path) -> FileLock:
    """A shared copy has no link for a moment after it is made, and must not be taken for a spare one."""
    return FileLock(originals / ".lock")


def keep_picture(picture: Picture, folder: Path, originals: Path) -> dict[str, Any]:
    """Runs share one copy of each file through hard links, where the file system has them."""
    name = picture.digest[:32] + picture.path.suffix.lower()
    if not (originals / name).exists():
        with staged(originals / name, durable=False) as stage:
            shutil.copyfile(picture.path, stage)
            if file_digest(stage) != picture.digest:
                raise InputError(f"{picture.name} changed while it was being read. Start again.")
    if not (folder / name).exists():
        link_or_copy(originals / name, folder / name)
    stored = {field.name: getattr(picture, field.name) for field in fields(picture)} | {"path": name}
    # So that a run which uses nothing newer is stored as every release reads it.
    return {key: value for key, value in stored.items() if value or key in _ALWAYS_STORED}


def write_examples(
    parts: Mapping[str, Sequence[Example]], folder: Path, originals: Path, progress: Progress, **facts: Any
) -> None:
    def kept(example: Example) -> dict[str, Any]:
        stored = example.stored()
        if more := stored.get("more_inputs"):
            stored["more_inputs"] = [keep_picture(picture, folder, originals) for picture in more]
        return stored | {key: keep_picture(p, folder, originals) for key, p in stored.items() if isinstance(p, Picture)}

    for path in (folder, originals):
        path.mkdir(parents=True, exist_ok=True)
    with _lock(originals):
        phase = "Keeping a copy of the dataset"
        records = {part: [kept(one) for one in progress.each(phase, examples)] for part, examples in parts.items()}
    prints = {part: digest_of(sorted((one.content for one in examples), key=str)) for part, examples in parts.items()}
    write_parts(folder, records, fingerprints=prints, **facts)


def write_snapshot(snapshot: Snapshot, folder: Path, originals: Path, progress: Progress, inputs: int = 0) -> None:
    """With `inputs`, every input is kept, but only the first so many of each pair are read back."""
    write_examples(vars(snapshot), folder, originals, progress, **{"inputs_read": inputs} if inputs else {})


def check_snapshot(report: Listing[Any], folder: Path) -> None:
    """Reads the copy back, and refuses it unless it holds the very examples that the account was made of."""
    if not report.account:
        return
    record = read_parts(folder)
    for part, examples in report.parts().items():
        stored = record.get(part, [])
        files = [one[key]["path"] for one in stored for key in (*_SIDES, "picture") if isinstance(one.get(key), dict)]
        files += [picture["path"] for one in stored for picture in one.get("more_inputs", ())]
        same = [one["identity"] for one in stored] == [example.stored()["identity"] for example in examples]
        if not same or not all((folder / name).is_file() for name in files):
            raise InputError(
                f"The run's copy of the data disagrees with the inspection in its {part.replace('_', '-')} examples "
                f"({len(stored):,} copied, {len(examples):,} counted), so the run was not started."
            )


def kept_picture(stored: dict[str, Any], folder: Path) -> Picture:
    values: dict[str, Any] = {key: tuple(value) if isinstance(value, list) else value for key, value in stored.items()}
    return Picture(**values | {"path": folder / stored["path"]})


def read_snapshot(folder: Path) -> Snapshot:
    def item(stored: dict[str, Any]) -> Item:
        pictures: dict[str, Any] = {side: kept_picture(stored[side], folder) for side in _SIDES if stored[side]}
        more = stored.get("more_inputs", ())[: record["inputs_read"] - 1 if "inputs_read" in record else None]
        pictures["more_inputs"] = tuple(kept_picture(one, folder) for one in more)
        own = {key: value for key, value in stored.items() if key != "identity"}
        own["alternatives"] = tuple(stored.get("alternatives", ()))
        return Item(**own | pictures)

    record = read_parts(folder)
    return Snapshot([item(s) for s in record["training"]], [item(s) for s in record["held_out"]])


def release_originals(originals: Path) -> None:
    """Deletes the shared copies that no run links to any more. While a run is being made, that waits for next time."""
    if originals.is_dir():
        with suppress(Timeout), _lock(originals).acquire(timeout=0):
            for path in originals.glob("[!.]*"):
                if path.stat().st_nlink == 1:
                    path.unlink()
