"""The rows of a dataset of conversations, as they are gathered."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from studio.data.account import Ledger
from studio.data.chat.speakers import SpeakerChoice
from studio.data.chat.turns import TEXT, Turns
from studio.data.edits import FileChoice
from studio.data.listing import ColumnChoice, Entry
from studio.data.report import Finding, Fix, Severity
from studio.data.text_files import is_held_out
from studio.files import digest_of
from studio.text import plural

ROW, MESSAGE = "row", "message"
TEXT_LOG = {MESSAGE: ""}
"""In place of the columns of a log that is no table."""


class JoinAnswers(FileChoice):
    """A list of texts is the lines of one answer, and not several answers."""

    words = "joining the answers' lines"
    op: Literal["join_answers"]


def _asked(turns: Turns) -> list[str]:
    return [turn["content"] for turn in turns if turn["role"] in ("user", TEXT)]


def question_group(turns: Turns) -> str:
    return digest_of([question.casefold().split() for question in _asked(turns)])


@dataclass(kw_only=True)
class Row(Entry):
    file: str
    turns: Turns
    messages: int = 0
    """How many messages it counts as, if the dataset has a log."""
    as_read: str = ""
    """Its identity before any correction or replacement."""
    turns_as_read: Turns = field(default_factory=list)
    """Empty unless a correction or a replacement has changed them."""
    corrected: bool = False
    stored_key: str = ""
    """What a run calls it, if its key spells a private detail."""

    def set_turns(self, turns: Turns) -> None:
        self.turns, self.identity, self.group = turns, digest_of(turns), question_group(turns)
        self.summary = " ".join(_asked(turns)[0][:300].split())

    def edit_turns(self, turns: Turns) -> None:
        self.turns_as_read = self.turns_as_read or self.turns
        self.set_turns(turns)

    def stored(self) -> dict[str, Any]:
        return super().stored() | {"id": self.stored_key or self.key, "turns": self.turns}


@dataclass
class Conversations:
    rows: list[Row] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    columns: dict[str, None] = field(default_factory=dict)
    readings: Counter[tuple[tuple[str, str], ...]] = field(default_factory=Counter)
    """How many rows were read with each choice of columns."""
    tables: list[ColumnChoice] = field(default_factory=list)
    ledger: Ledger = field(default_factory=Ledger)
    speakers: list[SpeakerChoice] = field(default_factory=list)

    @property
    def layout(self) -> str:
        parts = []
        for mapping, count in self.readings.most_common(3):
            if not mapping:
                parts.append(f"{plural(count, 'passage')} of plain text")
            elif dict(mapping) == TEXT_LOG:
                parts.append(f"{plural(count, 'conversation')} from a log of messages")
            else:
                columns = ", ".join(f"the {role} in '{column}'" for role, column in mapping)
                parts.append(f"{plural(count, 'row')} with {columns}")
        if not parts and any(choice.is_waiting for choice in self.speakers):
            return "The conversations are read once you say who the assistant is."
        return "; ".join(parts or ["No rows could be read"]) + "."

    def add(self, name: str, where: str, turns: Turns, mapping: Mapping[str, str]) -> Row:
        self.readings[tuple(mapping.items())] += 1
        row = Row(
            key=f"{name}, {where}",
            title=where.partition(" (")[0],
            identity="",
            held_out=is_held_out(name),
            file=name,
            sources=(name,),
            turns=turns,
        )
        row.set_turns(turns)
        row.as_read = row.identity
        self.rows.append(row)
        return row

    def refuse(self, name: str, problem: str) -> None:
        self.findings.append(Finding("bad-row", "error", [name], f"In {name}, {problem}. It is left out."))


def about(rows: list[Row], kind: str, severity: Severity, message: str, exclude: list[str] | None = None) -> Finding:
    label = "Keep one of each" if kind == "duplicate" else "Exclude them"
    fixes = [Fix(label, {"op": "exclude", "keys": exclude})] if exclude else []
    return Finding(kind, severity, sorted({row.file for row in rows}), message, [row.key for row in rows], fixes)
