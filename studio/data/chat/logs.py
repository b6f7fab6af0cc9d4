"""Recognises logs of messages, in text or in a table, and gathers their messages into conversations."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from statistics import median
from typing import Any

from studio.data.chat.notices import MEDIA, own_text
from studio.data.chat.times import DATE, DAY, TIME, Times, read_times
from studio.data.chat.turns import Remarks, Turns, role_of, text_of
from studio.data.text_files import Rows, filled_columns, is_blank, unused_fields

CONVERSATION_CHARACTERS = 1500
"""A log that does not tell its conversations apart is cut at the first question after this many."""
_LONG_MESSAGE = 500

_STAMP = re.compile(
    rf"\W{{0,3}}(?:({DATE})[,T]?\s*({TIME})Z?|({TIME})(?:,\s({DATE}))?(?=[\])]))[\])]?\s(?:[-\u2013]\s)?"
)
_SPEAKER = re.compile(r"(?:#+ |\*\*)?([^:\n]{1,40}?)(?: \([^)\n]{1,40}\))?:(?:\*\*)?(?:\s|$)")
_WHO = re.compile(
    r"(?:(?:author|sender|speaker|message|user|from)_)?(?:role|type)|(author|sender|speaker|from|user)_?(name|id)?|name|who|direction"
)
_SAID = ("text", "content", "message", "body", "utterance", "value", "message_text", "message_body", "msg", "comment")
_THREAD = re.compile(r"(conversation|conv|ticket|thread|session|chat|dialog|dialogue|case|call)(_?id|_number|_no)?")
_ORDER = re.compile(
    r"(turn|message)_(index|number|no)|turn|turn_id|seq|sequence|timestamp|ts|(created|sent)(_at)?|date_?time|date|time"
)
_QUOTED = re.compile('["“„«]')  # as in: Jo changed the subject to "Help: orders"
_PARENT = re.compile(r"parent(_message)?_id|in_response_to\w*")


@dataclass(frozen=True)
class Message:
    where: str
    speaker: str
    text: str
    thread: str = ""
    time: float = 0
    """In seconds, if the log is timed."""
    notice: str = ""
    """What the messenger wrote in place of the text or beside it, as a reason for the account."""
    written: int = 0
    """Its length with the messenger's own words, if there were any."""

    @property
    def is_media(self) -> bool:
        return self.notice == MEDIA


@dataclass
class Log:
    messages: list[Message]
    threaded: bool = False
    """It says which conversation each message belongs to."""
    personal: bool = False
    """It is read only at the user's word, because its names say nothing sure."""
    branching: bool = False
    """Messages name the one that they answer, so their order in the file is no conversation."""
    mapping: dict[str, str] = field(default_factory=dict)
    unused: list[str] = field(default_factory=list)
    times: Times | None = None
    exported: bool = False
    """It is one chat from a messenger, and not a desk's whole inbox."""
    notices: int = 0
    """How many lines the messenger wrote under nobody's name."""

    @property
    def speakers(self) -> Counter[str]:
        """With the number of their messages. An iPhone gives a group's notices the group's name, which is none."""
        return Counter(one.speaker for one in self.messages if one.speaker and (one.text or one.is_media))

    @property
    def has_roles(self) -> bool:
        return not self.personal and _are_roles(one.speaker for one in self.messages)

    def conversations(self, role: Callable[[str], str]) -> list[list[Message]]:
        """By their ids, or else by day and length."""
        threads: dict[str, list[Message]] = {}
        for message in self.messages:
            threads.setdefault(message.thread, []).append(message)
        if self.threaded:
            return list(threads.values())
        found: list[list[Message]] = []
        for thread in threads.values():
            size, before = 0, ""
            for message in thread:
                now = role(message.speaker)
                ended = now == "system" or (now == "user" and size > CONVERSATION_CHARACTERS)
                if message is thread[0] or (before == "assistant" and ended):
                    found.append([])
                    size = 0
                found[-1].append(message)
                size, before = size + (message.written or len(message.text)), now
        return found


def _are_roles(speakers: Iterable[Any]) -> bool:
    roles = Counter(map(role_of, speakers))
    return bool(roles["user"] and roles["assistant"]) and roles[""] < roles.total() / 2


def as_turns(messages: Iterable[Message], role: Callable[[str], str]) -> Turns:
    """Messages in a row from one side make one turn."""
    turns: Turns = []
    for message in filter(lambda one: one.text, messages):
        if turns and turns[-1]["role"] == role(message.speaker):
            turns[-1]["content"] += f"\n{message.text}"
        else:
            turns.append({"role": role(message.speaker), "content": message.text})
    return turns


def _exported(messages: list[Message], stamps: list[str], unused: list[str], notices: int) -> Log:
    times, read = read_times(stamps), []
    for at, one in enumerate(messages):
        text, notice = own_text(one.text)
        read.append(
            Message(one.where, one.speaker, text, one.thread, times.seconds[at] if times else 0, notice, len(one.text))
        )
    log = Log(read, unused=unused, times=times, exported=True, notices=notices)
    log.personal = not all(map(role_of, log.speakers))
    return log


def text_log(text: str) -> Log | None:
    """A messenger's export, or lines that start with "Customer:", "Agent:" and the like."""
    lines = text.split("\n")
    opening = [line for line in lines[:400] if line.strip()]
    stamped = sum(bool((at := _STAMP.match(line)) and _SPEAKER.match(line, at.end())) for line in opening)
    personal = stamped > max(1, len(opening) / 5)
    labels = [found[1] for line in opening if (found := _SPEAKER.match(line)) and role_of(found[1])]
    starts = bool(opening and (found := _SPEAKER.match(opening[0])) and role_of(found[1]))
    if not personal and not (_are_roles(labels) and (starts or len(labels) > len(opening) / 6)):
        return None
    read: list[tuple[Message, list[str]]] = []
    day, stamps, unused, notices = "", [], [], 0
    for number, line in enumerate(lines, 1):
        stamp = _STAMP.match(line) if personal else None
        found = _SPEAKER.match(line, stamp.end() if stamp else 0)
        if found and ((stamp and not _QUOTED.search(found[1])) if personal else role_of(found[1])):
            if stamp:
                day = stamp[1] or stamp[4] or day
                stamps.append(f"{day} {stamp[2] or stamp[3]}".strip())
            read.append((Message(f"line {number}", found[1].strip(), "", day), [line[found.end() :]]))
        elif read and not stamp:
            read[-1][1].append(line)
        elif stamp and (found or ": " not in line[stamp.end() :]):
            notices += 1
        elif line.strip():  # a heading, or a name that is too long to be one
            unused.append(f"line {number}")
    messages = [replace(message, text="\n".join(said).strip()) for message, said in read]
    if personal:
        return _exported(messages, stamps, unused, notices)
    # Later headings could not be told from the answers before them, so the user is asked first.
    return Log(messages, personal=bool(unused), unused=unused)


def _values(rows: Rows, column: str) -> list[str]:
    return ["" if is_blank(cells.get(column)) else str(cells[column]).strip() for _, cells in rows]


def _timing(rows: Rows, columns: list[str]) -> tuple[list[str], Sequence[float], Times | None]:
    """The columns that tell the order and the times, each row's place in that order, and the times."""
    ways = [[column] for column in columns]
    if {"date", "time"} <= {*columns}:
        ways.insert(0, ["date", "time"])
    used: list[str] = []
    places: Sequence[float] = ()
    for way in ways:
        stamps = [" ".join(parts).strip() for parts in zip(*(_values(rows, column) for column in way), strict=True)]
        if not way[0].startswith(("turn", "message", "seq")) and (times := read_times(stamps)):
            return [*used, *way], places or times.seconds, times
        with suppress(ValueError):
            places, used = places or [float(stamp) for stamp in stamps], used or way
    return used, places, None


def _in_order(messages: list[Message], places: Sequence[float], sure: bool) -> list[Message]:
    """Exports often put the newest message first, and then so do those within one minute."""
    last: dict[str, float] = {}
    forwards = backwards = 0
    for message, place in zip(messages, places, strict=True):
        before, last[message.thread] = last.get(message.thread, place), place
        forwards, backwards = forwards + (place > before), backwards + (place < before)
    order = range(len(messages))[:: -1 if backwards > forwards else 1]
    return [messages[at] for at in (sorted(order, key=places.__getitem__) if sure else order)]


def table_log(rows: Rows) -> Log | None:
    """A table of one message a row."""
    columns = filled_columns(rows)

    def named(pattern: re.Pattern[str]) -> list[str]:
        return [column for column in columns if pattern.fullmatch(column)]

    def values(column: str) -> list[str]:
        return _values(rows, column)

    if not (said := next((name for name in _SAID if name in columns), "")):
        return None
    thread = next((c for c in named(_THREAD) if len(set(values(c))) < len(rows)), "")
    who = next((column for column in columns if column != said and _are_roles(values(column))), "")
    if not who:
        # Quotations and articles have authors too, but no threads, and either no times or long texts.
        people = [c for c in named(_WHO) if len(set(values(c))) > 1 and max(map(len, values(c))) <= 60]
        people = [c for c in people if thread or named(_PARENT) or len(set(values(c))) <= len(rows) / 2]
        people = [c for c in people if thread or c not in ("type", "name")]
        timed = named(_ORDER) and median(map(len, values(said))) < _LONG_MESSAGE
        telling = thread or timed or named(_PARENT) or {"sender", "speaker", "from", "role"} & {*people}
        if not (people and telling):
            return None
        who = min(people, key=lambda column: len(set(values(column))))
    order, places, times = _timing(rows, named(_ORDER))
    if times and not thread:
        places = times.seconds  # a turn's number starts anew in each conversation
    remarks, messages = Remarks(), []
    seconds = times.seconds if times else [0.0] * len(rows)
    for (where, cells), speaker, conversation, time in zip(rows, values(who), values(thread), seconds, strict=True):
        remarks.unused += unused_fields(cells, (said, who, thread, *order))
        try:
            text = text_of(cells.get(said), remarks)
        except ValueError:  # a picture or a tool call, which no speaker of a log can be given
            speaker, text = "", "?"
        messages.append(Message(where, speaker, text, conversation, time))
    if places:  # neither a date that could mean two days nor a time of day alone may move a message
        messages = _in_order(messages, places, not times or (not times.guess and max(times.seconds) > DAY))
    mapping = {"message": said, "speaker": who} | ({"conversation": thread} if thread else {})
    unused = list(dict.fromkeys(remarks.unused))
    return Log(messages, bool(thread), False, bool(named(_PARENT)), mapping, unused, times)
