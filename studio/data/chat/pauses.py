"""Cuts a log that has times, but no conversation ids, at its pauses."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, pairwise
from statistics import median
from typing import Literal

from pydantic import Field

from studio.data.chat.logs import CONVERSATION_CHARACTERS, Message
from studio.data.chat.speakers import plain_name
from studio.data.chat.times import DAY
from studio.data.edits import FileChoice
from studio.text import plural

HOUR = 3600
LONGEST_GAP_MINUTES = 10**7
_EVIDENCE = 5
"""How many pauses of each kind it takes to make a rhythm."""
_CLEARLY = 4
_JITTER = 10
"""Added to both of two pauses that are compared, because one second and five are not two kinds."""

Role = Callable[[str], str]


class Gap(FileChoice):
    """The pause after an answer that ends a conversation."""

    words = "the choice of pause"
    op: Literal["gap"]
    minutes: float | None = Field(None, gt=0, le=LONGEST_GAP_MINUTES)
    """None: it is learnt from the file."""


def in_words(seconds: float) -> str:
    units = (DAY, "day"), (HOUR, "hour"), (60, "minute")
    size, unit = next((one for one in units if seconds >= one[0] and not round(seconds) % one[0]), (1, "second"))
    return plural(round(seconds / size), unit)


def _pause(messages: Sequence[Message], at: int) -> float:
    return messages[at].time - messages[at - 1].time


def _runs(messages: Sequence[Message], role: Role) -> Iterator[tuple[bool, list[int]]]:
    """The places of the messages that one side sends in a row, and whether that side is the assistant."""
    for answers, places in groupby(range(len(messages)), lambda at: role(messages[at].speaker) == "assistant"):
        yield answers, list(places)


def learnt_gap(messages: Sequence[Message], role: Role) -> float:
    """An hour, or more where answers are slow, or less where the pauses of a busy desk fall into two clear kinds."""
    waits, pauses = [], []
    spoken = [one for one in messages if one.text or one.is_media]
    for answers, places in list(_runs(spoken, role))[1:]:
        if answers:
            waits.append(_pause(spoken, places[0]))
        else:
            pauses.append(max(_pause(spoken, at) for at in places))
    if not waits:
        return HOUR
    # Who has waited hours for an answer may take hours over the next question.
    usual = min(DAY, HOUR * max(1, round(3 * median(waits) / HOUR)))
    # A pause that the answers also take, if only because the clock shows no seconds, lies within a conversation.
    slow = sorted(waits)[len(waits) * 95 // 100]
    short = sorted(pause for pause in pauses if 0 <= pause < usual)
    least = max(_EVIDENCE, len(pauses) // 20)
    jumps = [
        ((longer + _JITTER) / (shorter + _JITTER), longer)
        for count, (shorter, longer) in enumerate(pairwise(short), 1)
        if longer > slow and min(count, len(short) - count) >= least
    ]
    width, gap = max(jumps, default=(0, 0))
    if width < _CLEARLY:
        return usual
    return gap - gap % (60 if gap >= 60 else 1)


def _opened_by_the_assistant(messages: Sequence[Message], places: list[int], gap: float) -> list[int]:
    """However slow, an answer belongs to its question. Only days later is it the assistant who begins anew."""
    return [at for at in places if at and _pause(messages, at) > max(gap, 7 * DAY if at == places[0] else DAY)]


def _starts(messages: Sequence[Message], role: Role, gap: float, inbox: bool) -> Iterator[int]:
    asking, size = set[str](), 0
    for answers, places in _runs(messages, role):
        starts = _opened_by_the_assistant(messages, places, gap) if answers else []
        if places[0] and not answers:
            # "Thanks" closes one conversation and "Hello" opens the next, so the longest pause among them counts.
            longest = max(places, key=lambda at: _pause(messages, at))
            newcomers = [at for at in places if inbox and asking and plain_name(messages[at].speaker) not in asking]
            if _pause(messages, longest) >= gap:
                starts = [longest]
            elif newcomers:
                starts = newcomers[:1]
            elif size > CONVERSATION_CHARACTERS or role(messages[places[0]].speaker) == "system":
                starts = places[:1]
        if starts:
            asking, size, places = set(), 0, [at for at in places if at >= starts[-1]]
        if not answers:
            asking.update(plain_name(messages[at].speaker) for at in places)
        size += sum(len(messages[at].text) for at in places)
        yield from starts


def cut_at_pauses(messages: Sequence[Message], role: Role, gap: float, inbox: bool) -> list[list[Message]]:
    """In an `inbox`, unlike a group's chat, another customer also means another conversation."""
    # A deleted message or a notice is nobody's turn, and must not hide a pause.
    counted = [at for at, one in enumerate(messages) if one.text or one.is_media]
    starts = [counted[at] for at in _starts([messages[at] for at in counted], role, gap, inbox)]
    return [list(messages[start:end]) for start, end in pairwise([0, *starts, len(messages)])]
