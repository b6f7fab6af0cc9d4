"""Keeps the names and folders that users gave their files, as far as every file system allows."""

import re
import unicodedata
from pathlib import Path, PurePosixPath
from typing import Self

from studio.files import safe_name

_FORBIDDEN = re.compile(r'[<>:"|?*\\\x00-\x1f\x7f\ud800-\udfff]|^\.|[. ]$')
_LONGEST_BYTES = 200  # of 255, which leaves room for what a result adds to its input's name


class NamedPath(str):
    """The path of a file, with the relative name by which its user knows it."""

    name: str

    def __new__(cls, path: str | Path, name: str) -> Self:
        named = super().__new__(cls, path)
        named.name = name
        return named


def name_of(path: str) -> str:
    return path.name if isinstance(path, NamedPath) else Path(path).name


def relative_name(name: str) -> str:
    return "/".join(part for part in name.replace("\\", "/").split("/") if part not in ("", ".", "..")) or "unnamed"


def _portable(part: str) -> str:
    path = PurePosixPath(part)
    stem, suffix = (path.stem, path.suffix) if len(path.suffix) <= 8 else (part, "")
    part = _FORBIDDEN.sub("_", stem.encode(errors="replace")[:_LONGEST_BYTES].decode(errors="ignore") + suffix)
    first = part.partition(".")[0].rstrip()
    return f"_{part}" if safe_name(first) == f"_{first}" else part  # Windows takes it for a device


class PortableNames:
    """Gives names that stay inside a folder, and that differ even where case and accents' encodings do not."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._folders: dict[PurePosixPath, PurePosixPath] = {PurePosixPath(): PurePosixPath()}

    def _take(self, name: PurePosixPath) -> PurePosixPath:
        if name.parent not in self._folders:
            self._folders[name.parent] = self._take(name.parent)
        path = wanted = self._folders[name.parent] / _portable(name.name)
        number = 1
        while (key := unicodedata.normalize("NFC", str(path)).casefold()) in self._taken:
            number += 1
            path = wanted.with_stem(f"{wanted.stem} ({number})")
        self._taken.add(key)
        return path

    def take(self, name: str) -> str:
        return str(self._take(PurePosixPath(relative_name(name))))
