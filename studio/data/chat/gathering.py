"""Gathers one log into conversations by the user's choices, and says how."""

from collections.abc import Iterable, Sequence

from studio.data.chat.logs import CONVERSATION_CHARACTERS, Log, Message
from studio.data.chat.pauses import HOUR, Gap, cut_at_pauses, in_words, learnt_gap
from studio.data.chat.speakers import WHERE_TO_CHOOSE, Cast, assistant_fixes
from studio.data.edits import Mark, choices, kind_of
from studio.data.report import Edit, Finding, Fix, some
from studio.files import digest_of
from studio.text import plural

_SPAN = "#span-"


def span_anchor(file: str, place: str, messages: Sequence[Message]) -> str:
    """In place of the anchor of its first line, so that an edit does not land on a part that another pause cuts off."""
    return f"{file}{_SPAN}{digest_of(place, messages[-1].where)[:20]}"


def _marked_by_day(edits: Iterable[Edit], file: str) -> bool:
    """Whether the user marked its rows while logs were cut by day and length. Another cut would undo that."""
    pins = (pin for edit in edits if kind_of(edit, [Mark]) for pin in edit.get("pins") or ())
    return any(pin[1].startswith(f"{file}#") and not pin[1].startswith(file + _SPAN) for pin in pins if pin[1:])


class Gathering:
    def __init__(self, log: Log, file: str, edits: Sequence[Edit], cast: Cast) -> None:
        self.log, self.file, self.cast = log, file, cast
        self.speakers = [name for name, _ in log.speakers.most_common()]
        cast.meet(self.speakers)
        self.assistants = [name for name in self.speakers if cast.role(name) == "assistant"]
        choice = choices(edits, Gap)(file)
        self.timed = bool(log.times) and not log.threaded
        self.minutes = choice.minutes if choice else None
        self.gap: float | None = None
        if self.timed and self.is_clear and (choice or not _marked_by_day(edits, file)):
            self.gap = round(self.minutes * 60, 3) if self.minutes else learnt_gap(log.messages, cast.role)

    @property
    def is_clear(self) -> bool:
        chosen = any(map(self.cast.chose, self.speakers))
        return not self.log.branching and bool(self.assistants) and (chosen or self.log.has_roles)

    def conversations(self) -> list[list[Message]]:
        if self.gap is None:
            return self.log.conversations(self.cast.role)
        return cut_at_pauses(self.log.messages, self.cast.role, self.gap, inbox=not self.log.exported)

    def talks(self) -> list[list[str]]:
        """Who speaks in each, in order. They are told apart without the roles, which may be what is wrong."""
        spoken = [one for one in self.log.messages if one.speaker and (one.text or one.is_media)]
        talks: dict[str | int, list[str]] = {}
        pauses = 0
        for at, one in enumerate(spoken):
            if at and one.time - spoken[at - 1].time >= max(HOUR, self.gap or 0):
                pauses += 1
            talks.setdefault(pauses if self.timed else one.thread, []).append(one.speaker)
        return list(talks.values())

    @property
    def reason(self) -> str:
        """Why it is left out, for the account."""
        return "in a log whose replies branch" if self.log.branching else "in a log whose assistant is not chosen yet"

    @property
    def _no_log(self) -> Fix:
        return Fix("It is no log", {"op": "speaker", "files": [self.file]})

    def refusal(self, name: str) -> Finding:
        what = f"{name} is a log of {plural(len(self.log.messages), 'message')} by {some(self.speakers)}."
        if self.log.branching:
            why, fixes = "It is left out, as its replies branch.", []
        else:
            why = f"It is left out until you say who the assistant is.{WHERE_TO_CHOOSE}"
            fixes = assistant_fixes(self.file, self.speakers)
        return Finding("log", "error", [self.file], f"{what} {why}", fixes=[*fixes, self._no_log])

    def _cut(self) -> str:
        long = f"after about {CONVERSATION_CHARACTERS:,} characters"
        if self.log.threaded:
            return ""
        if self.gap is None:
            days = " and at each new day" if self.log.exported else ""
            kept = " That keeps the rows that you have marked." if self.timed else ""
            return f" It does not say where they end, so it is cut {long}{days}.{kept}"
        why = "as you chose" if self.minutes else "a guess from the file's own rhythm"
        dates = f" Its dates are read {self.log.times.guess}." if self.log.times and self.log.times.guess else ""
        return f" One ends at a pause of {in_words(self.gap)} or more after an answer, {why}, or {long}.{dates}"

    def finding(self, name: str, count: int) -> Finding:
        read = (
            f"{name} is a log, read as {plural(count, 'conversation')} with {some(self.assistants)} as the assistant."
        )
        if self.cast.carried:
            read += f" You chose {some(self.cast.carried)} for another file."
        elif any(map(self.cast.is_shared, self.assistants)):
            read += " That also holds for logs that you add later."
        fixes = [] if self.log.threaded else [self._no_log]
        if self.timed and self.gap is None:
            fixes.insert(0, Fix("Cut it at its pauses", {"op": "gap", "files": [self.file]}))
        measures = {"assistants": self.assistants, "gap_seconds": self.gap}
        return Finding("log", "note", [self.file], read + self._cut(), fixes=fixes, measures=measures)
