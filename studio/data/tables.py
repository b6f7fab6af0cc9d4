"""Reads CSV, JSON and JSONL as people and spreadsheets save them."""

import csv
import io
import json
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from studio.data import limits
from studio.text import read_text

_HEADER_WITHIN = 20


@dataclass
class Table:
    rows: list[tuple[str, dict[str, Any]]] = field(default_factory=list)
    """Where each row is ("line 3"), and its cells by normalised column name."""
    problems: list[str] = field(default_factory=list)

    def add(self, where: str, row: Any) -> None:
        if isinstance(row, dict):
            self.rows.append((where, {column_name(key): value for key, value in row.items()}))
        else:
            self.problems.append(f"{where} is not a record with named fields")


def is_table(name: str) -> bool:
    return name.lower().endswith((".csv", ".tsv", ".json", ".jsonl", ".ndjson"))


def column_name(text: str) -> str:
    return re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", text).lower()).strip("_")


def _read_csv(text: str, known: Collection[str]) -> Table:
    # The delimiter and the header are whichever give the most known column names. That is surer
    # than sniffing when captions are full of commas, and it steps over title rows.
    lines = io.StringIO(text).readlines()
    guesses = [
        (sum(column_name(cell) in known for cell in line.split(delimiter)), -index, delimiter)
        for index, line in enumerate(lines[:_HEADER_WITHIN])
        for delimiter in ";\t|,"
    ]
    score, start, delimiter = max(guesses, key=lambda guess: (*guess[:2], guess[2] == ","), default=(0, 0, ","))
    table = Table()
    if not score:
        return table
    reader = csv.reader(lines[-start:], delimiter=delimiter, skipinitialspace=True)
    header, line = [column_name(cell) for cell in next(reader)], reader.line_num
    try:
        for cells in reader:
            where, first, line = f"line {line + 1 - start}", line, reader.line_num
            if not "".join(cells).strip() or [column_name(cell) for cell in cells] == header:
                continue
            if any(cell.strip() for cell in cells[len(header) :]):
                table.problems.append(
                    f"{where} has more cells than the header; put quotes round text with a '{delimiter}'"
                )
            elif line > first + 1 and "".join(lines[first - start : line - start]).count('"') % 2:
                table.problems.append(f"{where} opens a quote that is never closed, which hides the lines after it")
            else:
                table.add(where, {name: cell.strip() for name, cell in zip(header, cells, strict=False)})
    except csv.Error as error:
        table.problems.append(f"line {line + 1 - start} cannot be read ({error}), nor those after it")
    return table


def _read_json(text: str, one_a_line: bool) -> Table:
    table = Table()
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        lines = [(number, line.strip().rstrip(",")) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
        if not one_a_line and not (lines and lines[0][1].startswith("{") and lines[0][1].endswith("}")):
            table.problems.append(f"it is not valid JSON ({error})")
            return table
        for number, line in lines:
            try:
                table.add(f"line {number}", json.loads(line.lstrip("\ufeff")))
            except (ValueError, RecursionError):
                table.problems.append(f"line {number} is not valid JSON")
        return table
    if isinstance(content, dict):
        wrapped = [v for v in content.values() if isinstance(v, list) and v and isinstance(v[0], dict)]
        content = wrapped[0] if len(wrapped) == 1 and not one_a_line else [content]
    for number, row in enumerate(content if isinstance(content, list) else [], 1):
        table.add(f"record {number}", row)
    return table


def read_table(name: str, path: Path, known: Collection[str]) -> Table:
    """`known` holds the column names that the caller understands. Bad rows become problems; the rest is kept."""
    if path.stat().st_size > limits.MAX_TABLE_BYTES:
        return Table(problems=[f"it is larger than {limits.MAX_TABLE_BYTES // 10**6} MB, the limit"])
    text = read_text(path)
    if name.lower().endswith((".csv", ".tsv")):
        return _read_csv(text, known)
    return _read_json(text, one_a_line=not name.lower().endswith(".json"))
