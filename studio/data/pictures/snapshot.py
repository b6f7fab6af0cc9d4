"""A run's own copy of its dataset, so that later edits, or changes to the user's files, cannot reach it."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from studio.data.pictures.model import Item, Picture
from studio.errors import InputError
from studio.files import digest_of, file_digest, link_or_copy, read_json, staged, write_json
from studio.progress import Progress

RECORD = "dataset.json"
_SIDES = ("input", "target", "mask")


@dataclass(frozen=True)
class Snapshot:
    training: list[Item]
    held_out: list[Item]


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
    return vars(picture) | {"path": name}


def write_snapshot(snapshot: Snapshot, folder: Path, originals: Path, progress: Progress) -> None:
    folder.mkdir(parents=True)
    record: dict[str, Any] = {"fingerprints": {}}
    for part, items in vars(snapshot).items():
        record[part] = [
            vars(item) | {side: keep_picture(p, folder, originals) for side in _SIDES if (p := getattr(item, side))}
            for item in progress.each("Keeping a copy of the dataset", items)
        ]
        contents = [[item.caption, item.repeats, *(p.identity for p in item.pictures)] for item in items]
        record["fingerprints"][part] = digest_of(sorted(contents, key=str))
    write_json(folder / RECORD, record)


def kept_picture(stored: dict[str, Any], folder: Path) -> Picture:
    return replace(
        Picture(**stored), path=folder / stored["path"], size=tuple(stored["size"]), warp=tuple(stored["warp"])
    )


def read_snapshot(folder: Path) -> Snapshot:
    def item(stored: dict[str, Any]) -> Item:
        pictures: dict[str, Any] = {side: kept_picture(stored[side], folder) for side in _SIDES if stored[side]}
        return Item(**stored | pictures)

    record = read_json(folder / RECORD)
    return Snapshot([item(s) for s in record["training"]], [item(s) for s in record["held_out"]])


def release_originals(originals: Path) -> None:
    """Deletes the shared copies that no run links to any more."""
    for path in originals.glob("[!.]*"):
        if path.stat().st_nlink == 1:
            path.unlink(missing_ok=True)
