"""A dataset's files by name, wherever they really lie, so that every reader sees one kind of thing."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from studio.data import limits
from studio.data.edits import Encoding, choices, kind_of
from studio.data.report import Edit
from studio.errors import InputError
from studio.files import digest_of, scratch_folder
from studio.progress import Progress
from studio.text import decoded

_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "_latent_cache", "_t_e_cache"}

# Files from a drop zone for one kind of picture go under these folders, which overrule any other clue.
ZONES = {"input": "_input", "target": "_target"} | {f"input{n}": f"_input{n}" for n in range(2, limits.MAX_INPUTS + 1)}
_INPUT_ZONES = {folder: int(zone[5:] or 1) for zone, folder in ZONES.items() if zone != "target"}
ZONES["regularisation"] = "_regularisation"
_LATER = "second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth"
_ZONE_WORDS = {"_input": "input", "_target": "target", "_regularisation": "regularisation file"} | {
    f"_input{number}": f"{word} input" for number, word in enumerate(_LATER.split(), 2)
}


@dataclass
class Source:
    name: str
    files: dict[str, Path]
    """Relative names, with forward slashes, to the files on disk."""
    edits: list[Edit] = field(default_factory=list)
    table: str | None = None
    """Set when the user named one table: only its rows count."""
    cache: Path | None = None
    read_only: bool = False
    """Nothing may be added to the cache."""
    batches: dict[str, int] = field(default_factory=dict)
    """For each file that was added later, which addition first brought its name, counted from 1."""
    kept: dict[object, Any] = field(default_factory=dict)
    """What an inspection may keep for the next one. It lasts for as long as the files stay the same."""
    is_folder: bool = False
    """Its name is a folder's, which may say something of the files, and not a title."""
    replaced: list[tuple[str, Path]] = field(default_factory=list)
    """Earlier files that later ones of the same name stand in for."""
    renewed: dict[str, int] = field(default_factory=dict)
    """For each name that came more than once, the last addition that brought it."""
    painted: Path | None = None
    """The folder of a kept dataset's painted masks."""
    proposals: Path | None = None
    """Where a kept dataset has the boxes that a model proposed, if there are any."""


def stamp_of(path: Path) -> tuple[int, ...]:
    """Changes whenever the file is replaced. Empty if there is none."""
    try:
        stat = path.stat()
    except OSError:
        return ()
    return stat.st_ino, stat.st_size, stat.st_mtime_ns


def zone_number(folder: str) -> int:
    """Which input a zone's folder holds, from 1. For any other folder, 0."""
    return _INPUT_ZONES.get(folder, 0)


def input_zone(number: int) -> str:
    return f"input{number}" if number > 1 else "input"


def is_clutter(name: str) -> bool:
    """What operating systems and other trainers leave among a user's files."""
    parts = name.lower().split("/")
    return parts[-1].endswith(".npz") or any(part.startswith(".") or part in _CLUTTER for part in parts)


def is_paperwork(name: str) -> bool:
    """What describes a dataset without being part of it."""
    file = name.lower().rpartition("/")[2]
    if file in ("dataset_info.json", "dataset_infos.json", "dataset_dict.json"):
        return True
    # A table is data whatever it is called.
    return bool(re.fullmatch(r"(readme|licen[sc]e|notice)(([.-][\w-]+)?\.(md|txt|rst|html|pdf))?", file))


def own_names(text: str) -> str:
    """The zones' folders are the studio's, and a user knows a file only by the name that they gave it."""
    worded = re.sub(rf"(?<![\w/.-])({'|'.join(ZONES.values())})/", lambda found: f"the {_ZONE_WORDS[found[1]]} ", text)
    return re.sub(r"^the (?=((\w+ )?input|target|regularisation) .*\.$)", "The ", worded) if worded != text else text


def check_totals(what: str, files: int, size: int) -> None:
    if files > limits.MAX_FILES:
        raise InputError(
            f"{what} holds more than {limits.MAX_FILES:,} files, the limit. Split it or choose a sub-folder."
        )
    if size > limits.MAX_BYTES:
        raise InputError(f"{what} holds more than {limits.MAX_BYTES // 10**9} GB, the limit. Split it.")


def check_depth(what: str, name: str) -> None:
    if name.count("/") > limits.MAX_FOLDER_DEPTH:
        raise InputError(f"{what} nests folders more than {limits.MAX_FOLDER_DEPTH} deep, the limit: {name[:120]}")


def _walk(folder: Path, prefix: str, above: tuple[str, ...], skip: str) -> Iterator[tuple[str, os.DirEntry[str]]]:
    real = os.path.realpath(folder)
    if real in above or (above and real == skip):  # a link that loops, or the studio's own workspace
        return
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if is_clutter(entry.name):
            continue
        if entry.is_dir():
            check_depth(above[0] if above else real, prefix + entry.name + "/")
            yield from _walk(Path(entry.path), prefix + entry.name + "/", (*above, real), skip)
        elif entry.is_file():
            yield prefix + entry.name, entry


def scan_folder(folder: Path, progress: Progress, skip: Path | None = None) -> dict[str, Path]:
    files, size = {}, 0
    try:
        for name, entry in _walk(folder, "", (), str(skip)):
            files[name], size = Path(entry.path), size + entry.stat().st_size
            check_totals(str(folder), len(files), size)
            progress.update("Listing files", len(files))
    except OSError as error:
        raise InputError(f"{error.filename} cannot be read: {error.strerror}.") from error
    return files


def with_chosen_encodings(source: Source) -> Source:
    """Files whose encoding the user has named are replaced by copies in UTF-8, so that no reader need know."""
    made = [edit for edit in source.edits if kind_of(edit, [Encoding])]
    if not made:
        return source
    if source.kept.get("encodings", [None])[0] != made:
        chosen, files = choices(made, Encoding), dict(source.files)
        for name, path in source.files.items():
            if (choice := chosen(name)) and choice.files is not None and not decoded(path.read_bytes()).is_unicode:
                files[name] = scratch_folder() / (digest_of(str(path), choice.name) + path.suffix)
                files[name].write_bytes(path.read_bytes().decode(choice.name, "replace").encode())
        source.kept["encodings"] = made, files, {}
    return replace(source, files=source.kept["encodings"][1], kept=source.kept["encodings"][2])
