"""Which role each speaker has, by the user's choice or by the name."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from studio.data.chat.turns import Turns, role_of
from studio.data.edits import FileChoice, kind_of
from studio.data.report import Edit, Fix

ROLES = ("user", "assistant", "system", "tool")
_OFFERED = 4
_INVISIBLE = re.compile("[\u200e\u200f\u202a-\u202e]")


class Speaker(FileChoice):
    """The one speaker of a log who is the assistant."""

    words = "the choice of speaker"
    op: Literal["speaker"]
    assistant: str = ""
    """Empty: it is no log, and is read as any other file."""


class Roles(FileChoice):
    """The roles of any speakers, in a log or in lists of turns. It adds to the choices before it."""

    words = "the choice of roles"
    op: Literal["roles"]
    roles: dict[str, Literal["user", "assistant", "system", "tool"]]


@lru_cache(4096)
def plain_name(name: str) -> str:
    """As someone would type it. WhatsApp wraps names in invisible marks, and puts ~ before a stranger's."""
    return " ".join(_INVISIBLE.sub("", unicodedata.normalize("NFKC", name)).lstrip("~").casefold().split())


class Cast(Mapping[str, str]):
    """Gives a speaker's role in one file. Once the user has given any, an unknown name is someone who asks."""

    def __init__(self, edits: Iterable[Edit], file: str) -> None:
        self._chosen: dict[str, str] = {}
        self._only_assistant = self.is_no_log = False
        for edit in edits:
            if not kind_of(edit, [Speaker, Roles]) or not (edit.get("files") is None or file in edit["files"]):
                continue
            if edit["op"] == "roles":
                self._chosen |= {plain_name(name): role for name, role in Roles.model_validate(edit).roles.items()}
                self.is_no_log = self.is_no_log and edit.get("files") is None
            else:
                name = Speaker.model_validate(edit).assistant
                self._chosen = {plain_name(name): "assistant"} if name else {}
                self._only_assistant, self.is_no_log = bool(name), not name
        self._known: dict[str, str] = {}

    def chose(self, speaker: str) -> bool:
        return plain_name(speaker) in self._chosen

    def is_guessed(self, speaker: str) -> bool:
        return not self.chose(speaker) and not role_of(speaker)

    def role(self, speaker: str) -> str:
        """Empty if it is unknown."""
        if speaker not in self._known:
            own = role_of(speaker)
            own = "" if self._only_assistant and own not in ("system", "tool") else own
            self._known[speaker] = self._chosen.get(plain_name(speaker)) or own or ("user" if self and speaker else "")
        return self._known[speaker]

    def __getitem__(self, speaker: str) -> str:
        if not (role := self.role(speaker)):
            raise KeyError(speaker)
        return role

    def __iter__(self) -> Iterator[str]:
        return iter(self._chosen)

    def __len__(self) -> int:
        return len(self._chosen)


@dataclass(frozen=True)
class SpeakerChoice:
    """What the Data tab offers for one file."""

    file: str
    counts: Counter[str]
    """How many messages each speaker has."""
    roles: dict[str, str]
    gap: float | None = None
    """The pause in seconds at which it was cut, if it was."""
    chosen_minutes: float | None = None
    timed: bool = False


def assistant_fixes(file: str, names: list[str]) -> list[Fix]:
    return [
        Fix(f"{name} is the assistant", {"op": "roles", "files": [file], "roles": {name: "assistant"}})
        for name in names[:_OFFERED]
    ]


def joined(turns: Turns) -> Turns:
    """Two of the staff who answer one after the other are one assistant, and most templates want turns to alternate."""
    found: Turns = []
    for turn in turns:
        plain = found and turn.keys() == found[-1].keys() == {"role", "content"}
        if plain and turn["role"] == found[-1]["role"] != "tool":
            found[-1] = turn | {"content": f"{found[-1]['content']}\n{turn['content']}"}
        else:
            found.append(turn)
    return found
