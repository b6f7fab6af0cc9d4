"""Turns one row of a table into a conversation."""

import ast
import json
import math
from collections.abc import Collection, Mapping
from typing import Any

Turns = list[dict[str, str]]
"""Each has a `role` and a `content`. Plain text is one turn with the role TEXT."""
TEXT = "text"

# For each role that a column can have, its usual names in order of preference.
NAMES = {
    "messages": "messages conversations conversation chat dialog dialogue turns chosen",
    "prompt": "instruction instructions prompt question questions query user human request problem input inputs q",
    "input": "input context",
    "response": "output outputs response responses completion answer answers assistant reply solution target gpt bot a",
    "system": "system system_prompt system_message",
    TEXT: "text content document body",
}
KNOWN = {name for names in NAMES.values() for name in names.split()}
_SPEAKERS = {
    **dict.fromkeys(("user", "human", "prompter", "customer"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bot", "model", "ai", "bing", "bard"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("tool", "observation", "function"), "tool"),
}


class BadRowError(ValueError):
    """Its text completes "line 3 ..."."""


def is_blank(value: Any) -> bool:
    if isinstance(value, float):
        return math.isnan(value)
    return value is None or (isinstance(value, str) and not value.strip()) or value == []


def guess_columns(columns: Collection[str]) -> dict[str, str]:
    """From the names alone. Empty if they do not make a conversation or a text."""
    found: dict[str, str] = {}
    for role, names in NAMES.items():
        if name := next((name for name in names.split() if name in columns and name not in found.values()), None):
            found[role] = name
    if "messages" in found:
        kept = ("messages", "system", *(("prompt",) if found["messages"] == "chosen" else ()))
    elif "prompt" in found and "response" in found:
        kept = ("prompt", "input", "response", "system")
    elif TEXT in found and "response" in found:
        return {"prompt": found[TEXT], "response": found["response"]}
    elif TEXT in found and "prompt" in found:
        return {"prompt": found["prompt"], "response": found[TEXT]}
    else:
        kept = (TEXT,)
    return {role: name for role, name in found.items() if role in kept}


def _text(value: Any) -> str:
    if is_blank(value):
        return ""
    if isinstance(value, list) and all(isinstance(part, dict) and "type" in part for part in value):
        if any(part["type"] != "text" for part in value):
            raise BadRowError("holds a picture or a sound, and only text can be trained on")
        return "\n".join(_text(part.get("text")) for part in value)
    if isinstance(value, list) and all(isinstance(part, str) for part in value):
        return "\n".join(value)
    text = json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, dict | list) else str(value)
    return text.encode(errors="replace").decode()  # half an emoji, which a tokenizer would refuse


def _listed(value: Any) -> Any:
    """A spreadsheet's cell holds a list as JSON, or as Python prints it."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        # NumPy prints an array of records with no commas between them.
        for parse in (json.loads, lambda text: ast.literal_eval(text.strip().replace("}\n {", "}, {"))):
            try:
                return parse(value)
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                continue
    return value


def _turn(turn: Any, position: int) -> Turns:
    if isinstance(turn, str):
        return [{"role": ("user", "assistant")[position % 2], "content": _text(turn)}]
    if not isinstance(turn, dict):
        raise BadRowError("has a turn that is neither a record nor a text")
    cells = {str(key).lower(): value for key, value in turn.items() if not is_blank(value)}
    if "tool_calls" in cells or "function_call" in cells:
        raise BadRowError("has a tool call, which cannot be trained on")
    speaker = next((str(cells[key]) for key in ("role", "from", "speaker") if key in cells), None)
    if speaker is None and cells and cells.keys() <= _SPEAKERS.keys():
        return [{"role": _SPEAKERS[key], "content": _text(value)} for key, value in cells.items()]
    if speaker is None or speaker.strip().lower() not in _SPEAKERS:
        raise BadRowError(f"has a turn by '{speaker}', an unknown role" if speaker else "has a turn without a role")
    content = next((cells[key] for key in ("content", "value", "text", "message") if key in cells), "")
    return [{"role": _SPEAKERS[speaker.strip().lower()], "content": _text(content)}]


def _turns(value: Any, role: str) -> Turns:
    """A list of turns, or else one text by this role."""
    listed = _listed(value)
    if isinstance(listed, list) and listed and isinstance(listed[0], dict) and {"role", "from"} & listed[0].keys():
        return [turn for position, one in enumerate(listed) for turn in _turn(one, position)]
    return [{"role": role, "content": _text(value)}]


def _spoken(cells: Mapping[str, Any], row: Mapping[str, Any]) -> Turns:
    if "messages" in cells:
        asked = [] if is_blank(cells.get("prompt")) else _turns(cells["prompt"], "user")
        if asked and isinstance(cells["messages"], str):
            return asked + _turns(cells["messages"], "assistant")
        if not isinstance(listed := _listed(cells["messages"]), list):
            raise BadRowError("has no list of turns")
        turns = [turn for position, one in enumerate(listed) for turn in _turn(one, position)]
        return turns if any(turn["role"] == "user" for turn in turns) else asked + turns
    history = _listed(row.get("history"))
    pairs = [pair for pair in history if isinstance(pair, list)] if isinstance(history, list) else []
    turns = [turn for pair in pairs for position, one in enumerate(pair) for turn in _turn(one, position)]
    turns += _turns(cells.get("prompt"), "user")
    turns[-1]["content"] = "\n\n".join(filter(None, (turns[-1]["content"], _text(cells.get("input")))))
    return turns + _turns(cells.get("response"), "assistant")


def conversation(row: Mapping[str, Any], mapping: Mapping[str, str]) -> Turns:
    """It ends with the assistant's last turn."""
    cells: dict[str, Any] = {role: row.get(column) for role, column in mapping.items() if column}
    if TEXT in cells and not cells.keys() & {"messages", "response"}:
        if isinstance(cells[TEXT], list) and cells[TEXT] and isinstance(cells[TEXT][0], dict):
            return conversation(row, {"messages": mapping[TEXT]})
        if not (text := _text(cells[TEXT])):
            raise BadRowError("has no text")
        return [{"role": TEXT, "content": text}]
    turns = [turn for turn in _spoken(cells, row) if turn["content"] or turn["role"] != "system"]
    while turns and not (turns[-1]["role"] == "assistant" and turns[-1]["content"]):
        turns.pop()
    if not turns:
        raise BadRowError("has no answer, and so nothing to train on")
    if not any(turn["role"] == "user" and turn["content"] for turn in turns):
        raise BadRowError("has no question")
    if not all(turn["content"] for turn in turns):
        raise BadRowError("has an empty turn")
    system = _text(cells.get("system"))
    return [{"role": "system", "content": system}, *turns] if system and turns[0]["role"] != "system" else turns
