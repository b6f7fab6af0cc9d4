"""The one model of a dataset: its examples, their edits and split, the findings, and the account of it all."""

import math
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from PIL import Image

from studio.data.account import BY_HAND, FILE, NOT_USED, PAPERWORK, Ledger, Tally
from studio.data.edits import Editing, Kinds, Mark
from studio.data.example import E, Example
from studio.data.report import Edit, Finding, Report, some, worst_first
from studio.data.source import is_paperwork, own_names
from studio.data.split import a_tenth, split_groups
from studio.files import digest_of, read_json, write_json
from studio.text import plural

# Notes of these kinds say that nothing was guessed or dropped. Any other finding rules out "No problems found".
_MERELY_INFORMING = {
    "classes",
    "duplicate",
    "missing-caption",
    "outdated-edit",
    "paperwork",
    "template",
    "tokenizer",
    "too-small",
}
RECORD = "dataset.json"
DELETED = "deleted in the editor"
_NO_LOSS = (BY_HAND, DELETED, PAPERWORK)
Chart = list[tuple[str, int]]


class Span(NamedTuple):
    text: str
    kind: str = ""
    """"trained", "cut", or "odd" and "even" for neighbours that are to be told apart."""


@dataclass(frozen=True)
class Detail:
    facts: str
    spans: Sequence[Span] = ()
    legend: Sequence[Span] = ()


@dataclass(kw_only=True)
class Entry(Example):
    key: str
    """Unique in its report. The page and a new edit refer to it."""
    title: str
    identity: str
    """Equal for equal content."""
    summary: str = ""
    group: str = ""
    """Shared by duplicates, which stay on one side of the split."""
    excluded: bool = False
    held_out: bool = False
    """Marked so by hand or by the dataset's own split."""

    @property
    def content(self) -> str:
        return self.identity

    def stored(self) -> dict[str, Any]:
        return {"id": self.key, "identity": self.identity}


T = TypeVar("T", bound=Entry)


@dataclass(frozen=True)
class ColumnChoice:
    """A table whose columns can be chosen by hand."""

    name: str
    """As the `files` of a `Columns` edit names it."""
    columns: list[str]
    mapping: dict[str, str]
    """Each role's column, or "" for none."""


@dataclass(kw_only=True)
class Listing(Report, Generic[E]):
    noun: ClassVar[str] = "example"
    checked: ClassVar[str] = ""
    """What was looked for, shown when nothing was found."""
    pictured: ClassVar[bool] = False
    roles: ClassVar[Mapping[str, str]] = {}
    """What the form calls each role that a column can have."""
    edit_kinds: ClassVar[Kinds] = (Mark,)

    layout: str = ""
    entries: list[E]
    """Excluded ones too."""
    findings: list[Finding] = field(default_factory=list)
    training: list[E] = field(default_factory=list)
    held_out: list[E] = field(default_factory=list)
    charts: dict[str, Chart] = field(default_factory=dict)
    columns: list[str] = field(default_factory=list)
    mapping: dict[str, str] = field(default_factory=dict)
    """All the tables' columns, and the column that most rows have for each role."""
    tables: list[ColumnChoice] = field(default_factory=list)
    ledger: Ledger = field(default_factory=Ledger)
    account: list[Tally] = field(default_factory=list)
    files_left_out: dict[str, str] = field(default_factory=dict)
    """Each with its reason."""
    editing: Editing[E] | None = None

    @property
    def usable(self) -> list[E]:
        return [entry for entry in self.entries if not entry.excluded]

    @property
    def count(self) -> int:
        return len(self.usable)

    @abstractmethod
    def detail(self, entry: E) -> Detail: ...

    def picture(self, entry: E, longest: int) -> Image.Image:
        raise NotImplementedError

    def parts(self) -> dict[str, list[E]]:
        """What a run keeps. Every part but the first is held out."""
        return {"training": self.training, "held_out": self.held_out}

    def units(self, entry: E) -> Mapping[str, int]:
        """What the example counts as in the account, apart from its files."""
        return {self.noun: 1}

    def replay(
        self, edits: Iterable[Edit], files: Iterable[str] = (), batches: Mapping[str, int] | None = None
    ) -> None:
        if all(entry.held_out for entry in self.entries):  # a dataset that merely has "test" in its name
            for entry in self.entries:
                entry.held_out = False
        self.editing = Editing(self.entries, self.edit_kinds, files, batches)
        self.editing.replay(edits)

    def rank(self, entry: E) -> Any:
        """The order in which examples are held out."""
        return entry.content

    def split(self, wanted: int | None, most: int, reluctance: Callable[[E], int] = lambda entry: 0) -> None:
        """With no number wanted, a tenth, up to `most`. Those with the least `reluctance` are held out first."""
        usable = self.usable
        wanted = a_tenth(len(usable), most) if wanted is None else wanted
        self.training, self.held_out = split_groups(
            usable, wanted, lambda group: min((reluctance(e), self.rank(e)) for e in group)
        )

    def _tallies(self) -> tuple[list[Tally], dict[str, str]]:
        """Of all but files, and for each file that an example uses, the best that became of such an example."""
        tallies, fates = {self.noun: Tally(self.noun)}, dict[str, str]()
        placed = {entry.key for part in self.parts().values() for entry in part}
        rest = [entry for entry in self.entries if entry.key not in placed and (entry.excluded or entry.left_out)]
        for part, entries in (*self.parts().items(), ("", rest)):
            for entry in entries:
                fate = (entry.left_out or BY_HAND) if not part else part if part == "training" else "held_out"
                for unit, count in self.units(entry).items():
                    _enter(tallies.get(unit) or tallies.setdefault(unit, Tally(unit)), fate, count)
                for name in entry.files_used:
                    fates.setdefault(name, fate)
        for unit in dict.fromkeys((*self.ledger.came, *self.ledger.left_out)):
            tally = tallies.setdefault(unit, Tally(unit))
            tally.came = self.ledger.came[unit]
            tally.left_out += self.ledger.left_out.get(unit, Counter())
        if self.noun not in self.ledger.came:
            tallies[self.noun].came = len(self.entries) + self.ledger.left_out.get(self.noun, Counter()).total()
        return list(tallies.values()), fates

    def settle(self, files: Collection[str]) -> None:
        """The last step of an inspection, after the split. It makes up the account, and names any file not in it."""
        (tallies, fates), tally, unnamed = self._tallies(), Tally(FILE, len(files)), []
        named = {name for finding in self.findings for name in finding.files}
        for name in files:
            fate = fates.get(name) or ("training" if name in self.ledger.consulted and self.training else "")
            fate = fate or self.ledger.unused.get(name) or (PAPERWORK if is_paperwork(name) else NOT_USED)
            _enter(tally, fate, 1)
            if fate not in ("training", "held_out"):
                self.files_left_out[name] = fate
            if fate == NOT_USED and name not in named and name not in self.ledger.consulted:
                unnamed.append(name)
        self.account = [tally, *tallies]
        found = [*self.findings, *self.ledger.findings(), *(self.editing.findings() if self.editing else ())]
        if unnamed:
            message = f"{plural(len(unnamed), 'file')} not used by this recipe: {some(unnamed)}."
            found.append(Finding("unused", "note", unnamed, message))
        found += [Finding("account", "error", [], problem) for problem in self.discrepancies()]
        self.findings = worst_first([replace(finding, message=own_names(finding.message)) for finding in found])

    def discrepancies(self) -> list[str]:
        """Each is a fault of the studio's, and a run does not start with one."""
        problems = [f"The account does not add up. {tally.sentence}" for tally in self.account if not tally.adds_up]
        if len({entry.key for entry in self.entries}) < len(self.entries):
            problems.append(f"Some {self.noun}s cannot be told apart, so the account cannot be trusted.")
        return problems

    @property
    def dropped(self) -> list[Tally]:
        """The account of what the studio, and not the user, has left out."""
        reasons = [Counter({r: n for r, n in t.left_out.items() if r not in _NO_LOSS}) for t in self.account]
        return [Tally(t.unit, t.came, left_out=own) for t, own in zip(self.account, reasons, strict=True) if own]

    @property
    def is_clean(self) -> bool:
        """Nothing was guessed or dropped."""
        return not self.dropped and all(f.severity == "note" and f.kind in _MERELY_INFORMING for f in self.findings)

    def left_out_note(self) -> str:
        """For a run: what the studio left out, if anything."""
        names = [name for name, why in self.files_left_out.items() if why not in _NO_LOSS]
        parts = [
            f"{tally.counted(count)} {'was' if count == 1 else 'were'} left out "
            f"({own_names(some(names)) if tally.unit == FILE else tally.reasons})."
            for tally in self.dropped
            for count in [tally.left_out.total()]
        ]
        return " ".join([*parts, "The log says why."]) if parts else ""

    def account_json(self) -> dict[str, Any]:
        return {tally.unit: tally.as_json() for tally in self.account}

    def as_json(self) -> dict[str, Any]:
        return super().as_json() | {"account": self.account_json(), "clean": self.is_clean}

    def refusals(self, wanted: int | None) -> list[str]:
        """Why it cannot be trained on, if it cannot."""
        if problems := self.discrepancies():
            return problems
        if not self.count:
            hint = "Everything is excluded." if self.entries else ""
            hint = self.findings[0].message if self.findings else hint
            return [f"The dataset has no {self.noun}s to train on. {hint}".strip()]
        if not self.training:
            return [f"Every {self.noun} is marked as held out, which leaves none to train on."]
        if (wanted or 0) >= self.count:
            return [f"The setting 'held_out' is {wanted}, but there are only {plural(self.count, self.noun)}."]
        return []


def _enter(tally: Tally, fate: str, count: int) -> None:
    if fate == "training":
        tally.training += count
    elif fate == "held_out":
        tally.held_out += count
    elif count:
        tally.left_out[fate] += count


def spare_copies(entries: Iterable[T], content: Callable[[T], str] = lambda entry: entry.identity) -> list[str]:
    """The keys of those whose content an earlier one has."""
    firsts: dict[str, str] = {}
    return [entry.key for entry in entries if firsts.setdefault(content(entry), entry.key) != entry.key]


def named_split(name: str) -> str:
    """ "val", "test" or "train" if the file's name or one of its folders says so."""
    path = PurePosixPath(name.lower())
    stem = path.stem.replace("-", "_").replace(".", "_").split("_")
    shard = all(word.isdecimal() or word == "of" for word in stem[1:])
    # web_dev.csv is about the web. These two are splits only where they stand alone.
    ends = [word for word in (stem[0], stem[-1]) if shard or word.rstrip("0123456789") not in ("dev", "eval")]
    for word in (*ends, *reversed(path.parent.parts)):
        word = word.rstrip("0123456789")
        if word in ("val", "valid", "validation", "dev", "eval"):
            return "val"
        if word in ("test", "testing", "train", "training"):
            return word.removesuffix("ing")
    return ""


def histogram(values: Iterable[int], bars: int = 10) -> Chart:
    values = list(values)
    if not values:
        return []
    rough = max(1, (max(values) - min(values) + 1) / bars)
    width = next(w for m in (1, 2, 5, 10) if (w := m * 10 ** math.floor(math.log10(rough))) >= rough)
    counts = Counter(value // width for value in values)
    return [
        (f"{band * width:,} to {(band + 1) * width - 1:,}" if width > 1 else f"{band:,}", counts[band])
        for band in range(min(counts), max(counts) + 1)
    ]


def write_parts(folder: Path, parts: Mapping[str, Sequence[Mapping[str, Any]]], **facts: Any) -> None:
    """A run's own copy of its examples, each with an `identity`, under "training", "held_out" and so on."""
    prints = {part: digest_of(sorted(one["identity"] for one in examples)) for part, examples in parts.items()}
    write_json(folder / RECORD, {"fingerprints": prints, **facts, **parts})


def read_parts(folder: Path) -> dict[str, Any]:
    return dict(read_json(folder / RECORD))
