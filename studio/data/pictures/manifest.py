"""Examples that a table lists."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from studio.data.account import Ledger
from studio.data.pictures.decode import is_picture
from studio.data.pictures.embedded import read_embedded
from studio.data.pictures.input_columns import input_columns, is_numbered_input, with_lists_spread
from studio.data.pictures.paths import Finder
from studio.data.report import Finding, Severity, some
from studio.data.source import Source, is_paperwork
from studio.data.tables import Table, is_table, read_table
from studio.errors import InputError
from studio.text import plural


def _spellings(words: str) -> list[str]:
    endings = ("", "_image", "_img", "_path", "_file", "_file_name", "_filename", "_image_path", "_image_file_name")
    numbers = ("", "s", "_0", "_0000", "_1", "1")
    return [word + ending + number for number in numbers for word in words.split() for ending in endings]


# In order of preference.
_INPUTS = _spellings("input control conditioning condition source original before sketch controlnet")
_TARGETS = _spellings("edited target output after render")
# kohya's metadata has each picture's path, often without its extension, as the key of its record.
_PLAIN = ["image", "image_path", "image_file", "image_file_name", "file_name", "filename", "file", "path", "img", "key"]
_MASKS = _spellings("mask")
_TEXTS = ["edit_prompt", "caption", "text", "prompt", "instruction", "edit_instruction", "description"]
_CAPTIONS = [*_TEXTS, *(f"{word}s" for word in _TEXTS), "tags"]
_KNOWN = {*_INPUTS, *_TARGETS, *_PLAIN, *_MASKS, *_CAPTIONS}
_CHANGES_THE_LESSON = re.compile(r"weight|repeat|label|reject|rotat|flip|crop|is_reg|negative|mask")
_HELD_OUT = re.compile(r"(test|val|valid|validation)([-_]\d.*)?")

Cells = dict[str, Any]


@dataclass(frozen=True)
class Row:
    table: str
    target: str
    input: str | None
    mask: str | None
    caption: str
    held_out: bool = False
    guessed: bool = False
    """The columns' names do not say which of the two pictures is the input."""
    more: tuple[str | None, ...] = ()
    """The second input and those after it. None: the row lacks that one."""

    @property
    def files(self) -> list[str]:
        return [name for name in (self.input, *self.more, self.target, self.mask) if name]


class _Roles(NamedTuple):
    """The columns of each."""

    input: str
    target: str
    mask: str
    guessed: bool = False
    """The direction is."""
    more: tuple[str, ...] = ()


def _text(value: Any) -> str:
    if isinstance(value, list):
        value = value[0] if value else ""
    if isinstance(value, dict):
        value = value.get("path")
    return "" if value is None else str(value).strip()


def _says_held_out(table: str) -> bool:
    """By its own name, as in test-00000-of-00002.parquet, or by its folder's."""
    return any(map(_HELD_OUT.fullmatch, table.lower().rpartition(".")[0].split("/")[-2:]))


class Manifest:
    """The rows of all a dataset's tables. Each table is read with its own columns, among the files nearest to it."""

    def __init__(self, source: Source, ledger: Ledger, paired: bool) -> None:
        self.rows: list[Row] = []
        self.findings: list[Finding] = []
        self.embedded: dict[str, Path] = {}
        """The pictures that came inside a table."""
        self._source, self._ledger, self._paired = source, ledger, paired
        self._finder = Finder(source.files, source.batches)
        every = (name for name in source.files if is_table(name) or name.lower().endswith(".parquet"))
        self.tables = [source.table] if source.table else [name for name in every if not is_paperwork(name)]
        for name in sorted(self.tables, key=lambda name: (source.batches.get(name, 0), name)):
            self._read(name)

    def _say(self, kind: str, severity: Severity, name: str, message: str, files: list[str] | None = None) -> None:
        self.findings.append(Finding(kind, severity, [name, *(files or ())], message))

    def _read(self, name: str) -> None:
        unpacked = read_embedded(name, self._source) if name.lower().endswith(".parquet") else None
        table, inside = unpacked or (read_table(name, self._source.files[name], _KNOWN, ledger=self._ledger), {})
        self.embedded |= inside
        sections = [with_lists_spread(rows) if self._paired else rows for rows in table.sections().values()]
        parts = [(rows, self._pictures(name, [cells for _, cells in rows])) for rows in sections]
        if not any(self._roles(pictures).target for _, pictures in parts):
            self._refuse(name, table)
            return
        self._ledger.came["row"] += table.came
        self._ledger.leave("row", "unreadable", table.came - len(table.rows))
        self._ledger.unused[name] = "a table with no row in use"
        if table.problems:
            self._say("table", "error", name, f"In {name}, {some(table.problems)}. Such rows are left out.")
        for note in table.notes:
            self._say("table", "note", name, f"In {name}, {note}.")
        for rows, pictures in parts:
            self._add(name, rows, pictures)

    def _refuse(self, name: str, table: Table) -> None:
        why = (
            table.problems[0]
            if table.problems
            else "it has no rows, or no column named like target, image or file_name"
        )
        if self._source.table:
            raise InputError(f"{name} cannot be used as a dataset: {why}.")
        self._ledger.unused[name] = "a table that lists no pictures"
        self._say("table", "warning" if table.problems else "note", name, f"{name} is not used: {why}.")

    def _pictures(self, name: str, rows: list[Cells]) -> dict[str, list[str | None]]:
        """The columns that hold pictures, each with the file of every row."""
        pictures: dict[str, list[str | None]] = {}
        for key in dict.fromkeys(key for cells in rows for key in cells):
            paths = [_text(cells.get(key)) for cells in rows]
            if key == "key" or any(map(is_picture, paths)):
                files = self._finder.column(paths, name)
                files = [path if path in self.embedded else file for path, file in zip(paths, files, strict=True)]
                is_known = (key in _KNOWN and key not in _CAPTIONS) or is_numbered_input(key)
                if any(files) or (is_known and any(map(is_picture, paths))):
                    pictures[key] = files
        if pictures.keys() & {*_PLAIN, *_TARGETS} - {"key"}:  # then the key only numbers the records
            pictures.pop("key", None)
        return pictures

    def _roles(self, pictures: dict[str, list[str | None]]) -> _Roles:
        inputs, targets, plain, masks = (
            next((k for k in keys if k in pictures), "") for keys in (_INPUTS, _TARGETS, _PLAIN, _MASKS)
        )
        if len(several := input_columns(pictures, inputs, plain, targets)) > 1:
            return _Roles(several[0], targets or plain, masks, more=tuple(several[1:]))
        input, target = (inputs or plain, targets) if targets else (inputs, plain)
        taken = [pictures[key] for key in (input, target, masks) if key]
        others = [key for key in pictures if key not in _PLAIN and pictures[key] not in taken]
        if others and not target:
            input, target = (input, others[0]) if input else ["", *others[:2]][-2:]
            return _Roles(input, target, masks, bool(input))
        if others and not input and self._paired:
            return _Roles(others[0], target, masks, not targets)
        return _Roles(input, target, masks)

    def _caption_columns(self, name: str, rows: list[Cells], pictures: dict[str, Any]) -> list[str]:
        filled = dict.fromkeys(key for cells in rows for key, value in cells.items() if _text(value))
        if known := [key for key in _CAPTIONS if key in filled]:
            return known
        worded = [
            key
            for key in filled
            if key not in pictures and not _CHANGES_THE_LESSON.search(key)
            if re.search("caption|prompt|instruction|description", key)
            or 2 * sum(len(re.findall(r"[^\W\d_]+ ", _text(cells.get(key)))) > 1 for cells in rows) > len(rows)
        ]
        if len(worded) != 1:
            return []
        self._say("table", "note", name, f"In {name}, the column '{worded[0]}' is taken as the caption, as a guess.")
        return worded

    def _add(self, name: str, rows: list[tuple[str, Cells]], pictures: dict[str, list[str | None]]) -> None:
        roles = self._roles(pictures)
        keys = [roles.input, roles.target, roles.mask]
        captions = self._caption_columns(name, [cells for _, cells in rows], pictures)
        taken = [pictures.get(key) for key in (*keys, *roles.more)]
        used = {"split", "key", *(key for key in pictures if pictures[key] in taken)}
        problems, absent, held, lost = [], [], 0, dict[str, str]()
        for at, (where, cells) in enumerate(rows):
            input, target, mask = found = [pictures[key][at] if key else None for key in keys]
            written = [_text(cells.get(key)) if key else "" for key in keys]
            missing = [path for path, file in zip(written, found, strict=True) if path and not file]
            if missing or not target or (keys[0] and not input):
                problem = f"names {missing[0]}, which is not in the dataset" if missing else "has an empty picture cell"
                problems.append(f"{where}, {problem}")
                absent += missing
                continue
            used.add(column := next((key for key in captions if _text(cells.get(key))), ""))
            caption = " ".join(_text(cells.get(column)).split()) if column else ""
            held += (held_out := bool(_HELD_OUT.fullmatch(_text(cells.get("split")).lower())) or _says_held_out(name))
            further = tuple(pictures[key][at] for key in roles.more)
            lost |= {path: where for key in roles.more if not pictures[key][at] and (path := _text(cells.get(key)))}
            self.rows.append(Row(name, target, input, mask, caption, held_out, roles.guessed, further))
        self._ledger.leave("row", "without its picture", len(problems))
        if problems:
            more = f"; and {len(problems) - 3:,} more" if len(problems) > 3 else ""
            message = f"{name}, {'; '.join(problems[:3])}{more}. This leaves out {plural(len(problems), 'row')}."
            self._say("missing", "error", name, message, absent)
        if lost and self._paired:
            paths = some([f"{path} ({where})" for path, where in lost.items()])
            self._say("missing", "error", name, f"{name} names inputs that are not in the dataset: {paths}.", [*lost])
        if held:
            self._say("split", "note", name, f"{name} marks {plural(held, 'row')} for testing or validation.")
        if len(problems) < len(rows):
            self._name_the_rest(name, [cells for _, cells in rows], used, pictures)

    def _name_the_rest(self, name: str, rows: list[Cells], used: set[str], pictures: dict[str, Any]) -> None:
        filled = dict.fromkeys(key for cells in rows for key, value in cells.items() if value not in (None, "", [], {}))
        if spare := [key for key in filled if key not in used]:
            grave = any(key in pictures or _CHANGES_THE_LESSON.search(key) for key in spare)
            message = f"In {name}, these columns hold data and are not used: {some(spare, 12)}."
            self._say("unused", "warning" if grave else "note", name, message)
        lists = [k for k in filled if k in used and any(isinstance(c.get(k), list) and len(c[k]) > 1 for c in rows)]
        if lists:
            self._say("unused", "warning", name, f"In {name}, only the first of each list is used in {some(lists)}.")


def read_rows(source: Source) -> tuple[list[Row], list[Finding]]:
    manifest = Manifest(source, Ledger(), paired=True)
    return manifest.rows, manifest.findings
