"""Reads the turns that one cell holds."""

import ast
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from studio.data.text_files import is_blank, unused_fields

Turns = list[dict[str, Any]]
"""Each has a `role` and a `content`. Plain text is one turn with the role TEXT.

An answer may also have `reasoning_content` and `tool_calls`, each call with a `name` and its `arguments`. A question
may have `images`. The first turn holds the `tools` that the whole conversation is offered.
"""
TEXT = "text"
CONTEXT_ONLY = {"weight": "0"}
"""Added to an answer that the model sees and is not trained on."""

CUSTOMERS = ("customer", "client", "visitor", "caller", "requester", "end_user", "enduser")
SPEAKERS = {
    **dict.fromkeys(("user", "human", "prompter", *CUSTOMERS), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bot", "chatbot", "model", "ai", "bing", "bard"), "assistant"),
    **dict.fromkeys(("agent", "support", "support_agent", "operator", "staff", "representative"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("tool", "observation", "function", "ipython", "tool_response", "function_response"), "tool"),
}
# For a record that holds a whole exchange.
_SIDES = SPEAKERS | {"input": "user", "question": "user", "output": "assistant", "answer": "assistant"}
_ROLE_FIELDS = ("role", "from", "speaker", "author", "sender")
_CONTENT_FIELDS = ("content", "value", "text", "message", "parts", "body", "utterance")
_CALLS = ("tool_calls", "tool_call", "function_call", "functioncall", "tool_use", "tool_result")
WEIGHTS = ("weight", "loss_weight", "sample_weight", "train", "training", "trainable", "loss")
_FLAGS = {"1": True, "1.0": True, "true": True, "yes": True, "0": False, "0.0": False, "false": False, "no": False}


class BadRowError(ValueError):
    """Its text completes "line 3 ...", and its reason follows a number in the account."""

    def __init__(self, problem: str = "", reason: str = "malformed") -> None:
        super().__init__(problem)
        self.reason = reason


@dataclass
class Remarks:
    """What reading one row passed over or guessed."""

    unused: list[str] = field(default_factory=list)
    kinds: set[str] = field(default_factory=set)
    joins_lists: bool = False
    """The user has said that a list of texts is one answer's lines."""
    roles: Mapping[str, str] = field(default_factory=dict)
    """The roles that the user has given to speakers, by their names as the file spells them."""
    speakers: list[str] = field(default_factory=list)
    """Whoever has a turn in the row."""


def flag(value: Any) -> bool | None:
    return _FLAGS.get(str(value).strip().lower()) if isinstance(value, str | int | float) else None


def role_of(speaker: Any) -> str:
    return SPEAKERS.get(re.sub(r"[\s-]+", "_", str(speaker).strip().lower()), "")


def is_trained(turn: Mapping[str, str]) -> bool:
    return turn["role"] in ("assistant", TEXT) and "weight" not in turn


def _tool_call() -> BadRowError:
    return BadRowError("has a tool call, which cannot be trained on", "with a tool call")


def _part(part: dict[str, Any], remarks: Remarks) -> str:
    kind = str(part.get("type") or "text")
    if kind in _CALLS:
        raise _tool_call()
    if kind in ("reasoning", "thinking", "redacted_thinking") or part.get("thought") is True:
        remarks.unused.append("reasoning")
        return ""
    if kind not in ("text", "input_text", "output_text"):
        raise BadRowError("holds a picture or a sound, and only text can be trained on", "with a picture or a sound")
    held = next((key for key in ("text", "value", "content") if not is_blank(part.get(key))), "")
    remarks.unused += unused_fields(part, ("type", held))
    return text_of(part.get(held), remarks)


def text_of(value: Any, remarks: Remarks) -> str:
    if is_blank(value):
        return ""
    if isinstance(value, list) and all(isinstance(p, dict) and ("type" in p or p.keys() == {TEXT}) for p in value):
        return "\n".join(filter(None, (_part(part, remarks) for part in value)))
    if isinstance(value, list) and all(isinstance(part, str) for part in value):
        value = "\n".join(value)
    text = json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, dict | list) else str(value)
    return text.encode(errors="replace").decode()  # half an emoji, which a tokenizer would refuse


def parsed_cell(value: Any) -> Any:
    """A spreadsheet's cell holds a list or a record as JSON, or as Python prints it."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        # NumPy prints an array of records with no commas between them.
        for parse in (json.loads, lambda text: ast.literal_eval(text.strip().replace("}\n {", "}, {"))):
            try:
                return parse(value)
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                continue
    return value


def _turn(turn: Any, position: int, remarks: Remarks) -> Turns:
    if isinstance(turn, str):
        return [{"role": ("user", "assistant")[position % 2], "content": text_of(turn, remarks)}]
    if isinstance(turn, list) and all(isinstance(one, str) for one in turn):  # a question with its answer
        return listed_turns(turn, remarks)
    if not isinstance(turn, dict):
        raise BadRowError("has a turn that is neither a record nor a text")
    cells = {str(key).lower(): value for key, value in turn.items() if not is_blank(value)}
    named = next((key for key in _ROLE_FIELDS if key in cells), "")
    if any(key in cells for key in _CALLS) or str(cells.get(named)).lower() in _CALLS:
        raise _tool_call()
    if not named and (sides := [key for key in cells if key in _SIDES]):
        remarks.unused += unused_fields(cells, sides)
        sides.sort(key=lambda key: ("system", "user", "tool", "assistant").index(_SIDES[key]))
        return [{"role": _SIDES[key], "content": text_of(cells[key], remarks)} for key in sides]
    if not named:
        raise BadRowError("has a turn without a role", "with an unknown role")
    remarks.speakers.append(speaker := str(cells[named]).strip())
    role = remarks.roles.get(speaker) or role_of(speaker)
    held = next((key for key in _CONTENT_FIELDS if key in cells), "")
    flags = {key: on for key in WEIGHTS if (on := flag(cells.get(key))) is not None}
    if (masked := flag(cells.get("masked"))) is not None:
        flags["masked"] = not masked
    # Only answers are ever trained on, so a wish to train on another turn is not met.
    remarks.unused += unused_fields(cells, (named, held, *(k for k in flags if role == "assistant" or not flags[k])))
    said = {"role": role, "content": text_of(cells.get(held), remarks)}
    return [said | CONTEXT_ONLY if role == "assistant" and not all(flags.values()) else said]


def listed_turns(listed: list[Any], remarks: Remarks) -> Turns:
    turns = [turn for position, one in enumerate(listed) for turn in _turn(one, position, remarks)]
    if strange := [name for name in remarks.speakers if name not in remarks.roles and not role_of(name)]:
        raise BadRowError(f"has a turn by '{strange[0][:40]}', an unknown role", "with an unknown role")
    return turns


def _is_turn(value: Any) -> bool:
    return isinstance(value, dict) and bool(
        {"role", "from"} & value.keys() and value.keys() & {*_CONTENT_FIELDS, *_CALLS}
    )


def turns_of(value: Any, role: str, remarks: Remarks) -> Turns:
    """One turn or a list of them, or else one text by this role."""
    cell = parsed_cell(value)
    if isinstance(cell, dict) and isinstance(cell.get("messages"), list) and role == "user":
        remarks.unused += unused_fields(cell, ["messages"])
        cell = cell["messages"]
    if _is_turn(cell) and role_of(cell.get("role") or cell.get("from")):
        cell = [cell]
    if isinstance(cell, list) and cell and _is_turn(cell[0]):
        return listed_turns(cell, remarks)
    return [{"role": role, "content": text_of(value, remarks)}]
