"""How files and figures tell a pair's inputs apart: the first is `input`, and the others `input2` and so on."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import TypeVar

T = TypeVar("T")
COUNT = "input_count"
"""A figure of runs with several inputs. A reference that all pairs share has no other to show that it is there."""


def numbered(name: str, number: int) -> str:
    """`name` is the first input's, such as `psnr_wrong_input`. Inputs are numbered from 1."""
    return name if number == 1 else f"{name}{number}"


def leading_number(references: Sequence[bool]) -> int:
    """Of the input that gives a result its size and its name: the first that lines up with it, if any does."""
    return references.index(False) + 1 if False in references else 1


def by_input(found: Mapping[str, T], name: str) -> dict[int, T]:
    """What there is under the first input's name and under those of the others, by the inputs' numbers."""
    keys = {number: key for key in found for first, number in [split_number(key)] if first == name}
    return {number: found[keys[number]] for number in sorted(keys)}


def split_number(name: str) -> tuple[str, int]:
    """The first input's name for the same thing, and the number."""
    return (match[1], int(match[2])) if (match := re.fullmatch(r"(.*input)([0-9]+)", name)) else (name, 1)


def has_several(names: Collection[str]) -> bool:
    return COUNT in names or any(split_number(name)[1] > 1 for name in names)


def with_number(words: str, name: str, names: Collection[str]) -> str:
    """Makes words about "the input" say which one `name` is about, if `names` show that there are several."""
    first, number = split_number(name)
    if not (first.endswith("input") and has_several(names)):
        return words
    return re.sub(r"\b[Ii]nput\b", rf"\g<0> {number}", words, count=1)


def role_title(role: str, roles: Collection[str]) -> str:
    """Of one of an example's pictures."""
    return with_number(split_number(role)[0].capitalize(), role, roles)
