"""Sorts new pictures, which have no targets, into the inputs of a run that reads several."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from studio.data.pictures.input_names import INPUT_FOLDER, INPUT_PREFIX, INPUT_WORD, SERIES
from studio.data.pictures.names import Name, fold, folder_role, parse, sure_role

_ENDING = re.compile(r"[-_. ][^\W\d_]+$")


class _Kind(NamedTuple):
    """What a name says of its place among the inputs."""

    reference: bool
    number: int
    by_ending: bool = False


_UNNUMBERED = -1
_Columns = dict[_Kind, list[Name]]


@dataclass(frozen=True)
class SortedInputs:
    by_number: dict[int, list[Name]]
    """Each `Name` reads as if its file were the only input."""
    others: list[str]
    """Such as the targets, if a whole dataset was given."""


def _kind(found: re.Match[str] | None) -> _Kind | None:
    if found and (found["reference"] or found["number"]):
        return _Kind(bool(found["reference"]), int(found["number"] or _UNNUMBERED))
    return None


def _read(name: Name, series: Collection[str], shared: int) -> tuple[_Kind, Name] | None:
    """The first `shared` folders hold all of the pictures, so they tell none apart."""

    def renamed(folders: list[str], stem: str) -> Name:
        return replace(parse("/".join([*folders, f"{stem}.{name.suffix}"])), name=name.name)

    folders = name.folder.split("/") if name.folder else []
    for at in reversed(range(shared, len(folders))):
        if kind := _kind(INPUT_FOLDER.fullmatch(folders[at])):
            return kind, renamed([*folders[:at], "input", *folders[at + 1 :]], name.stem)
        if folder_role(folders[at]) and sure_role(name):
            break
    if sure_role(name) in ("target", "mask"):
        return None
    for form in (INPUT_WORD, INPUT_PREFIX):
        if (found := form.fullmatch(name.stem)) and (kind := _kind(found)):
            return kind._replace(by_ending=not kind.reference), renamed(folders, f"{found['base'] or ''}_input")
    if (found := SERIES.fullmatch(name.stem)) and fold(found[1]) in series:
        return _Kind(False, int(found[2]), True), renamed(folders, f"{found[1]}_input")
    return None


def _are_sets(endings: _Columns, count: int) -> bool:
    """As opposed to a series, such as frame_0 to frame_5."""
    numbers = [kind.number for kind in endings]
    scenes = {frozenset(fold(name.base) for name in names) for names in endings.values()}
    return max(numbers) + (0 in numbers) <= count or (len(scenes) == 1 and len(scenes.pop()) > 1)


def _columns(names: Sequence[Name], count: int, by_endings: bool) -> _Columns:
    series, columns = {fold(name.stem[:-2]) for name in names if name.stem.endswith("_0")}, defaultdict(list)
    shared = len(os.path.commonprefix([name.name.split("/")[:-1] for name in names]))  # noqa: RUF071
    for kind, name in filter(None, (_read(name, series, shared) for name in names)):
        columns[kind].append(name)
    endings = {kind: column for kind, column in columns.items() if kind.by_ending}
    are_inputs = by_endings and endings and _are_sets(endings, count)
    return {kind: column for kind, column in columns.items() if are_inputs or not kind.by_ending}


def _numbers(kinds: Collection[_Kind], references: Sequence[bool], main: int, after_plain: bool) -> dict[_Kind, int]:
    """From 1, whether the names count from 0, from 1 or from a bare name. What is called a reference goes to one."""
    first = min((kind.number for kind in kinds if not kind.reference), default=1)
    shift = int(first == 0) + int(first < 2 and after_plain)
    numbers = {kind: kind.number + shift for kind in kinds if not kind.reference}
    free = [n for n in range(1, len(references) + len(kinds) + 1) if n != main and n not in numbers.values()]
    free.sort(key=lambda number: not (number <= len(references) and references[number - 1]))
    return numbers | dict(zip(sorted(kind for kind in kinds if kind.reference), free, strict=False))


def sort_inputs(names: Sequence[str], references: Sequence[bool], main: int, by_endings: bool) -> SortedInputs:
    """A picture whose name says nothing is input `main`. `by_endings` is whether x_0 and x_1 may be two inputs."""
    parsed = [*map(parse, names)]
    columns = _columns(parsed, len(references), by_endings)
    placed = {name.name for column in columns.values() for name in column}
    plain = [name for name in parsed if name.name not in placed and sure_role(name) not in ("target", "mask")]
    said = [name for name in plain if sure_role(name) == "input"]
    # control/ comes before a control1/ of the same scenes.
    counted = {fold(name.base) for kind, column in columns.items() if not kind.reference for name in column}
    numbers = _numbers(columns, references, main, any(fold(name.base) in counted for name in said))
    by_number = defaultdict[int, list[Name]](list)
    for kind, column in columns.items():
        by_number[numbers[kind]] += column
    if plain and main not in by_number:
        by_number[main] = said if any(name.folder_role for name in said) else plain
    if len(by_number) < 2:
        return SortedInputs({main: parsed}, [])
    used = {name.name for column in by_number.values() for name in column}
    return SortedInputs(dict(by_number), [name for name in names if name not in used])


def without_input_folder(name: str) -> str:
    """A result that was put into control1/ would pass for an input."""
    *folders, file = name.split("/")
    for at in reversed(range(len(folders))):
        if INPUT_FOLDER.fullmatch(folders[at]) or folder_role(folders[at]) == "input":
            return "/".join([*folders[:at], *folders[at + 1 :], file])
    return name


def _scenes(column: Sequence[Name]) -> Iterator[list[str]]:
    """For each, what its scene may be called. A word that all of them end in, as in a_wood.png, is not part of that."""
    is_common = len({fold(found[0]) if (found := _ENDING.search(name.stem)) else "" for name in column}) == 1
    for name in column:
        base = name.base if len(name.word) > 1 else name.stem  # house_a and house_b are two scenes
        is_cut = is_common and len(column) > 1
        yield [*dict.fromkeys(map(fold, (name.stem, base, _ENDING.sub("", name.stem) if is_cut else base)))]


def match_inputs(leading: Sequence[Name], column: Sequence[Name]) -> dict[str, list[str]]:
    """For each leading picture, those of the column that are named most like it. Only a single one is a match."""
    named = defaultdict[str, list[Name]](list)
    for name, scenes in zip(column, _scenes(column), strict=True):
        for scene in scenes:
            named[scene].append(name)
    scopes, found = {name.scope for name in leading}, {}
    for name, scenes in zip(leading, _scenes(leading), strict=True):
        # A folder that has leading pictures of its own keeps its other inputs for those. Its ref.png serves them all.
        alike = (named.get(scene, []) for scene in (*scenes, ""))
        near = ([one for one in same if one.scope == name.scope or one.scope not in scopes] for same in alike)
        candidates = next(filter(None, near), [])
        likeness = [(one.scope == name.scope, _shared_end(one, name), one.suffix == name.suffix) for one in candidates]
        found[name.name] = [one.name for one, like in zip(candidates, likeness, strict=True) if like == max(likeness)]
    if len(column) == 1 and not (column[0].base and any(found.values())):  # named after no scene, so it serves all
        return {name.name: [column[0].name] for name in leading}
    return found


def _shared_end(one: Name, other: Name) -> int:
    """How many folders they have in common, counted from the files upwards."""
    return len(os.path.commonprefix([one.scope[::-1], other.scope[::-1]]))  # noqa: RUF071
