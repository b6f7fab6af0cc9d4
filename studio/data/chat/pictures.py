"""Finds the pictures that conversations name or hold."""

import base64
import binascii
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from studio.data.chat.model import Row, about
from studio.data.memo import Memo
from studio.data.pictures.embedded import Unpacker
from studio.data.pictures.measure import Measurer
from studio.data.pictures.model import Picture
from studio.data.pictures.paths import Finder
from studio.data.report import Finding, some
from studio.data.source import Source
from studio.progress import Progress
from studio.text import plural

_MISSING, _ONLINE = "is not among the files", "is on the web, and nothing is downloaded"


@dataclass(kw_only=True)
class PicturedRow(Row):
    pictures: tuple[Picture, ...] = ()
    """In the order of its turns' `images`, which hold their names."""

    @property
    def files_used(self) -> Sequence[str]:
        return [*self.sources, *(picture.name for picture in self.pictures)]

    def stored(self) -> dict[str, Any]:
        kept = {"picture": self.pictures[0], "more_inputs": self.pictures[1:]} if self.pictures else {}
        return super().stored() | kept


def _written(row: Row) -> list[Any]:
    return [one for turn in row.turns for one in turn.get("images", ())]


def _content(written: str | bytes) -> str | bytes:
    if isinstance(written, str) and written.startswith("data:"):
        with suppress(binascii.Error, ValueError):
            return base64.b64decode(written.partition(",")[2])
        return b""
    return written


def _located(rows: list[Row], source: Source, files: dict[str, Path]) -> Iterator[tuple[Row, list[str]]]:
    """Each row with the names of its pictures. Those that are found go into `files`."""
    finder, tables = Finder(source.files, source.batches), defaultdict[str, list[Row]](list)
    for row in rows:
        tables[row.file].append(row)
    for table, own in tables.items():
        unpacker, named = Unpacker(table, source), []
        for row in own:
            named.append(unpacker.cell([*map(_content, _written(row))], row.title))
        paths = list(dict.fromkeys(name for names in named for name in names if name not in unpacker.files))
        found = {path: name for path, name in zip(paths, finder.column(paths, table), strict=True) if name}
        files |= unpacker.files | {name: source.files[name] for name in found.values()}
        yield from ((row, [found.get(name, name) for name in names]) for row, names in zip(own, named, strict=True))


def with_pictures(rows: list[Row], source: Source, progress: Progress) -> tuple[list[Row], list[Finding]]:
    """A row with a picture that cannot be used is left out."""
    files: dict[str, Path] = {}
    located = list(_located(rows, source, files))
    with closing(Memo(source.cache, source.read_only)) as memo:
        pictures, problems = Measurer(memo, progress).open(files)
    pictured, failed = list[Row](), defaultdict[str, list[tuple[Row, str]]](list)
    for row, names in located:
        left = iter(names)
        turns = [t | {"images": [next(left) for _ in t["images"]]} if "images" in t else t for t in row.turns]
        shown = tuple(pictures[name] for name in names if name in pictures)
        pictured.append(row := replace(PicturedRow(**vars(row)), turns=turns, pictures=shown))
        if (name := next((name for name in names if name not in pictures), None)) is not None:
            online = name.lower().startswith(("http://", "https://"))
            why = f"cannot be read: {problems[name]}" if name in problems else _ONLINE if online else _MISSING
            failed[why].append((row, name))
            row.excluded, row.left_out = True, "with a picture that is missing or unreadable"
    findings = []
    for why, found in failed.items():
        names = list(dict.fromkeys(name[:80] for _, name in found))
        message = f"{plural(len(found), 'row')} left out, as the picture {why} ({some(names)})."
        findings.append(about([row for row, _ in found], "missing-picture", "error", message))
    return pictured, findings
