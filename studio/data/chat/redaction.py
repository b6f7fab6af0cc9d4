"""Searches a dataset's rows for private details, and replaces those that the user wants replaced."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field

from studio.data.chat.model import Row
from studio.data.chat.private import CARD, CARD_DETAILS, EMAIL, IBAN, KEY, LOCATION, PHONE, Hit, find, same_as
from studio.data.chat.turns import Turns
from studio.data.edits import FileChoice, choices, kind_of
from studio.data.report import Edit, Finding, Fix
from studio.progress import Progress
from studio.text import plural

KIND = "private-details"
OWN = "private"
"""The kind of the words that the user has listed."""
_NOUNS = {
    EMAIL: ("e-mail address", "e-mail addresses"),
    PHONE: ("phone number", "phone numbers"),
    CARD: ("card number", "card numbers"),
    CARD_DETAILS: ("card's expiry or code", "cards' expiries or codes"),
    IBAN: ("IBAN", "IBANs"),
    LOCATION: ("map location", "map locations"),
    KEY: ("key", "keys"),
    OWN: ("of your own words", "of your own words"),
}
_NOT_FOUND = "Names and postal addresses are not found unless you list them."
_SPACED_LETTER = r"[^\W_\u0e00-\u0eff\u2e80-\u9fff]"
"""Of a script that puts spaces between its words."""
_WORD = re.compile(r"[^\s\\\"',;:=()\[\]{}<>]{6,}")

Change = Callable[[str, str, str], str]
"""Gets a text, the name of the tool's argument that it is, and the turn before."""


class Redact(FileChoice):
    """It acts after all other edits, so it also covers corrections, another cut of a log and a file's next version."""

    words = "replacing the private details"
    op: Literal["redact"]
    keep: list[str] = Field(default_factory=list)
    """The values that stay. "@example.com" stands for every address there."""
    also: list[str] = Field(default_factory=list)
    """Words to replace as well, such as names or a street. They overrule `keep`."""
    adds: bool = False
    """What was kept or listed before still is."""


@dataclass
class Found:
    kind: str
    value: str
    """As it was first written."""
    rows: int = 0
    kept: bool = False


def _in_arguments(value: Any, name: str, change: Change) -> Any:
    if isinstance(value, dict):
        return {change(str(key), "", ""): _in_arguments(one, str(key), change) for key, one in value.items()}
    if isinstance(value, list):
        return [_in_arguments(one, name, change) for one in value]
    if isinstance(value, str | int) and (text := change(str(value), name, "")) != str(value):
        return text
    return value


def _rewritten(turns: Turns, change: Change) -> Turns:
    found, before = [], ""
    for turn in turns:
        found.append(new := turn | {"content": change(turn["content"], "", before)})
        if "reasoning_content" in turn:
            new["reasoning_content"] = change(turn["reasoning_content"], "", "")
        if "tool_calls" in turn:
            calls = turn["tool_calls"]
            new["tool_calls"] = [call | {"arguments": _in_arguments(call["arguments"], "", change)} for call in calls]
        before = turn["content"]
    return found


def _counted(found: Iterable[Found]) -> str:
    counts = Counter(one.kind for one in found)
    parts = [f"{counts[kind]:,} {nouns[counts[kind] > 1]}" for kind, nouns in _NOUNS.items() if counts[kind]]
    return " and ".join(filter(None, (", ".join(parts[:-1]), parts[-1])))


def _folded(text: str) -> str:
    return " ".join(text.casefold().split())


def _any_of(phrases: Iterable[str]) -> re.Pattern[str]:
    """As whole words, so that Jo leaves "job" alone. In a tool's result, a word may follow an escaped new line."""
    ways = []
    for phrase in sorted(phrases, key=len, reverse=True):
        start = rf"(?:(?<!{_SPACED_LETTER})|(?<=\\[nrt]))" if re.match(_SPACED_LETTER, phrase[0]) else ""
        end = f"(?!{_SPACED_LETTER})" if re.match(_SPACED_LETTER, phrase[-1]) else ""
        ways.append(start + r"\s+".join(map(re.escape, phrase.split())) + end)
    return re.compile("|".join(ways), re.IGNORECASE)


def is_kept(value: str, keep: Iterable[str]) -> bool:
    same = same_as(value)
    return any(same_as(one) in (same, "@" + same.rpartition("@")[2] if "@" in same else same) for one in keep)


def _mark(kind: str, number: int) -> str:
    return f"[{kind} {number}]" if number > 1 else f"[{kind}]"


class Redaction:
    """No finding names a value, because findings go into the run's log."""

    def __init__(
        self, rows: Sequence[Row], edits: Sequence[Edit], progress: Progress, speakers: Iterable[str] = ()
    ) -> None:
        self.found: dict[str, Found] = {}
        """What the rows that are in use hold or held."""
        self.keep: list[str] = []
        self.also: list[str] = []
        self.is_on = False
        for made in (Redact.model_validate(edit) for edit in edits if kind_of(edit, [Redact])):
            also = [phrase.strip() for phrase in made.also if phrase.strip()]
            self.keep = [*self.keep, *made.keep] if made.adds else made.keep
            self.also = [*self.also, *also] if made.adds else also
            self.is_on = self.is_on or made.files != []
        self._own = {same_as(_folded(phrase)) for phrase in self.also}
        self._own_words = _any_of(self.also) if self.also else None
        self._hits: dict[tuple[str, str, str], list[Hit]] = {}
        self._kinds: dict[str, str] = {}
        self._replaced: set[str] = set()
        self._open: list[tuple[Row, list[str]]] = []
        self._open_files: set[str] = set()
        """Also those whose rows are all left out, because the Data tab shows these too."""
        self._changed = 0
        self._hidden: dict[str, str] = {}
        self._hidden_counts = Counter[str]()
        concerned = [self._search(row) for row in progress.each("Looking for private details", rows)]
        self._keys = {value for value, kind in self._kinds.items() if kind == KEY}
        choice = choices(edits, Redact)
        for row, has_hits in zip(rows, concerned, strict=True):
            if has_hits or self._keys:
                self._settle(row, choice(row.file) is not None)
        self._hits.clear()
        for name in speakers:  # a number in place of a name is a phone's, however it is written
            if re.fullmatch(r"\W*(?:\d\W*){7,15}", name):
                self._kinds.setdefault(same_as(name), PHONE)

    def _same(self, value: str) -> str:
        return own if self._own and (own := same_as(_folded(value))) in self._own else same_as(value)

    def _find(self, text: str, label: str = "", asked: str = "") -> list[Hit]:
        """It also learns the kind of each value."""
        hits = find(text, label, asked)
        self._kinds |= {self._same(text[hit.start : hit.end]): hit.kind for hit in hits if hit.sure}
        for word in self._own_words.finditer(text) if self._own_words else ():
            hits.append(Hit(*word.span(), OWN))
            self._kinds.setdefault(self._same(word[0]), OWN)
        return hits

    def _search(self, row: Row) -> bool:
        concerned = False

        def note(text: str, label: str, asked: str) -> str:
            nonlocal concerned
            if hits := self._find(text, label, asked):
                self._hits[text, label, asked], concerned = hits, True
            return text

        _rewritten(row.turns, note)
        _rewritten(row.turns_as_read, note)
        return concerned

    def _substituted(self, text: str, hits: list[Hit], new: Callable[[str, str], str]) -> str:
        """A value that its words gave away in one place is also known where it stands alone."""
        if self._keys:
            words = ((word.start(), word[0].rstrip(".")) for word in _WORD.finditer(text))
            bare = [(at, w) for at, word in words for w in (word, word.rstrip("?!")) if same_as(w) in self._keys]
            hits = hits + [Hit(at, at + len(word), KEY) for at, word in bare]
        parts, at = [], 0
        for start, end, *_ in sorted(hits, key=lambda hit: (hit.start, -hit.end)):
            if start >= at and (kind := self._kinds.get(self._same(text[start:end]))):
                parts += [text[at:start], new(kind, text[start:end])]
                at = end
        return "".join(parts) + text[at:]

    def _is_kept(self, value: str) -> bool:
        return self._same(value) not in self._own and is_kept(value, self.keep)

    def _marked(self, turns: Turns) -> tuple[Turns, dict[str, Found], dict[str, str]]:
        """Also returns the values that they hold, and the marks of those that are not kept."""
        held: dict[str, Found] = {}
        marks: dict[str, str] = {}

        def mark(kind: str, value: str) -> str:
            same = self._same(value)
            if held.setdefault(same, Found(kind, value, kept=self._is_kept(value))).kept:
                return value
            # Two people in one conversation must stay two.
            return marks.setdefault(same, _mark(kind, 1 + sum(held[other].kind == kind for other in marks)))

        turns = _rewritten(turns, lambda *place: self._substituted(place[0], self._hits.get(place, []), mark))
        return turns, held, marks

    def _settle(self, row: Row, replacing: bool) -> None:
        turns, held, marks = self._marked(row.turns)
        if row.corrected and replacing:
            # The form shows the marks, so a correction holds them in place of the values. They still count.
            _, held_before, marks_before = self._marked(row.turns_as_read)
            for same, mark in marks_before.items():
                if mark in str(row.turns):
                    held[same], marks[same] = held_before[same], mark
        if marks and replacing:
            row.edit_turns(turns)
            self._replaced.update(marks)
        elif marks:
            self._open_files.add(row.file)
        if row.excluded:
            return
        for same, one in held.items():
            self.found.setdefault(same, one).rows += 1
        if marks and replacing:
            self._changed += 1
        elif marks:
            self._open.append((row, list(marks)))

    def hidden(self, text: str) -> str:
        """For what names a speaker or a file. A customer's number may name both, and be in no row that is read."""

        def mark(kind: str, value: str) -> str:
            if self._is_kept(value):
                return value
            if (same := self._same(value)) not in self._hidden:  # numbered, so that two files stay two
                self._hidden_counts[kind] += 1
                self._hidden[same] = _mark(kind, self._hidden_counts[kind])
            return self._hidden[same]

        return self._substituted(text, self._find(text), mark)

    def findings(self) -> list[Finding]:
        findings = []
        if self._open:
            found = [self.found[same] for same in {same for _, values in self._open for same in values}]
            files, keys = sorted({row.file for row, _ in self._open}), [row.key for row, _ in self._open]
            message = f"{_counted(found)} in {plural(len(keys), 'row')}. A model can repeat what it is trained on."
            edit = {"op": "redact", "files": sorted(self._open_files), "keep": self.keep, "also": self.also}
            counts = {"found": dict(sorted(Counter(one.kind for one in found).items()))}
            fixes = [Fix("Replace them", edit)]
            findings.append(Finding(KIND, "warning", files, f"{message} {_NOT_FOUND}", keys, fixes, counts))
        replaced = [one for same, one in self.found.items() if same in self._replaced]
        said = [f"Replaced in {plural(self._changed, 'row')}: {_counted(replaced)}."] if self._changed else []
        if kept := [one for one in self.found.values() if one.kept]:
            said.append(f"Kept, as you chose: {_counted(kept)}.")
        if absent := self._own - self.found.keys():
            said.append(f"In no row: {len(absent):,} of your own words.")
        if self._changed and not self._open:
            said.append(_NOT_FOUND)
        return [*findings, Finding(KIND, "note", [], " ".join(said))] if said else findings
