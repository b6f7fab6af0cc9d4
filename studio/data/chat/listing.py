"""A dataset of conversations with the user's edits, before any model has seen it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

from studio.data.chat.corrections import Correct
from studio.data.chat.model import MESSAGE, JoinAnswers, Row
from studio.data.chat.pauses import Gap
from studio.data.chat.read import read_conversations
from studio.data.chat.redaction import Redact, Redaction
from studio.data.chat.speakers import Roles, Speaker, SpeakerChoice, plain_name
from studio.data.chat.turns import TEXT
from studio.data.edits import Columns, Mark
from studio.data.listing import Listing
from studio.data.report import Edit, Finding, some
from studio.data.source import Source
from studio.progress import Progress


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
        self.redaction = Redaction(self.entries, chosen.edits, progress)
        self.findings += [*self._absent_speakers(edits), *self.redaction.findings()]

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
            names = {name: shown for name in files if (shown := hidden(name)) != name}
            for row in self.entries:
                if row.file in names:
                    row.stored_key = row.key.replace(row.file, names[row.file])
