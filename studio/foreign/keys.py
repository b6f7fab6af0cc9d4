"""A configuration's keys. Each records what became of it, so that none can go unmentioned."""

import json
import math
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from studio.errors import InputError
from studio.foreign.conversion import FATES, Fate, Note, encodable
from studio.yaml_text import MAX_DEPTH, load_yaml

_SECRET = re.compile(r"(_token|api_key|password|secret)$")
_SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_LONGEST_SHOWN = 100
_LARGEST = 10**15


def _depth(content: Any) -> int:
    inside = content.values() if isinstance(content, dict) else content if isinstance(content, list) else ()
    return 1 + max(map(_depth, inside), default=0)


def parse(text: str, name: str) -> Any:
    """By the file's name. Notepad may have put .txt after it."""
    suffix = PurePosixPath(name.lower().removesuffix(".txt")).suffix
    if suffix not in (".toml", ".json"):
        return load_yaml(text, name)
    try:
        if _depth(content := tomllib.loads(text) if suffix == ".toml" else json.loads(text)) > MAX_DEPTH:
            raise RecursionError
    except RecursionError:
        raise InputError(f"{name} is nested more than {MAX_DEPTH} deep, the limit.") from None
    except ValueError as error:
        hint = " In a Windows path between double quotes, write / or \\\\ for each \\." if "\\" in text else ""
        raise InputError(f"{name} is not valid {suffix[1:].upper()}: {error}.{hint}") from error
    return content


def _plain(value: Any) -> Any:
    """The same for 1, 1.0 and "1", and for false and "False", because these files have them all."""
    if isinstance(value, str):
        word = value.strip().lower()
        with suppress(ValueError):
            return float(word)
        return _SWITCHES.get(word, None if word in ("", "none", "null") else word)
    return value


@dataclass
class Key:
    file: str
    label: str
    name: str
    value: Any = None
    fate: Fate | None = None
    why: str = ""

    @property
    def given(self) -> bool:
        return _plain(self.value) is not None

    @property
    def on(self) -> bool:
        return bool(_plain(self.value))

    @property
    def shown(self) -> str:
        if _SECRET.search(self.name) and self.on:
            return "(hidden)"
        text = self.value if isinstance(self.value, str) else json.dumps(self.value, ensure_ascii=False, default=str)
        text = "" if self.value is None else " ".join(encodable(text).split())
        return text if len(text) <= _LONGEST_SHOWN else text[: _LONGEST_SHOWN - 1] + "…"

    def equals(self, value: Any) -> bool:
        return bool(_plain(self.value) == _plain(value))

    def refusal(self, reason: str) -> InputError:
        return InputError(f"In {self.file}, '{self.label}' is {self.shown or 'empty'}. {reason}")

    def as_number(self, value: Any) -> float:
        """Of the key's value, or of a part of it."""
        number = _plain(value)
        if isinstance(number, bool) or not isinstance(number, int | float) or not abs(number) < _LARGEST:
            raise self.refusal("It must be a number, with a point for decimals.")
        return float(number)

    def number(self, default: float = 0.0) -> float:
        return self.as_number(self.value) if self.given else default

    def whole(self, default: int = 0) -> int:
        if (number := self.number(default)) != math.floor(number):
            raise self.refusal("It must be a whole number.")
        return int(number)

    def switch(self, default: bool = False) -> bool:
        if _plain(self.value) not in (None, True, False):
            raise self.refusal("It must be true or false.")
        return self.on if self.given else default

    def as_text(self, value: Any) -> str:
        if isinstance(value, dict | list):
            raise self.refusal("It must be plain text.")
        return "" if value is None else encodable(str(value)).replace("\0", "").strip()

    def text(self, default: str = "") -> str:
        return self.as_text(self.value) or default

    def listed(self) -> list[Any]:
        return self.value if isinstance(self.value, list) else [self.value] if self.given else []

    def settle(self, fate: Fate, why: str = "") -> None:
        """A key that serves several purposes is as well off as the worst of them."""
        if self.fate is None or FATES.index(fate) > FATES.index(self.fate):
            self.fate, self.why = fate, why
        elif fate == self.fate != "idle" and why not in self.why:
            self.why = f"{self.why} {why}".strip()

    def note(self) -> Note:
        return Note(self.label, self.shown, self.fate or "lost", self.why)


class Table(dict[str, Key]):
    """One section of a file. Asking for a key that it lacks gives one without a value."""

    def __init__(self, file: str, content: Any = None, prefix: str = "") -> None:
        if not isinstance(content := {} if content is None else content, Mapping):
            raise InputError(f"In {file}, '{prefix.rstrip('.') or 'the whole file'}' must hold keys with their values.")
        self.file, self.prefix, self.parts = file, prefix, list[Table]()
        super().__init__({name: Key(file, prefix + name, name, value) for name, value in content.items()})

    def __missing__(self, name: str) -> Key:
        return self.setdefault(name, Key(self.file, self.prefix + name, name))

    def adopt(self, table: "Table") -> "Table":
        """Its keys are listed with this one's."""
        self.parts.append(table)
        return table

    def section(self, name: str, prefix: str | None = None) -> "Table":
        content = self.pop(name).value if name in self else None
        return self.adopt(Table(self.file, content, f"{self.prefix}{name}." if prefix is None else prefix))

    def sections(self, name: str) -> list["Table"]:
        each = self.pop(name).listed() if name in self else []
        return [self.adopt(Table(self.file, one, f"{self.prefix}{name}[{at}].")) for at, one in enumerate(each, 1)]

    def every_key(self) -> Iterator[Key]:
        for name in [name for name, key in self.items() if isinstance(key.value, dict) and key.value and not key.fate]:
            self.section(name)
        yield from self.values()
        for part in self.parts:
            yield from part.every_key()


def first(*keys: Key) -> Key:
    """The first that has a value, which overrules the others."""
    found = next((key for key in keys if key.given), keys[-1])
    for key in keys:
        if key is not found:
            key.settle("idle", f"{found.label} takes its place." if key.given else "")
    return found
