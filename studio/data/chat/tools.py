"""Reads the definitions of tools, and calls of them, in the spellings of OpenAI, Anthropic, Gemini and ShareGPT."""

import json
from contextlib import suppress
from typing import Any

Call = dict[str, Any]
"""It has a `name`, and its `arguments` as a record."""

TOOL_COLUMNS = ("tools", "functions", "available_tools")
_ARGUMENTS = ("arguments", "input", "args", "parameters")
_JSON_TYPES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean", "list": "array"}


def _without_nulls(value: Any) -> Any:
    """Parquet gives each record of a column the fields of all the others, as nulls."""
    if isinstance(value, dict):
        return {key: _without_nulls(one) for key, one in value.items() if one is not None}
    return [_without_nulls(one) for one in value] if isinstance(value, list) else value


def _parsed(value: Any) -> Any:
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            return json.loads(value or "{}")
    return _without_nulls(value)


def _records(value: Any) -> list[dict[str, Any]]:
    """Each has a name. OpenAI's wrapping is taken off."""
    found = []
    for one in map(_parsed, value if isinstance(value := _parsed(value), list) else [value]):
        if isinstance(one, dict) and (declared := one.get("functionDeclarations") or one.get("function_declarations")):
            found += _records(declared)
            continue
        if isinstance(one, dict) and isinstance(one.get("function"), dict):
            one = {"id": one.get("id")} | one["function"]
        if not (isinstance(one, dict) and isinstance(one.get("name"), str) and one["name"].strip()):
            raise ValueError("that is not JSON with a name")
        found.append(one)
    return found


def read_calls(value: Any) -> list[Call]:
    """Each keeps its `id`, if it has one, until its result has been found."""
    calls = []
    for record in _records(value):
        arguments = _parsed(next((record[key] for key in _ARGUMENTS if record.get(key) is not None), {}))
        if not isinstance(arguments, dict):
            raise ValueError(f"of '{record['name'][:40]}' whose arguments are not a JSON object")
        # A date from Parquet is no JSON value, and a run could not store it.
        arguments = json.loads(json.dumps(arguments, default=str))
        calls.append({"name": record["name"], "arguments": arguments, "id": record.get("id") or record.get("call_id")})
    return calls


def _schema(parameters: Any) -> dict[str, Any]:
    if not isinstance(parameters, dict):
        raise ValueError("whose parameters are not a JSON object")
    if not all(isinstance(one, dict) for one in parameters.values()) or "properties" in parameters:
        return parameters
    # xLAM lists the parameters bare, with Python's names for their types.
    kinds = {name: str(one.get("type", "str")) for name, one in parameters.items()}
    return {
        "type": "object",
        "properties": {
            name: one | {"type": _JSON_TYPES.get(kinds[name].partition(",")[0], kinds[name].partition(",")[0])}
            for name, one in parameters.items()
        },
        "required": [
            name for name, one in parameters.items() if "optional" not in kinds[name] and "default" not in one
        ],
    }


def read_tools(value: Any) -> list[dict[str, Any]]:
    """In the form that transformers' templates take, which is OpenAI's."""
    return [
        {
            "type": "function",
            "function": {
                "name": record["name"],
                "description": str(record.get("description") or ""),
                "parameters": _schema(_parsed(record.get("parameters") or record.get("input_schema") or {})),
            },
        }
        for record in _records(value)
    ]


def settled(turns: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Calls that were made together become one turn, and their results follow in the same order, without ids."""
    joined: list[dict[str, Any]] = []
    for turn in turns:
        last = joined[-1] if joined else {}
        alike = last.get("role") == "assistant" and last.get("weight") == turn.get("weight")
        if alike and "tool_calls" in turn and not turn["content"] and "reasoning_content" not in turn:
            last["tool_calls"] = [*last.get("tool_calls", ()), *turn["tool_calls"]]
        else:
            joined.append(turn)
    for at, turn in enumerate(joined):
        if ids := [call.pop("id", None) for call in turn.get("tool_calls", ())]:
            end = next((n for n in range(at + 1, len(joined)) if joined[n]["role"] != "tool"), len(joined))
            if all(result.get("id") in ids for result in joined[at + 1 : end]):
                joined[at + 1 : end] = sorted(joined[at + 1 : end], key=lambda result: ids.index(result.get("id")))
    return [{key: value for key, value in turn.items() if key != "id"} for turn in joined]


def spelt_out(turn: dict[str, Any]) -> str:
    """All that a turn says, for a reader."""
    calls = [json.dumps(call, ensure_ascii=False) for call in turn.get("tool_calls", ())]
    thought = f"<think>\n{turn['reasoning_content']}\n</think>" if "reasoning_content" in turn else ""
    return "\n".join(filter(None, (thought, turn["content"], *calls)))
