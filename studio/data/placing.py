"""Decides what added files are called in a dataset, and so whether each corrects an earlier file or joins them."""

import filecmp
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import count
from pathlib import Path, PurePosixPath

from studio.data.pictures.decode import is_picture
from studio.data.pictures.input_names import read_input_names
from studio.data.pictures.names import Name, fold, parse
from studio.data.pictures.regularisation import was_dropped_as_such
from studio.data.report import some
from studio.data.source import ZONES, input_zone, own_names, zone_number
from studio.errors import InputError

Files = Mapping[str, Path]

# Such a file speaks for many others, so one of the same name among mostly new files belongs to another set.
_INDEXES = (".json", ".jsonl", ".csv", ".tsv", ".xlsx", ".parquet", ".yaml", ".yml", ".names", "classes.txt")


def _same(one: Path, other: Path) -> bool:
    return filecmp.cmp(one, other, shallow=False)


def is_another_set(files: Files, earlier: Files, same_origin: bool) -> bool:
    """Whether names that recur do so by chance. The same origin is a ZIP or a folder of the same name."""
    shared = files.keys() & earlier.keys()
    if not (changed := [name for name in shared if not _same(files[name], earlier[name])]):
        return False
    half = min(len(files), len(earlier)) / 2
    if not same_origin:
        return len(shared) - len(changed) < half
    return len(shared) < half and any(name.lower().endswith(_INDEXES) for name in changed)


def _input_numbers(files: Iterable[str]) -> dict[str, int]:
    return read_input_names([parse(name) for name in files if is_picture(name)]).numbers


def names_inputs_otherwise(files: Files, earlier: Files) -> bool:
    """Whether they are pairs whose inputs would be counted on from the earlier ones', as reference/ after control2/."""
    if not earlier or not (own := _input_numbers(files)):
        return False
    if {parse(name).folder for name in own} & {name.rpartition("/")[0] for name in earlier}:
        return False
    together = _input_numbers({*earlier, *files})
    return any(together.get(name, 1) != number for name, number in (_input_numbers(earlier) | own).items())


def free_folder(stem: str, earlier: Files, inside: str = "") -> str:
    taken = {fold(name.removeprefix(inside).partition("/")[0]) for name in earlier}
    wishes = (stem if number == 1 else f"{stem} ({number})" for number in count(1))
    return inside + next(wish for wish in wishes if fold(wish) not in taken) + "/"


def _of_zone(files: Files, zone: str) -> set[str]:
    """Those that are of the zone's kind, however they came."""
    names = [parse(name) for name in files]
    numbers = _input_numbers(files)
    return {n.name for n in names if zone == (input_zone(numbers[n.name]) if n.name in numbers else _zone_of(n))}


def _zone_of(name: Name) -> str:
    if was_dropped_as_such(name.name):
        return "regularisation"
    number = zone_number(name.folder.partition("/")[0])
    return input_zone(number) if number and name.role == "input" else name.role


def stand_ins(files: Files, earlier: Files, zone: str | None) -> dict[str, str]:
    """For files that come without the folders they first came in: the earlier name that each takes over."""
    by_file = defaultdict(list)
    for name in earlier:
        by_file[fold(PurePosixPath(name).name)].append(name)
    prefix, found, unclear = f"{ZONES[zone]}/" if zone else "", {}, {}
    candidates = _of_zone(earlier, zone) if zone else {name for name in earlier if not was_dropped_as_such(name)}
    for name in files.keys() - earlier.keys():
        own = fold(name.removeprefix(prefix))
        matches = [other for other in by_file[own.rpartition("/")[2]] if f"/{fold(other)}".endswith(f"/{own}")]
        matches = [other for other in matches if other in candidates]
        if len(matches) == 1:
            found[name] = matches[0]
        elif matches:
            unclear[name] = matches
    if len(found) + len(unclear) + len(files.keys() & earlier.keys()) < len(files) / 2:
        found = {name: old for name, old in found.items() if not name.lower().endswith(_INDEXES)}
        unclear = {name: old for name, old in unclear.items() if not name.lower().endswith(_INDEXES)}
    # Several folders that mostly differ from the earlier ones are a new set, whose pictures are numbered alike.
    folders = {name.removeprefix(prefix).rpartition("/")[0] for name in files}
    if len(folders) > 1 and 2 * sum(_same(files[name], earlier[old]) for name, old in found.items()) <= len(found):
        return {}
    if unclear:
        name, matches = min(unclear.items())
        raise InputError(
            own_names(
                f"It is unclear which file {name} should stand in for: {some(matches)}. Nothing was added. "
                "Drop it inside a folder of the same name as before or, if it is new, in a folder of another name."
            )
        )
    return found
