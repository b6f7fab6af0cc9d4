"""A quick look at what kinds of file a dataset holds. Each recipe says from it how well it suits them."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import IntEnum
from functools import cached_property

from studio.data.chat.logs import text_log
from studio.data.pictures.decode import is_picture
from studio.data.pictures.names import parse
from studio.data.source import Source, is_paperwork
from studio.data.tables import is_any_table
from studio.text import decode_text

_FILES_OPENED, _BYTES_READ = 12, 20_000
_LABELS = re.compile(
    r'<bndbox>|<box label=|<polygon label=|"(categories|shapes|bbox|rectanglelabels|polygonlabels)"\s*:'
    r"|\A\d+( +[01]?\.\d+){4}"
)
_QUESTIONS = re.compile(
    r'"(messages|conversations|question)"\s*:|\A.*\b(messages|conversations|(question|query)\b.*\banswers?)\b(?=[,;\t"\r\n]|\Z)',
    re.IGNORECASE,
)
_NAMED_PICTURE = re.compile(r"\.(jpe?g|png|webp|bmp|tiff?|heic)\b|data:image/", re.IGNORECASE)


class Fit(IntEnum):
    NOT = 0
    POSSIBLY = 1
    SURELY = 2
    """The files were made for it."""


class Survey:
    def __init__(self, source: Source) -> None:
        self._source = source

    def _named(self, wanted: Callable[[str], bool]) -> list[str]:
        return [name for name in self._source.files if wanted(name.lower()) and not is_paperwork(name)]

    def _heads(self, *suffixes: str) -> list[bytes]:
        """The beginnings of a few files of each of these types."""
        heads = []
        for suffix in suffixes:
            names = [name for name in self._source.files if name.lower().endswith(suffix)]
            for name in names[:: max(1, len(names) // _FILES_OPENED)]:
                with self._source.files[name].open("rb") as file:
                    heads.append(file.read(_BYTES_READ))
        return heads

    @cached_property
    def pictures(self) -> list[str]:
        return self._named(is_picture)

    @cached_property
    def tables(self) -> list[str]:
        return self._named(is_any_table)

    @cached_property
    def texts(self) -> list[str]:
        return self._named(lambda name: name.endswith((".txt", ".md", ".rst", ".tex")))

    @cached_property
    def has_scenarios(self) -> bool:
        return bool(self._named(lambda name: name.endswith(".xosc")))

    @cached_property
    def has_boxes(self) -> bool:
        return any(_LABELS.search(decode_text(head)) for head in self._heads(".json", ".xml", ".txt"))

    @cached_property
    def has_pictures_in_tables(self) -> bool:
        return any(sign in head for head in self._heads(".parquet") for sign in (b"\x89PNG", b"JFIF", b"WEBPVP8"))

    @cached_property
    def has_logs(self) -> bool:
        return any(text_log(decode_text(head)) for head in self._heads(".txt"))

    @cached_property
    def has_questions_about_pictures(self) -> bool:
        """The pictures themselves may be missing."""
        if any(_QUESTIONS.search(text) and _NAMED_PICTURE.search(text) for text in self._table_heads):
            return True
        return self.has_pictures_in_tables and any(map(_QUESTIONS.search, self._parquet_headings()))

    @cached_property
    def has_pictures_anywhere(self) -> bool:
        return bool(self.pictures) or self.has_pictures_in_tables or "data:image/" in "".join(self._table_heads)

    @cached_property
    def _table_heads(self) -> list[str]:
        return [decode_text(head) for head in self._heads(".json", ".jsonl", ".csv", ".tsv")]

    def _parquet_headings(self) -> Iterator[str]:
        from pyarrow import ArrowException, parquet

        for name in self._named(lambda name: name.endswith(".parquet"))[:_FILES_OPENED]:
            with suppress(ArrowException, OSError):
                yield ",".join(parquet.read_schema(self._source.files[name]).names)

    @cached_property
    def sides(self) -> set[str]:
        """Of "input" and "target", those that a good part of the pictures' names say they are."""
        names = [parse(name) for name in self.pictures[:: len(self.pictures) // 500 | 1]]
        # A folder called "images" says nothing by itself.
        roles = [
            name.role for name in names if name.role != "target" or name.word or "image" not in name.folder.lower()
        ]
        return {role for role in ("input", "target") if roles.count(role) > len(names) / 4}
