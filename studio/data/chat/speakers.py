"""Which role each speaker has, by the user's choice or by the name."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from typing import Literal

from studio.data.chat.turns import Turns, role_of
from studio.data.edits import FileChoice, kind_of
from studio.data.report import Edit, Fix

ROLES = ("user", "assistant", "system", "tool")
WHERE_TO_CHOOSE = " Choose on the Data tab, or with --set speakers=NAME."
"""It ends a finding for the terminal. The Data tab has buttons in its place."""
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
    every_log: bool = False
    """Its assistants are those of any other log that they speak in, also one that is added later."""


@lru_cache(4096)
def plain_name(name: str) -> str:
    """As someone would type it. WhatsApp wraps names in invisible marks, and puts ~ before a stranger's."""
    return " ".join(_INVISIBLE.sub("", unicodedata.normalize("NFKC", name)).lstrip("~").casefold().split())


class Cast(Mapping[str, str]):
    """Gives a speaker's role in one file. Once the user has given any, an unknown name is someone who asks."""

    def __init__(self, edits: Iterable[Edit], file: str) -> None:
        self._chosen: dict[str, str] = {}
        self._only_assistant = self.is_no_log = False
        shared: dict[tuple[str, str], bool] = {}
        for edit in edits:
            if kind_of(edit, [Roles]):
                made = Roles.model_validate(edit)
                for name, role in made.roles.items():
                    # By the file that it was chosen for, so that a choice which is taken back there ends everywhere.
                    shares = made.every_log and role == "assistant" and not role_of(name)
                    shared |= {(origin, plain_name(name)): shares for origin in made.files or [file]}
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
        self._shared = {name for (_, name), shares in shared.items() if shares}
        self.carried: list[str] = []
        """The assistants that were chosen for another file."""

    def meet(self, speakers: Iterable[str]) -> None:
        """Takes on the assistants of other logs who speak in this one. A file without any of them is left as it is."""
        if new := [name for name in speakers if self.is_shared(name) and not self.chose(name)]:
            self.carried += new
            self._chosen |= dict.fromkeys(map(plain_name, new), "assistant")
            self._known.clear()

    def is_shared(self, speaker: str) -> bool:
        return plain_name(speaker) in self._shared and not self._only_assistant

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

    @property
    def is_waiting(self) -> bool:
        return "assistant" not in self.roles.values() and "" in self.roles.values()


def role_fix(label: str, file: str, name: str, role: str = "assistant") -> Fix:
    return Fix(label, {"op": "roles", "files": [file], "roles": {name: role}, "every_log": True})


def assistant_fixes(file: str, names: list[str]) -> list[Fix]:
    return [role_fix(f"{name} is the assistant", file, name) for name in names[:_OFFERED]]


def likely_staff(talks: Iterable[Sequence[str]], cast: Cast) -> str:
    """Of those who only count as asking, the one who most seems to answer. Each talk is its messages' speakers.

    A customer opens a talk, or is answered by the assistant. The staff follow a customer, and nobody answers for them.
    """
    answers, asks = Counter[str](), Counter[str]()
    for talk in talks:
        names = [name for name, _ in groupby(talk)]
        roles = [*map(cast.role, names), ""]
        for at, name in enumerate(names):
            if name == names[0] or roles[at + 1] == "assistant":
                asks[name] += 1
            elif roles[at - 1] == "user":
                answers[name] += 1
    likely = (name for name, count in answers.most_common() if count > asks[name] and cast.is_guessed(name))
    return next(likely, "")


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
