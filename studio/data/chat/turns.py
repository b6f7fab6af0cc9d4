"""Reads the turns that one cell holds."""

import ast
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from studio.data.chat.tools import read_calls
from studio.data.text_files import is_blank, unused_fields

Turns = list[dict[str, Any]]
"""Each has a `role` and a `content`. Plain text is one turn with the role TEXT.

An answer may also have `reasoning_content` and `tool_calls`, each call with a `name` and its `arguments`. A question
may have `images`. The first turn holds the `tools` that the whole conversation is offered.
"""
TEXT = "text"
PICTURE_MARK = "<image>"
"""Where a picture stands in its question, if not in front."""
CONTEXT_ONLY = {"weight": "0"}
"""Added to an answer that the model sees and is not trained on."""

CUSTOMERS = ("customer", "client", "visitor", "caller", "requester", "end_user", "enduser")
SPEAKERS = {
    **dict.fromkeys(("user", "human", "prompter", *CUSTOMERS), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bot", "chatbot", "model", "ai", "bing", "bard"), "assistant"),
    **dict.fromkeys(("agent", "support", "support_agent", "operator", "staff", "representative"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("tool", "observation", "function", "ipython", "tool_response", "function_response"), "tool"),
    **dict.fromkeys(("tool_result", "function_call_output"), "tool"),
}
# For a record that holds a whole exchange.
_SIDES = SPEAKERS | {"input": "user", "question": "user", "output": "assistant", "answer": "assistant"}
_ROLE_FIELDS = ("role", "from", "speaker", "author", "sender")
_CONTENT_FIELDS = ("content", "value", "text", "message", "parts", "body", "utterance")
_CALLS = ("tool_calls", "tool_call", "function_call", "functioncall", "tool_use")
_RESULTS = ("tool_result", "functionresponse", "function_response")
REASONING = ("reasoning_content", "reasoning", "thinking")
PICTURES = ("images", "image", "image_url", "input_image", "image_path", "picture", "photo")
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
    sees: bool = False
    """The recipe trains on pictures."""


def flag(value: Any) -> bool | None:
    return _FLAGS.get(str(value).strip().lower()) if isinstance(value, str | int | float) else None


def role_of(speaker: Any) -> str:
    return SPEAKERS.get(re.sub(r"[\s-]+", "_", str(speaker).strip().lower()), "")


def is_trained(turn: Mapping[str, str]) -> bool:
    return turn["role"] in ("assistant", TEXT) and "weight" not in turn


def without_pictures(turns: Turns) -> Turns:
    return [{key: value for key, value in turn.items() if key != "images"} for turn in turns]


def says_something(turn: Mapping[str, Any]) -> bool:
    """An empty result is still a tool's answer."""
    return bool(turn["content"] or turn.get("tool_calls") or turn.get("images") or turn["role"] == "tool")


def calls_in(value: Any) -> list[dict[str, Any]]:
    try:
        return read_calls(parsed_cell(value))
    except ValueError as error:
        raise BadRowError(f"has a tool call {error}", "with a malformed tool call") from error


def pictures_in(value: Any) -> list[str | bytes]:
    """Each is a path, a URL or a file's bytes."""
    value = parsed_cell(value)
    if isinstance(value, list):
        return [picture for one in value for picture in pictures_in(one)]
    if isinstance(value, dict):
        if isinstance(value.get("data"), str):
            return [f"data:;base64,{value['data']}"]
        held = (value.get(key) for key in ("bytes", "source", *PICTURES, "url", "path", "value"))
        return pictures_in(next((one for one in held if not is_blank(one)), None))
    return [] if is_blank(value) else [value if isinstance(value, bytes) else str(value).strip()]


def _part(part: dict[str, Any], remarks: Remarks) -> str:
    kind = str(part.get("type") or "text")
    if kind in (*_CALLS, *_RESULTS):
        raise BadRowError("has a tool call where only text can stand", "with a malformed tool call")
    if kind in ("reasoning", "thinking", "redacted_thinking") or part.get("thought") is True:
        remarks.unused.append("reasoning")
        return ""
    if kind not in ("text", "input_text", "output_text"):
        usable = "text and the pictures of a question" if remarks.sees else "text"
        raise BadRowError(
            f"holds a picture or a sound, and only {usable} can be trained on", "with a picture or a sound"
        )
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


def _kind(part: Any) -> str:
    """Gemini names a part by its one field, and the others by its `type`."""
    if not isinstance(part, dict):
        return ""
    if part.get("thought") is True:
        return "reasoning"
    keys = [str(key).lower() for key, value in part.items() if value is not None]
    return str(part.get("type") or next((key for key in keys if key in (*_CALLS, *_RESULTS, TEXT)), ""))


def _said(role: str, content: Any, remarks: Remarks) -> Turns:
    """A turn's parts may be calls, reasoning and pictures, and the results that Anthropic puts in a user's turn."""
    kinds = [_kind(part) for part in content] if isinstance(content, list) else []
    if not kinds or not all(kinds):
        return [{"role": role, "content": text_of(content, remarks)}]
    turn: dict[str, Any] = {"role": role, "content": ""}
    results, texts = [], []
    for kind, part in zip(kinds, content, strict=True):
        inner = next((value for key, value in part.items() if str(key).lower() in (kind, "value") and value), part)
        if kind in _CALLS and role == "assistant":
            turn.setdefault("tool_calls", []).extend(calls_in(inner))
        elif kind in _RESULTS:
            inner = inner if isinstance(inner, dict) else {"content": inner}
            result = text_of(inner.get("content") or inner.get("response"), remarks)
            results.append({"role": "tool", "content": result, "id": inner.get("tool_use_id") or inner.get("id")})
        elif kind in REASONING and role == "assistant":
            thought = text_of(part.get(kind) or part.get("text") or part.get("value"), remarks)
            turn["reasoning_content"] = f"{turn.get('reasoning_content', '')}\n{thought}".strip()
        elif kind in PICTURES and role == "user" and remarks.sees:
            turn.setdefault("images", []).extend(pictures_in(part))  # a bare part stands for one of the row's own
            texts.append(PICTURE_MARK)
        else:
            texts.append(_part(part, remarks))
    turn["content"] = "\n".join(filter(None, texts))
    turn = {key: value for key, value in turn.items() if value or key == "content"}
    return [*results, turn] if says_something(turn) and not (results and role == "tool") else results or [turn]


def _with_fields(turn: dict[str, Any], cells: Mapping[str, Any], remarks: Remarks) -> list[str]:
    """Adds what a message holds beside its content, and returns the fields that were used."""
    used = []
    if turn["role"] == "assistant":
        for key in cells.keys() & _CALLS:
            turn["tool_calls"] = [*turn.get("tool_calls", ()), *calls_in(cells[key])]
            used.append(key)
        if thought := next((key for key in REASONING if isinstance(cells.get(key), str)), ""):
            turn["reasoning_content"] = text_of(cells[thought], remarks).strip()
            used.append(thought)
    elif turn["role"] == "tool":
        turn.setdefault("id", cells.get("tool_call_id"))
        used += ["tool_call_id", "name"]  # both follow from the call
    elif remarks.sees and turn["role"] == "user" and (key := next((one for one in PICTURES if one in cells), "")):
        turn["images"] = [*turn.get("images", ()), *pictures_in(cells[key])]
        used.append(key)
    return used


def _turn(turn: Any, position: int, remarks: Remarks) -> Turns:
    if isinstance(turn, str):
        return [{"role": ("user", "assistant")[position % 2], "content": text_of(turn, remarks)}]
    if isinstance(turn, list) and all(isinstance(one, str) for one in turn):  # a question with its answer
        return listed_turns(turn, remarks)
    if not isinstance(turn, dict):
        raise BadRowError("has a turn that is neither a record nor a text")
    cells = {str(key).lower(): value for key, value in turn.items() if not is_blank(value)}
    named = next((key for key in _ROLE_FIELDS if key in cells), "")
    held = next((key for key in _CONTENT_FIELDS if key in cells), "")
    if str(cells.get(named)).lower() in _CALLS:  # ShareGPT gives a call a role of its own
        cells |= {named: "assistant", "tool_calls": cells.pop(held, "")}
    if not named and (sides := [key for key in cells if key in _SIDES]):
        remarks.unused += unused_fields(cells, sides)
        sides.sort(key=lambda key: ("system", "user", "tool", "assistant").index(_SIDES[key]))
        return [{"role": _SIDES[key], "content": text_of(cells[key], remarks)} for key in sides]
    if not named:
        raise BadRowError("has a turn without a role", "with an unknown role")
    remarks.speakers.append(speaker := str(cells[named]).strip())
    role = remarks.roles.get(speaker) or role_of(speaker)
    flags = {key: on for key in WEIGHTS if (on := flag(cells.get(key))) is not None}
    if (masked := flag(cells.get("masked"))) is not None:
        flags["masked"] = not masked
    *results, said = _said(role, cells.get(held), remarks)
    used = [named, held, *_with_fields(said, cells, remarks)]
    # Only answers are ever trained on, so a wish to train on another turn is not met.
    remarks.unused += unused_fields(cells, (*used, *(k for k in flags if role == "assistant" or not flags[k])))
    return [*results, said | CONTEXT_ONLY if role == "assistant" and not all(flags.values()) else said]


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
