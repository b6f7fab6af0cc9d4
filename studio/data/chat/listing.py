"""A dataset of conversations with the user's edits, before any model has seen it."""

import json
import zipfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

from studio.data.chat.corrections import Correct
from studio.data.chat.model import MESSAGE, JoinAnswers, Row, question_group
from studio.data.chat.pauses import Gap
from studio.data.chat.read import read_conversations, unknown_tool_findings
from studio.data.chat.redaction import Redact, Redaction
from studio.data.chat.speakers import Roles, Speaker, SpeakerChoice, plain_name
from studio.data.chat.turns import TEXT, Turns
from studio.data.edits import Columns, Mark
from studio.data.listing import Listing
from studio.data.report import Edit, Finding, some
from studio.data.source import Source
from studio.files import staged
from studio.progress import Progress


def _join_groups(rows: Sequence[Row]) -> None:
    """A row whose question was edited stays with those that asked the same before, and joins those that do now."""
    parents: dict[str, str] = {}

    def root(group: str) -> str:
        while group in parents:
            parents[group] = parents.get(parents[group], parents[group])
            group = parents[group]
        return group

    for row in rows:
        if row.turns_as_read and (before := root(question_group(row.turns_as_read))) != (now := root(row.group)):
            parents[before] = now
    for row in rows:
        row.group = root(row.group)


def _as_record(turns: Turns) -> dict[str, Any]:
    """In OpenAI's form, which other trainers read."""
    if turns[0]["role"] == TEXT:
        return {"text": turns[0]["content"]}
    messages = [{key: value for key, value in turn.items() if key != "tools"} for turn in turns]
    for message in messages:
        if "weight" in message:
            message["weight"] = 0
        if "tool_calls" in message:
            message["tool_calls"] = [{"type": "function", "function": call} for call in message["tool_calls"]]
    return {"messages": messages} | ({"tools": turns[0]["tools"]} if "tools" in turns[0] else {})


@dataclass(kw_only=True)
class ConversationListing(Listing[Row]):
    noun = "row"
    checked = "bad rows, duplicates, private details, and rows that are cut off or have nothing to train on"
    edit_kinds = (Mark, Columns, Speaker, Roles, Gap, JoinAnswers, Correct, Redact)
    sees: ClassVar[bool] = False
    """Pictures in the rows are read."""
    roles: ClassVar[Mapping[str, str]] = {
        "prompt": "Question",
        "input": "Added to the question",
        "response": "Answer",
        "system": "System prompt",
        "messages": "Or a whole conversation",
        TEXT: "Or plain text",
    }

    speakers: list[SpeakerChoice] = field(default_factory=list)
    redaction: Redaction | None = None

    def units(self, entry: Row) -> Mapping[str, int]:
        return {self.noun: 1, MESSAGE: entry.messages} if entry.messages else {self.noun: 1}

    def read(self, source: Source, columns: str, progress: Progress, edits: Sequence[Edit] = ()) -> None:
        """`edits` are those that settings make. They follow the dataset's own, and are not stored."""
        chosen = replace(source, edits=[*source.edits, *edits])
        found = read_conversations(chosen, columns, progress, self.sees)
        self.layout, self.entries, self.findings = found.layout, found.rows, found.findings
        self.ledger, self.tables, self.speakers = found.ledger, found.tables, found.speakers
        usual = dict(found.readings.most_common(1)[0][0]) if found.readings else {}
        self.columns, self.mapping = list(found.columns), {role: usual.get(role, "") for role in self.roles}
        self.replay(source.edits, source.files, source.batches)
        names = (name for choice in self.speakers for name in choice.counts)
        self.redaction = Redaction(self.entries, chosen.edits, progress, names)
        _join_groups(self.entries)
        self.findings += [*self._absent_speakers(edits), *self.redaction.findings()]
        self.findings += unknown_tool_findings(self.usable)

    def rank(self, entry: Row) -> str:
        """Its content before any edit, so that a correction or a replacement leaves it on its side of the split."""
        return entry.as_read if entry.turns_as_read else entry.content

    def as_trained(self, row: Row) -> Turns:
        return row.turns

    def write_rows(self, path: Path) -> None:
        """A ZIP whose files' names keep the split when it is read again."""
        with staged(path, durable=False) as stage, zipfile.ZipFile(stage, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, rows in (("train.jsonl", self.training), ("validation.jsonl", self.held_out)):
                if lines := [json.dumps(_as_record(self.as_trained(row)), ensure_ascii=False) for row in rows]:
                    archive.writestr(name, "\n".join(lines) + "\n")

    def _absent_speakers(self, edits: Sequence[Edit]) -> list[Finding]:
        present = {plain_name(name) for choice in self.speakers for name in choice.counts}
        if not (
            absent := [name for edit in edits for name in edit.get("roles", ()) if plain_name(name) not in present]
        ):
            return []
        return [Finding("speakers", "warning", [], f"Nobody in the data is called {some(absent)}.")]

    def settle(self, files: Collection[str]) -> None:
        super().settle(files)
        if self.redaction:
            hidden = self.redaction.hidden
            self.findings = [replace(finding, message=hidden(finding.message)) for finding in self.findings]
            if self.redaction.is_on:
                names = {name: hidden(name) for name in dict.fromkeys(row.file for row in self.entries)}
                for row in self.entries:
                    if names[row.file] != row.file:
                        row.stored_key = row.key.replace(row.file, names[row.file])

    def left_out_note(self) -> str:
        note = super().left_out_note()
        return self.redaction.hidden(note) if self.redaction else note
