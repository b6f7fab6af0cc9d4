"""Searches a dataset's rows for private details, and replaces those that the user wants replaced."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field

from studio.data.chat.model import Row
from studio.data.chat.private import CARD, EMAIL, KEY, PHONE, Hit, find, same_as
from studio.data.chat.turns import Turns
from studio.data.edits import FileChoice, choices, kind_of
from studio.data.report import Edit, Finding, Fix
from studio.progress import Progress
from studio.text import plural

KIND = "private-details"
_NOUNS = {EMAIL: "e-mail address", PHONE: "phone number", CARD: "card number", KEY: "key"}
_WORD = re.compile(r"[^\s\\\"',;:=()\[\]{}<>]{6,}")

Change = Callable[[str, str, str], str]
"""Gets a text, the name of the tool's argument that it is, and the turn before."""


class Redact(FileChoice):
    """It acts after all other edits, so it also covers corrections, another cut of a log and a file's next version."""

    words = "replacing the private details"
    op: Literal["redact"]
    keep: list[str] = Field(default_factory=list)
    """The values that stay. "@example.com" stands for every address there."""
    adds: bool = False
    """Those that were kept before stay as well."""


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
    parts = [
        f"{counts[kind]:,} e-mail addresses" if kind == EMAIL and counts[kind] > 1 else plural(counts[kind], noun)
        for kind, noun in _NOUNS.items()
        if counts[kind]
    ]
    return " and ".join(filter(None, (", ".join(parts[:-1]), parts[-1])))


class Redaction:
    """No finding names a value, because findings go into the run's log."""

    def __init__(self, rows: Sequence[Row], edits: Sequence[Edit], progress: Progress) -> None:
        self.found: dict[str, Found] = {}
        """What the rows that are in use hold or held."""
        self.keep: list[str] = []
        for made in (Redact.model_validate(edit) for edit in edits if kind_of(edit, [Redact])):
            self.keep = [*self.keep, *made.keep] if made.adds else made.keep
        self._keep = {same_as(value) for value in self.keep}
        self._hits: dict[tuple[str, str, str], list[Hit]] = {}
        self._kinds: dict[str, str] = {}
        self._replaced: set[str] = set()
        self._open: list[tuple[Row, list[str]]] = []
        self._changed = 0
        concerned = [self._search(row) for row in progress.each("Looking for private details", rows)]
        self._keys = {value for value, kind in self._kinds.items() if kind == KEY}
        choice = choices(edits, Redact)
        for row, has_hits in zip(rows, concerned, strict=True):
            if has_hits or self._keys:
                self._settle(row, choice(row.file) is not None)
        self._hits.clear()

    def _search(self, row: Row) -> bool:
        concerned = False

        def note(text: str, label: str, asked: str) -> str:
            nonlocal concerned
            if hits := find(text, label, asked):
                self._hits[text, label, asked], concerned = hits, True
                self._kinds |= {same_as(text[hit.start : hit.end]): hit.kind for hit in hits if hit.sure}
            return text

        _rewritten(row.turns, note)
        return concerned

    def _substituted(self, text: str, hits: list[Hit], new: Callable[[str, str], str]) -> str:
        """A value that its words gave away in one place is also known where it stands alone."""
        if self._keys:
            words = ((word.start(), word[0].rstrip(".")) for word in _WORD.finditer(text))
            bare = [(at, w) for at, word in words for w in (word, word.rstrip("?!")) if same_as(w) in self._keys]
            hits = hits + [Hit(at, at + len(word), KEY) for at, word in bare]
        parts, at = [], 0
        for start, end, *_ in sorted(hits, key=lambda hit: (hit.start, -hit.end)):
            if start >= at and (kind := self._kinds.get(same_as(text[start:end]))):
                parts += [text[at:start], new(kind, text[start:end])]
                at = end
        return "".join(parts) + text[at:]

    def _is_kept(self, same: str) -> bool:
        return same in self._keep or ("@" in same and same[same.rindex("@") :] in self._keep)

    def _settle(self, row: Row, replacing: bool) -> None:
        held: dict[str, Found] = {}
        marks: dict[str, str] = {}

        def mark(kind: str, value: str) -> str:
            same = same_as(value)
            if held.setdefault(same, Found(kind, value, kept=self._is_kept(same))).kept:
                return value
            # Two people in one conversation must stay two.
            number = 1 + sum(held[other].kind == kind for other in marks)
            return marks.setdefault(same, f"[{kind} {number}]" if number > 1 else f"[{kind}]")

        turns = _rewritten(row.turns, lambda *place: self._substituted(place[0], self._hits.get(place, []), mark))
        if marks and replacing:
            row.set_turns(turns)
            self._replaced.update(marks)
        if row.excluded:
            return
        for same, one in held.items():
            self.found.setdefault(same, one).rows += 1
        if marks and replacing:
            self._changed += 1
        elif marks:
            self._open.append((row, list(marks)))

    def hidden(self, text: str) -> str:
        """For what names a speaker or a file, as a customer's number may name both."""
        if not self._replaced:
            return text
        return self._substituted(
            text, find(text), lambda kind, value: f"[{kind}]" if same_as(value) in self._replaced else value
        )

    def findings(self) -> list[Finding]:
        findings = []
        if self._open:
            found = [self.found[same] for same in {same for _, values in self._open for same in values}]
            files, keys = sorted({row.file for row, _ in self._open}), [row.key for row, _ in self._open]
            message = f"{_counted(found)} in {plural(len(keys), 'row')}. A model can repeat what it is trained on."
            fix = Fix("Replace them", {"op": "redact", "files": files, "keep": self.keep})
            counts = {"found": dict(sorted(Counter(one.kind for one in found).items()))}
            findings.append(Finding(KIND, "warning", files, message, keys, [fix], counts))
        replaced = [one for same, one in self.found.items() if same in self._replaced]
        said = [f"Replaced in {plural(self._changed, 'row')}: {_counted(replaced)}."] if self._changed else []
        if kept := [one for one in self.found.values() if one.kept]:
            said.append(f"Kept, as you chose: {_counted(kept)}.")
        return [*findings, Finding(KIND, "note", [], " ".join(said))] if said else findings
