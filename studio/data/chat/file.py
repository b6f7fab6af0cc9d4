"""Reads the conversations of one file."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from studio.data.chat import columns as roles
from studio.data.chat.gathering import Gathering, span_anchor
from studio.data.chat.logs import Log, Message, as_turns, table_log, text_log
from studio.data.chat.model import MESSAGE, ROW, TEXT_LOG, Conversations, JoinAnswers, Row, about
from studio.data.chat.notices import NOTICE
from studio.data.chat.rows import KNOWN, NAMES, conversation, finished, guess_columns
from studio.data.chat.speakers import (
    WHERE_TO_CHOOSE,
    Cast,
    SpeakerChoice,
    assistant_fixes,
    joined,
    likely_staff,
    role_fix,
)
from studio.data.chat.turns import TEXT, BadRowError, Remarks, Turns
from studio.data.edits import choices
from studio.data.listing import ColumnChoice
from studio.data.report import Finding, Fix, Severity, some
from studio.data.source import Source
from studio.data.tables import Table
from studio.data.text_files import FileReading, Rows, chosen_columns, edges, filled_columns, table_name
from studio.text import plural

PASSAGE_CHARACTERS = 1500
_LONG_ANSWER = 40
_MEDIA = {"image", "images", "image_url", "image_path", "video", "videos", "audio", "audios"}
_REMARKS: dict[str, tuple[Severity, str]] = {
    "context-only": ("note", "an answer is marked as not to be trained on, so it is context only"),
    "unanswered": ("note", "the conversation ends without an answer, so what follows its last answer is dropped"),
    "several-answers": ("warning", "the answer is a list, so the first is trained on and the rest count as rejected"),
    "media": ("warning", "the model would learn to answer without the pictures or sounds that belong to the text"),
}


class ChatFile:
    def __init__(self, found: Conversations, name: str, source: Source, sees: bool = False) -> None:
        self.found, self.name, self.edits = found, name, source.edits
        self.reading = FileReading(name, source.files[name], found.ledger, ROW, found.findings)
        self.cast, self.sees = Cast(source.edits, name), sees
        self._followed, self._waiting, self._listed = Counter[str](), Counter[str](), Counter[str]()
        """The speakers of the logs that were read, of those that wait for a choice, and of the lists of turns."""
        self._timed: Gathering | None = None
        self._talks: list[list[str]] = []
        """The speakers of each conversation, once roles have been chosen."""
        self.joins_lists = bool(choices(source.edits, JoinAnswers)(name))
        self._remarked: defaultdict[str, list[Row]] = defaultdict(list)
        self._guessed: defaultdict[tuple[tuple[str, str], ...], list[str]] = defaultdict(list)

    def _add(
        self, where: str, turns: Turns, mapping: Mapping[str, str], remarks: Remarks, span: Sequence[Message] = ()
    ) -> Row:
        """`span` is its messages, if it was cut from a log at a pause."""
        row, last = self.found.add(self.name, where, turns, mapping), turns[-1]["content"]
        if turns[0]["role"] == TEXT:
            clues = edges(last)
        else:
            answer = f"answer to {len(span)}" if span else "answer"
            clues = [("question", row.group), *([(answer, last)] if len(last) >= _LONG_ANSWER else [])]
        row.key = self.reading.key(where)
        row.anchors = self.reading.anchors(row.key, row.identity, clues)
        if span:
            row.anchors = (span_anchor(self.name, row.anchors[0], span), *row.anchors[1:])
        for kind in remarks.kinds | ({"media"} if _MEDIA.intersection(remarks.unused) else set()):
            self._remarked[kind].append(row)
        return row

    def _pass_over(self, unit: str, count: int, reason: str, finding: Finding) -> None:
        self.found.ledger.leave(unit, reason, count)
        self.found.ledger.unused[self.name] = reason
        self.found.findings.append(finding)

    def _read_messages(self, messages: list[Message], log: Log, at_pauses: bool) -> None:
        ledger, role = self.found.ledger, self.cast.role
        remarks, spoken = Remarks(), [one for one in messages if one.text]
        try:
            if strange := [one.speaker for one in spoken if not role(one.speaker)]:
                raise BadRowError(f"has a turn by '{strange[0]}', an unknown role", "with an unknown role")
            turns = finished(as_turns(messages, role), remarks)
        except BadRowError as error:
            self.reading.leave(messages[0].where, f"starts a conversation that {error}", error.reason)
            ledger.leave(MESSAGE, error.reason, len(messages))
            return
        for one in messages:
            if not one.text:
                ledger.leave(MESSAGE, one.notice or "without text")
            if one.is_media:
                remarks.kinds.add("media")
        answered = max(at for at, one in enumerate(spoken, 1) if role(one.speaker) == "assistant")
        ledger.leave(MESSAGE, "without an answer", len(spoken) - answered)
        mapping = log.mapping or TEXT_LOG
        self._add(messages[0].where, turns, mapping, remarks, messages if at_pauses else ()).messages = answered

    def _read_log(self, log: Log, name: str) -> None:
        gathering = Gathering(log, self.name, self.edits, self.cast)
        self.found.ledger.came[MESSAGE] += len(log.messages) + log.notices
        self.found.ledger.leave(MESSAGE, NOTICE, log.notices)
        if not log.branching:
            (self._followed if gathering.is_clear else self._waiting).update(log.speakers)
            self._timed = gathering if gathering.timed else self._timed
        if not gathering.is_clear:
            self._pass_over(MESSAGE, len(log.messages), gathering.reason, gathering.refusal(name))
            return
        conversations, start = gathering.conversations(), len(self.found.rows)
        self.found.ledger.came[ROW] += len(conversations)
        self.reading.unused |= dict.fromkeys(log.unused)
        if self.cast:
            self._talks += gathering.talks()
        for messages in conversations:
            self._read_messages(messages, log, gathering.gap is not None)
        self.found.findings.append(gathering.finding(name, len(self.found.rows) - start))

    @property
    def _may_be_log(self) -> bool:
        return not self.cast.is_no_log

    def read_text(self) -> None:
        if (text := self.reading.text()) is None:
            return
        if self._may_be_log and (log := text_log(text)):
            self._read_log(log, self.name)
            return
        if not text.strip():
            self.reading.refuse("there is no text", "empty")
        # Cut at the last paragraph, line or word that fits, so that no part of a long file is lost.
        size, line = PASSAGE_CHARACTERS, 1
        cuts = rf".{{1,{size}}}\Z|.{{{size // 3},{size}}}\n\n|.{{{size // 3},{size}}}\n|.{{1,{size}}}\s|.{{{size}}}"
        for number, passage in enumerate(re.findall(cuts, text, re.DOTALL), 1):
            if passage.strip():
                self.found.ledger.came[ROW] += 1
                self._add(
                    f"line {line} (passage {number})", [{"role": TEXT, "content": passage.strip()}], {}, Remarks()
                )
            line += passage.count("\n")

    def _read_rows(self, rows: Rows, usual: dict[str, str], by_hand: bool) -> None:
        start, unused = len(self.found.rows), dict[str, None]()
        for where, cells in rows:
            mapping = usual if by_hand else roles.for_row(cells, usual)
            remarks = Remarks(joins_lists=self.joins_lists, roles=self.cast, sees=self.sees)
            try:
                turns = conversation(cells, mapping, remarks)
                self._add(where, joined(turns) if self.cast else turns, mapping, remarks)
            except BadRowError as error:
                self.reading.leave(where, str(error), error.reason)
            unused |= dict.fromkeys(remarks.unused)
            self._listed.update(remarks.speakers)
            if self.cast:
                self._talks.append(remarks.speakers)
        self.reading.unused |= unused
        read = self.found.rows[start:]
        if len(read) > 2 and len({row.group for row in read}) == 1:  # what tells the questions apart is elsewhere
            self.reading.needed.update(unused)
        elif not by_hand:
            self.reading.needed.update(unused.keys() & {*KNOWN, "history"} - {*NAMES[TEXT].split()})

    def _read_section(self, name: str, rows: Rows, wanted: Sequence[Mapping[str, str]], insist: bool) -> dict[str, str]:
        """Returns the columns that it was read with."""
        columns = filled_columns(rows)
        if by_hand := roles.first_that_fits(wanted[:1] if insist else wanted, rows):
            self._read_rows(rows, by_hand, True)
            return by_hand
        usual = guess_columns(columns)
        whole = usual.get("response", TEXT) not in NAMES[TEXT].split() or any(
            str(cells.get(usual.get("messages", ""))).lstrip().startswith("[") for _, cells in rows[:50]
        )
        if not insist and not whole and self._may_be_log and (log := table_log(rows)):
            self.found.ledger.came[ROW] -= len(rows)  # they are messages, and are counted as such
            self._read_log(log, name)
            return {}
        mapping = {} if insist else usual or roles.by_position(rows, columns)
        if not mapping:
            message = roles.lacking(name, wanted[0], columns) if wanted else roles.unclear(name, columns)
            self._pass_over(ROW, len(rows), "with unclear columns", Finding("columns", "error", [self.name], message))
            return {}
        if wanted:
            message = f"{roles.lacking(name, wanted[0], columns)} It is read by its own headings."
            self.found.findings.append(Finding("columns", "note", [self.name], message))
        if not usual or any(column not in NAMES[role].split() for role, column in usual.items() if role != "messages"):
            self._guessed[tuple(mapping.items())].append(name)
        self._read_rows(rows, mapping, False)
        return mapping

    def read_table(self, table: Table, setting: Mapping[str, str], insist: bool) -> None:
        """With `insist`, a table that lacks the setting's columns is refused."""
        self.reading.enter(table)
        for section, nested in table.sections().items():
            if rows := [(where, roles.unnested(cells)) for where, cells in nested]:
                name, columns = table_name(self.name, section), filled_columns(rows)
                wanted = [*([setting] if setting else []), *chosen_columns(self.edits, self.name, name)]
                mapping = self._read_section(name, rows, wanted, insist)
                self.found.columns |= dict.fromkeys(columns)
                self.found.tables.append(ColumnChoice(name, columns, {role: mapping.get(role, "") for role in NAMES}))

    def _offer_speakers(self) -> None:
        if strange := [name for name, _ in (self._listed + self._followed).most_common() if not self.cast.role(name)]:
            message = (
                f"In {self.name}, it is unclear which role these have: {some([name[:40] for name in strange])}. "
                f"Say who the assistant is.{WHERE_TO_CHOOSE}"
            )
            fixes = assistant_fixes(self.name, strange)
            self.found.findings.append(Finding("speakers", "warning", [self.name], message, fixes=fixes))
        elif asking := [name for name, _ in self._listed.most_common() if self.cast.is_guessed(name)]:
            message = f"In {self.name}, these have no role of their own, so they count as asking: {some(asking)}."
            self.found.findings.append(Finding("speakers", "note", [self.name], message))
        if counts := self._followed + self._waiting + self._listed:
            roles = {name: self.cast.role(name) for name in counts}
            cut = (self._timed.gap, self._timed.minutes, True) if self._timed else (None, None, False)
            self.found.speakers.append(SpeakerChoice(self.name, counts, roles, *cut))

    def _doubt_roles(self, start: int) -> None:
        """One press names one assistant, and a desk has several. `start` is where the bad rows' findings begin."""
        findings, fixes = self.found.findings, []
        if name := likely_staff(self._talks, self.cast):
            shown = name[:60]
            message = f"Is {shown} also the assistant? In {self.name}, they seem to answer, but count as asking."
            fixes = [role_fix(f"{shown} is also the assistant", self.name, name)]
            asks = role_fix(f"No, {shown} asks", self.name, name, "user")
            findings.append(Finding("speakers", "warning", [self.name], message, fixes=[*fixes, asks]))
        for at, finding in enumerate(findings[start:], start):
            if finding.kind == "bad-row" and "has no answer" in finding.message:
                message = f"{finding.message} Check the speakers' roles: only the assistant's messages are answers."
                findings[at] = replace(finding, message=message, fixes=fixes, measures={"check_roles": True})

    def close(self) -> None:
        self._offer_speakers()
        self.found.findings += [roles.guessed(self.name, names, dict(way)) for way, names in self._guessed.items()]
        for kind, (severity, what) in _REMARKS.items():
            if rows := self._remarked.get(kind):
                message = f"In {plural(len(rows), ROW)} of {self.name} ({some([row.title for row in rows])}), {what}."
                finding = about(rows, kind, severity, message, [r.key for r in rows] if severity == "warning" else None)
                if kind == "several-answers":
                    join = Fix("They are one answer's lines", {"op": "join_answers", "files": [self.name]})
                    finding = replace(finding, fixes=[join])
                self.found.findings.append(finding)
        start = len(self.found.findings)
        self.reading.close()
        if any(self._talks):
            self._doubt_roles(start)
