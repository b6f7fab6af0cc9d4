"""The columns of a table that hold a row's several inputs: control_path_0 and control_path_1, or a list in one cell."""

import re
from collections.abc import Mapping
from typing import Any

_COLUMN = re.compile(
    r"(?:(?P<reference>ref|reference|style|material)|input|control|ctrl|conditioning|condition|cond|source|src"
    r"|original|before|sketch|controlnet|edit(?=_image)|(?P<plain>image|img))s?"
    r"(?:_?(?P<inner>\d{1,4})(?=_[a-z]))?(?:_?(?:image|img|path|file|name)s?)*"
    r"(?:_?(?P<number>\d{1,4}))?(?:\[(?P<entry>\d+)\])?"
)
# A longer list is something else, such as a picture's pixels.
_LONGEST_LIST = 99
Rows = list[tuple[str, dict[str, Any]]]


def is_numbered_input(key: str) -> bool:
    found = _COLUMN.fullmatch(key)
    return bool(found and not found["plain"] and (found["number"] or found["inner"] or found["entry"]))


def with_lists_spread(rows: Rows) -> Rows:
    """The second picture in a cell of inputs goes to a column of its own, such as control_path[1], and so on."""
    lists = {key for _, cells in rows for key, value in cells.items() if isinstance(value, list) and len(value) > 1}
    if not (lists := {key for key in lists if (found := _COLUMN.fullmatch(key)) and not found["plain"]}):
        return rows

    def spread(cells: dict[str, Any]) -> dict[str, Any]:
        own = {
            key: one for key in sorted(lists) if isinstance(one := cells.get(key), list) and len(one) <= _LONGEST_LIST
        }
        return cells | {
            f"{key}[{at}]" if at else key: one for key, listed in own.items() for at, one in enumerate(listed)
        }

    return [(where, spread(cells)) for where, cells in rows]


def input_columns(pictures: Mapping[str, list[str | None]], first: str, plain: str, target: str) -> list[str]:
    """In the order of the inputs, with references last.

    `first` is the column that an only input would be read from. With a `target`, a `plain` one such as "image" is an
    input too, unless another column is.
    """
    if not (target or plain):
        return []
    # A column of paths that lead nowhere may only say where the pictures once came from.
    live = [key for key in pictures if key != (target or plain) and (any(pictures[key]) or is_numbered_input(key))]
    matches = {key: found for key in live if (found := _COLUMN.fullmatch(key))}
    plain_counts = bool(target) and all(found["plain"] or found["reference"] for found in matches.values())
    order = {
        key: (bool(found["reference"]), int(found["number"] or found["inner"] or -1), int(found["entry"] or 0))
        for key, found in matches.items()
        if plain_counts or not found["plain"]
    }
    if first := first or (plain if plain_counts else ""):
        order.setdefault(first, (False, -1, 0))
    columns: list[str] = []
    for key in sorted(order, key=lambda key: (order[key], key != first)):
        # A column that repeats another, as a path beside its picture does, is no further input.
        if all(pictures[key] != pictures[other] for other in (*columns, target or plain)):
            columns.append(key)
    return columns
