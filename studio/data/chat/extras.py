"""Gives a conversation the tools, reasoning and pictures that its row holds in columns of their own."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from studio.data.chat.tools import TOOL_COLUMNS, read_tools, settled
from studio.data.chat.turns import (
    PICTURE_MARK,
    PICTURES,
    REASONING,
    BadRowError,
    Remarks,
    Turns,
    calls_in,
    parsed_cell,
    pictures_in,
    text_of,
)
from studio.data.text_files import is_blank
from studio.text import plural

_PICTURE_COLUMNS = (
    *PICTURES,
    "image_paths",
    "image_file",
    "image_name",
    "file_name",
    "filename",
    "file",
    "img",
    "path",
)
_MARKS_AT_AN_END = re.compile(rf"\A(\s*{PICTURE_MARK}\s*)+|(\s*{PICTURE_MARK})+\s*\Z")


def _filled(cells: Mapping[str, Any], names: tuple[str, ...]) -> str:
    return next((name for name in names if not is_blank(cells.get(name))), "")


def _add_tools(turns: Turns, cell: Any) -> bool:
    """A column of this name may also hold a carpenter's tools, and is then named as unused."""
    try:
        tools = read_tools(parsed_cell(cell))
    except ValueError as error:
        if any("tool_calls" in turn for turn in turns):
            raise BadRowError(f"has a tool's definition {error}", "with a malformed tool") from error
        return False
    if tools:
        turns[0]["tools"] = tools
    names = {tool["function"]["name"] for tool in tools}
    for turn in turns:  # xLAM's answer is the bare JSON of its calls
        if turn["role"] == "assistant" and "tool_calls" not in turn and turn["content"].lstrip().startswith(("[", "{")):
            with suppress(BadRowError):
                if (calls := calls_in(turn["content"])) and all(call["name"] in names for call in calls):
                    turn |= {"content": "", "tool_calls": calls}
    return True


def _deal_pictures(questions: Turns, pictures: list[str | bytes]) -> None:
    """Each goes to the next mark that lacks one, and without marks to the first question."""
    wanted = [max(0, turn["content"].count(PICTURE_MARK) - len(turn.get("images", ()))) for turn in questions]
    if sum(wanted) not in (0, len(pictures)):
        problem = f"has {plural(len(pictures), 'picture')} for {plural(sum(wanted), 'place')} in its questions"
        raise BadRowError(problem, "with a missing picture")
    for turn, count in zip(questions, wanted if any(wanted) else [len(pictures)], strict=False):
        if count:
            turn["images"], pictures = [*turn.get("images", ()), *pictures[:count]], pictures[count:]
    for turn in questions:
        if PICTURE_MARK not in (bare := _MARKS_AT_AN_END.sub("", turn["content"])):
            turn["content"] = bare


def with_extras(turns: Turns, cells: Mapping[str, Any], remarks: Remarks) -> tuple[Turns, list[str]]:
    """Also returns the columns that it has used."""
    used, answers = [], [turn for turn in turns if turn["role"] == "assistant"]
    if turns and (column := _filled(cells, TOOL_COLUMNS)) and _add_tools(turns, cells[column]):
        used.append(column)
    column = _filled(cells, REASONING)
    if isinstance(cells.get(column), str) and len(answers) == 1 and "reasoning_content" not in answers[0]:
        answers[0]["reasoning_content"] = text_of(cells[column], remarks).strip()
        used.append(column)
    if remarks.sees and (questions := [turn for turn in turns if turn["role"] == "user"]):
        used += [column] if (column := _filled(cells, _PICTURE_COLUMNS)) else []
        _deal_pictures(questions, pictures_in(cells.get(column)))
    return settled(turns) if any("tool_calls" in turn or "id" in turn for turn in turns) else turns, used


def with_tools_first(turns: Turns) -> Turns:
    """After a system prompt has been put in front."""
    if len(turns) < 2 or "tools" not in turns[1]:
        return turns
    second = {key: value for key, value in turns[1].items() if key != "tools"}
    return [turns[0] | {"tools": turns[1]["tools"]}, second, *turns[2:]]
