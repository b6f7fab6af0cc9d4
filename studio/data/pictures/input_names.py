"""Reads from the names which of a target's several inputs a file is: control2/a.png, a_1.png, a_ref.png or a zone.

One input leads: it is paired with the targets as an only input would be. The others are kept out of the pairing, and
join the pairs afterwards.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import NamedTuple

from studio.data.limits import MAX_INPUTS
from studio.data.pictures.names import Name, fold, parse, sure_role
from studio.data.pictures.pairing import pair_names
from studio.data.pictures.patterns import Couples
from studio.data.source import ZONES, zone_number

_INPUT = "input|control|ctrl|cond|condition|conditioning|source|src|start"
_REFERENCE = "ref|reference|style|material"
_KIND = rf"(?:(?:{_INPUT})|(?P<reference>{_REFERENCE}))s?(?:[-_ ]?(?:images?|imgs?|path))?(?:[-_ ]?(?P<number>\d+))?"
INPUT_FOLDER = re.compile(_KIND, re.IGNORECASE)
INPUT_WORD = re.compile(rf"(?:(?P<base>.*?)[-_. ])?{_KIND}", re.IGNORECASE)
INPUT_PREFIX = re.compile(
    rf"(?:(?:{_INPUT})|(?P<reference>{_REFERENCE}))(?P<number>\d+)?[-_. ](?P<base>.+)", re.IGNORECASE
)
# Beside only one other kind of picture, a drawing may as well be what is to be made.
_DRAWING = r"(?:(?:line[-_ ]?)?drawing|outline|scribble|wireframe)s?"
_DRAWING_FOLDER = re.compile(_DRAWING, re.IGNORECASE)
_DRAWING_WORD = re.compile(rf"(?:(.*?)[-_. ])?{_DRAWING}", re.IGNORECASE)
SERIES = re.compile(r"(.+)_(\d+)")
_TARGETS = re.compile(r"(?:^|/)(?:target|output|result|render)s?[-_ ]?0*(\d+)(?:/|$)", re.IGNORECASE)
_BARE = -1
# A higher number is a size or a year.
_HIGHEST = 99

Home = tuple[str, ...]


class _Slot(NamedTuple):
    """What a name says of its place among the inputs. They sort in the order of the inputs."""

    reference: bool
    number: int


Columns = dict[_Slot, list[Name]]


@dataclass
class InputNames:
    """Every `Name` here reads as if its file were a pair's only input."""

    leading: dict[str, Name] = field(default_factory=dict)
    further: dict[str, Name] = field(default_factory=dict)
    lettered: dict[str, Name] = field(default_factory=dict)
    """Beside house_a_0.png, the letter of house_a.png is part of its scene's name and says nothing of its side."""
    numbers: dict[str, int] = field(default_factory=dict)
    """Which input each file is, from 1. A file that is not here is a first input, if it is one at all."""
    shared: set[str] = field(default_factory=set)
    """It came as the only picture of its input, and is named after no pair."""
    references: set[str] = field(default_factory=set)
    """Its name calls it a reference."""
    unsaid: set[str] = field(default_factory=set)
    """It may as well be a finished picture, as x_0.png beside x.png or style1/ beside images/ may."""
    chosen: set[str] = field(default_factory=set)
    """The user has made it an input, so it joins its pair from wherever it lies."""

    def add(self, names: Iterable[Name], number: int, leads: bool = False) -> None:
        for name in names:
            (self.leading if leads else self.further)[name.name] = name
            self.numbers[name.name] = number

    def add_chosen(self, names: Iterable[Name]) -> None:
        """Each kind of these, going by its folder and the word that it ends in, becomes the next input."""
        for column in kinds_of([name for name in names if name.name not in self.numbers]).values():
            self.add(column, max(self.numbers.values(), default=1) + 1)
            self.chosen.update(name.name for name in column)


def kinds_of(names: Sequence[Name]) -> dict[str, list[Name]]:
    """By a pattern such as depth/* or *_depth."""
    endings = {name.name: found[0] if (found := re.search(r"[-_. ][^\W\d_]+$", name.stem)) else "" for name in names}
    counts, kinds = Counter((name.folder, endings[name.name]) for name in names), defaultdict(list)
    sizes = Counter(name.folder for name in names)
    for name in sorted(names, key=lambda name: name.name):
        ending = endings[name.name] if MAX_INPUTS * counts[name.folder, endings[name.name]] > sizes[name.folder] else ""
        ending = ending if counts[name.folder, ending] > 1 else ""
        folder = name.folder.rpartition("/")[2]
        kinds[f"*{ending}" if ending or not folder else f"{folder}/"].append(name)
    return kinds


def _as_input(name: Name, folders: Sequence[str], stem: str) -> Name:
    return replace(parse("/".join([*folders, f"{stem}.{name.suffix}"])), name=name.name, folder=name.folder)


def _as_drawing(name: Name) -> Name | None:
    *folders, last = name.folder.split("/")
    if sure_role(name):
        return None
    if _DRAWING_FOLDER.fullmatch(last):
        return _as_input(name, [*folders, "input"], name.stem)
    if found := _DRAWING_WORD.fullmatch(name.stem):
        return _as_input(name, [*folders, last] if last else [], f"{found[1]}_input" if found[1] else "input")
    return None


def _slot_of(found: re.Match[str] | None) -> _Slot | None:
    if not found or not (found["reference"] or found["number"]) or int(found["number"] or 0) > _HIGHEST:
        return None
    return _Slot(bool(found["reference"]), int(found["number"] or _BARE))


def _has_role(folder: str) -> bool:
    return bool(sure_role(parse(f"{folder}/1.png")))


class _Slots:
    """Gives a name's place among the inputs, and the name that it would have as an only input."""

    def __init__(self, names: Collection[Name]) -> None:
        possible = [name for name in names if sure_role(name) != "input" or name.folder_role == "target"]
        self._stems = {fold(stem) for name in possible for stem in (name.stem, name.base)}
        self._targets = {fold(name.stem) for name in names if name.folder_role == "target"}
        # input2/ beside target2/ is a second set.
        self._sets = {int(found[1]) for folder in {name.folder for name in names} if (found := _TARGETS.search(folder))}
        # So is style2/ with an input and its target inside.
        said = (name for name in names if name.word_role == "target" and len(name.word) > 1)
        self._whole = {(name.folder, fold(name.base)) for name in said if fold(name.stem) not in self._targets}
        self.in_folders: set[str] = set()

    def _by_folder(self, name: Name, folders: list[str]) -> tuple[_Slot, Name] | None:
        if (name.folder, fold(name.base)) in self._whole:
            return None
        for at in reversed(range(len(folders))):
            if slot := _slot_of(INPUT_FOLDER.fullmatch(folders[at])):
                if slot.number in self._sets or any(map(_has_role, folders[at + 1 :])):
                    return None
                self.in_folders.add(name.name)
                return slot, _as_input(name, [*folders[:at], "input", *folders[at + 1 :]], name.stem)
        return None

    def of(self, name: Name) -> tuple[_Slot, Name] | None:
        folders = name.folder.split("/") if name.folder else []
        if read := self._by_folder(name, folders):
            return read
        is_said = any(map(_has_role, folders))
        if (name.folder_role == "target" and is_said) or name.role == "mask":
            return None
        among_inputs = name.folder_role == "input" and is_said
        bare = (_Slot(False, _BARE), name) if sure_role(name) == "input" else None
        if among_inputs and fold(name.stem) in self._stems:
            return _Slot(False, _BARE), name
        # ref_3.png beside target_3.png is the reference of pair 3, and no third reference.
        if (found := INPUT_PREFIX.fullmatch(name.stem)) and fold(found["base"]) in self._stems:
            return (slot, _as_input(name, folders, f"input_{found['base']}")) if (slot := _slot_of(found)) else bare
        if (found := INPUT_WORD.fullmatch(name.stem)) and (slot := _slot_of(found)):
            stem = found["base"] if among_inputs else f"{found['base']}_input"
            return slot, _as_input(name, folders, stem if found["base"] else "input")
        if (found := SERIES.fullmatch(name.stem)) and fold(found[1]) in self._stems and int(found[2]) <= _HIGHEST:
            return _Slot(False, int(found[2])), _as_input(name, folders, found[1] + ("" if among_inputs else "_input"))
        return bare


def _numbered(columns: Columns) -> dict[_Slot, int]:
    """From 1, whether the names count from 0, from 1 or from a bare name. References come last."""
    scenes = {slot: {fold(name.base) for name in names} for slot, names in columns.items()}
    counted = sorted(slot for slot in columns if not slot.reference and slot.number != _BARE)
    bare, first = _Slot(False, _BARE), counted[0].number if counted else 1
    shift = 1 - first
    # control1/ with scenes that control/ lacks holds more first inputs.
    if (
        counted
        and bare in columns
        and (first > 1 or scenes[bare] & scenes[counted[0]] or len(columns[counted[0]]) == 1)
    ):
        shift = max(shift + 1, 0)
    numbers = {slot: slot.number + shift for slot in counted} | ({bare: 1} if bare in columns else {})
    references = sorted(slot for slot in columns if slot.reference)
    return numbers | {slot: number for number, slot in enumerate(references, max(numbers.values(), default=0) + 1)}


class _Reader:
    def __init__(
        self, names: Collection[Name], goes_forwards: Callable[[Couples], bool], batches: Mapping[str, int]
    ) -> None:
        self._batches = batches
        self.found, self._goes_forwards, self._slots = InputNames(), goes_forwards, _Slots(names)
        self._written = {name.name: name for name in names}
        self.zones: dict[int, list[Name]] = defaultdict(list)
        self.homes: dict[Home, Columns] = defaultdict(lambda: defaultdict(list))
        self._others: list[Name] = []
        slots = {name.name: self._slots.of(name) for name in names}
        cut = (found[1] for name in names if (found := slots[name.name]) and found[1].stem != name.stem)
        scenes = {fold(name.stem.removesuffix("_input")) for name in cut}
        for name in names:
            zone, *folders = name.folder.split("/")
            slot, read = slots[name.name] or (None, name)
            if len(read.word) == 1 and fold(read.stem) in scenes:
                read = self.found.lettered[name.name] = replace(read, word="", word_role="", base=read.stem)
            if number := zone_number(zone):
                self.zones[number].append(_as_input(name, [ZONES["input"], *folders], name.stem))
            elif slot:
                self.homes[read.scope][slot].append(read)
            else:
                self._others.append(read)
        self._find_drawings()
        self._scenes = {fold(stem) for name in self._others for stem in (name.stem, name.base)}
        self._pairs = len({(name.scope, fold(name.base)) for name in self._others})

    def _find_drawings(self) -> None:
        """With a reference and a target that are named as such, a scene's drawing can only be its first input."""
        homes = {home for home, columns in self.homes.items() if any(slot.reference for slot in columns)}
        led = (name for home in homes for slot, own in self.homes[home].items() if not slot.reference for name in own)
        wanting = {(n.scope, fold(n.base)) for n in self._others if n.scope in homes and sure_role(n) == "target"}
        wanting -= {(name.scope, fold(name.base)) for name in led}
        if wanting:
            others, self._others = self._others, []
            for name in others:
                if (read := _as_drawing(name)) and (read.scope, fold(read.base)) in wanting:
                    self.homes[read.scope][_Slot(False, _BARE)].append(read)
                else:
                    self._others.append(name)

    def _shared(self, names: Iterable[Name]) -> set[str]:
        """Of one input's pictures. Once most pairs have their own, a first lone one is more likely misnamed."""
        additions, shared, own = defaultdict(list), set[str](), 0
        for name in names:
            additions[self._batches.get(name.name, 0)].append(name)
        for _, (first, *more) in sorted(additions.items()):
            is_named = first.base and {fold(first.stem), fold(first.base)} & self._scenes
            if not more and not is_named and (shared or self._are_few(own)):
                shared.add(first.name)
            else:
                own += 1 + len(more)
        return shared

    def _are_few(self, own: int) -> bool:
        return not own or 2 * own < self._pairs

    def _is_shared(self, names: list[Name]) -> bool:
        """A shared picture is this input of most pairs."""
        return bool(shared := self._shared(names)) and self._are_few(len(names) - len(shared))

    def _is_unsaid(self, name: Name) -> bool:
        """x_0.png in no folder of inputs, which may as well be a frame or a variant of a result."""
        written = self._written[name.name]
        return (
            name.stem != written.stem
            and not sure_role(written)
            and not any(form.fullmatch(written.stem) for form in (INPUT_WORD, INPUT_PREFIX))
        )

    def _lead(self, columns: Columns) -> _Slot:
        return min(columns, key=lambda slot: (self._is_shared(columns[slot]), slot))

    def _targets(self, homes: dict[Home, Columns]) -> dict[Home, Couples]:
        """The pairs that each home's leading input would make. With none, the names mean something else."""
        leads = {name.name: name for columns in homes.values() for name in columns[self._lead(columns)]}
        couples: dict[Home, Couples] = defaultdict(list)
        for match in pair_names([*leads.values(), *self._others])[0]:
            if match.input.name in leads and match.target.name not in leads:
                couples[match.input.scope].append((match.input, match.target))
        return couples

    def _are_inputs(self, columns: Columns, couples: Couples) -> bool:
        """x_0.png and x_1.png, unless both are more finished than x.png: then they are two results of it."""
        if len(couples) < min(2, len(self._others)) or self._lead(columns).number or len(columns) > MAX_INPUTS:
            return False
        targets = {input.base: target for input, target in couples}
        sides = ([(name, targets[name.base]) for name in names if name.base in targets] for names in columns.values())
        return any(side and self._goes_forwards(side) for side in sides)

    def _are_strays(self, names: list[Name], pairs: int) -> bool:
        """input/1_2.png beside input/1.png, with no such file for most pairs, is a picture that lacks its target."""
        stems = (self._written[name.name].stem for name in names if name.name not in self._slots.in_folders)
        numbered = [stem for stem in stems if SERIES.fullmatch(stem) and not INPUT_WORD.fullmatch(stem)]
        return len(numbered) == len(names) < pairs / 2

    def _take(self, columns: Columns, couples: Couples) -> bool:
        """Returns whether they are several inputs."""
        numbers, lead = _numbered(columns), self._lead(columns)
        scenes = {fold(name.base) for name in columns[lead]}
        is_said = any(sure_role(target) for _, target in couples)
        if not is_said and any(map(self._is_unsaid, columns[lead])) and not self._are_inputs(columns, couples):
            return False
        # A folder of other scenes is a further batch of first inputs, and is paired by itself.
        beside = [
            slot
            for slot, names in columns.items()
            if numbers[slot] != numbers[lead] and not (lead.number == _BARE and self._are_strays(names, len(scenes)))
            if slot.reference or self._is_shared(names) or any(fold(name.base) in scenes for name in names)
        ]
        for slot in (*beside, *(slot for slot in columns if numbers[slot] == numbers[lead])) if beside else ():
            self.found.add(columns[slot], numbers[slot], leads=slot not in beside)
            self.found.references.update(name.name for name in columns[slot] if slot.reference)
            unsure = lead.reference and not is_said
            self.found.unsaid.update(name.name for name in columns[slot] if unsure or self._is_unsaid(name))
            if slot in beside:
                self.found.shared |= self._shared(columns[slot])
        return bool(beside)

    def _take_like(self, columns: Columns, model: Columns) -> None:
        """A folder that lacks one of the inputs numbers the others as the complete ones do."""
        numbers, lead = _numbered(model), self._lead(model)
        for slot, names in columns.items():
            self.found.add(names, numbers[slot], leads=numbers[slot] == numbers[lead])
            if numbers[slot] != numbers[lead]:
                self.found.shared |= self._shared(names)

    def _is_sure(self, columns: Columns) -> bool:
        """control1/ beside control2/ is two inputs, even where the targets are named otherwise."""
        slots = (slot for slot, names in columns.items() if names[0].name in self._slots.in_folders)
        return not self._lead(columns).reference and any(len(columns[slot]) > 1 for slot in slots)

    def by_folders(self) -> None:
        several = {home: columns for home, columns in self.homes.items() if len(columns) > 1}
        couples = self._targets(several) if several else {}
        with_targets = {name.scope for name in self._others if name.folder_role == "target" and sure_role(name)}
        homes_of_targets = {name.scope for name in self._others}
        models: dict[frozenset[_Slot], Columns] = {}
        for home, columns in sorted(self.homes.items(), key=lambda entry: (-len(entry[1]), entry[0])):
            model = next((one for slots, one in models.items() if columns.keys() < slots), None)
            has_pairs = home in several and (home in couples or (home in with_targets and self._is_sure(columns)))
            if model and home in homes_of_targets and columns.keys() != {_Slot(False, _BARE)}:
                self._take_like(columns, model)
            elif has_pairs and self._take(columns, couples.get(home, [])):
                models.setdefault(frozenset(columns), columns)
        # reference/wood.png above train/ and val/.
        below = with_targets & self.homes.keys()
        above = {own[:end] for own in below for end in range(len(own))} - with_targets
        for home in sorted(above & self.homes.keys()):
            inside = [self.homes[own] for own in below if own[: len(home)] == home]
            taken = (self.found.numbers.get(names[0].name, 1) for columns in inside for names in columns.values())
            free = count(max(taken) + 1)
            for slot, names in sorted(self.homes[home].items()):
                if (slot.reference or slot.number > 1) and self._is_shared(names):
                    # Where a set below shares a picture of the same kind, this one is no further input beside it.
                    below_it = (name.name for columns in inside for name in columns.get(slot, ()))
                    same = [self.found.numbers[name] for name in below_it if name in self.found.shared]
                    self.found.add(names, same[0] if same else next(free))
                    self.found.shared |= self._shared(names)

    def by_zones(self) -> None:
        lead = min((self.found.numbers[name] for name in self.found.leading), default=1)
        if not self.homes and self._is_shared(self.zones.get(1, [])):  # one room, and a chair for each pair
            lead = min((n for n, own in self.zones.items() if len(own) > 1 and not self._is_shared(own)), default=1)
        for number, names in self.zones.items():
            if (number, lead) != (1, 1):
                elsewhere = [own for name, own in self.found.further.items() if self.found.numbers[name] == number]
                self.found.add(names, number, leads=number == lead)
                if number != lead:
                    self.found.shared |= self._shared([*elsewhere, *names]) & {name.name for name in names}


def read_input_names(
    names: Collection[Name],
    goes_forwards: Callable[[Couples], bool] = lambda couples: True,
    batches: Mapping[str, int] | None = None,
) -> InputNames:
    """`goes_forwards` says whether the first of each couple may be the input, where no name does."""
    reader = _Reader(names, goes_forwards, batches or {})
    reader.by_folders()
    reader.by_zones()
    return reader.found if reader.found.numbers else InputNames()
