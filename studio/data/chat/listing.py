"""A dataset of conversations with the user's edits, before any model has seen it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from studio.data.chat.logs import Speaker
from studio.data.chat.model import MESSAGE, JoinAnswers, Row
from studio.data.chat.read import read_conversations
from studio.data.chat.turns import TEXT
from studio.data.edits import Columns, Mark
from studio.data.listing import Listing
from studio.data.source import Source
from studio.progress import Progress


@dataclass(kw_only=True)
class ConversationListing(Listing[Row]):
    noun = "row"
    checked = "bad rows, duplicates, and rows that are cut off or have nothing to train on"
    edit_kinds = (Mark, Columns, Speaker, JoinAnswers)
    roles: ClassVar[Mapping[str, str]] = {
        "prompt": "Question",
        "input": "Added to the question",
        "response": "Answer",
        "system": "System prompt",
        "messages": "Or a whole conversation",
        TEXT: "Or plain text",
    }

    def units(self, entry: Row) -> Mapping[str, int]:
        return {self.noun: 1, MESSAGE: entry.messages} if entry.messages else {self.noun: 1}

    def read(self, source: Source, columns: str, progress: Progress) -> None:
        found = read_conversations(source, columns, progress)
        self.layout, self.entries, self.findings = found.layout, found.rows, found.findings
        self.ledger, self.tables = found.ledger, found.tables
        usual = dict(found.readings.most_common(1)[0][0]) if found.readings else {}
        self.columns, self.mapping = list(found.columns), {role: usual.get(role, "") for role in self.roles}
        self.replay(source.edits, source.files, source.batches)
