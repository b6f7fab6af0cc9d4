"""Turns one row of a table into a conversation."""

from collections.abc import Collection, Mapping
from typing import Any

from studio.data.chat.extras import with_extras, with_tools_first
from studio.data.chat.logs import as_turns, text_log
from studio.data.chat.turns import (
    CUSTOMERS,
    TEXT,
    WEIGHTS,
    BadRowError,
    Remarks,
    Turns,
    flag,
    is_trained,
    listed_turns,
    parsed_cell,
    role_of,
    says_something,
    text_of,
    turns_of,
)
from studio.data.text_files import is_blank, unused_fields

__all__ = ["KNOWN", "NAMES", "TEXT", "BadRowError", "Turns", "conversation", "finished", "guess_columns", "is_blank"]

_CHOSEN = "chosen chosen_messages chosen_response response_chosen preferred_output"
# For each role that a column can have, its usual names in order of preference.
NAMES = {
    "messages": "messages conversations conversation chat dialog dialogue turns contents transcript",
    "prompt": "instruction instructions prompt question questions query user human request problem input inputs q",
    "input": "input context",
    "response": f"{_CHOSEN} output outputs response responses completion answer answers assistant reply solution "
    "target gpt bot a",
    "system": "system system_prompt system_message",
    TEXT: "text content document body",
}
KNOWN = {name for names in NAMES.values() for name in names.split()}
_VERDICTS = {
    **dict.fromkeys(("true", "good", "desirable", "chosen", "accepted", "thumbs_up"), True),
    **dict.fromkeys(("false", "bad", "undesirable", "rejected", "thumbs_down"), False),
}


def guess_columns(columns: Collection[str]) -> dict[str, str]:
    """From the names alone. Empty if they do not make a conversation or a text."""
    found: dict[str, str] = {}

    def free(names: str) -> str:
        return next((name for name in names.split() if name in columns and name not in found.values()), "")

    for role, names in NAMES.items():
        if name := free(names):
            found[role] = name
    if "messages" in found:
        kept: tuple[str, ...] = ("messages", "response", "system")
    elif "prompt" in found and "response" in found:
        kept = ("prompt", "input", "response", "system")
        if found["prompt"] in ("instruction", "instructions", "prompt") and (question := free(NAMES["prompt"])):
            if "input" not in found:
                found["input"] = question
            elif "system" not in found and question != "prompt":
                found["system"], found["prompt"] = found["prompt"], question
    elif found.get("response") in _CHOSEN.split():
        found["messages"], kept = found["response"], ("messages", "system")
    elif TEXT in found and "response" in found:
        found["prompt"], kept = found[TEXT], ("prompt", "input", "response", "system")
    elif TEXT in found and "prompt" in found:
        found["response"], kept = found[TEXT], ("prompt", "input", "response", "system")
    else:
        kept = (TEXT,)
    return {role: found[role] for role in NAMES if role in kept and role in found}


def _written_out(text: str) -> Turns:
    """Turns that are written one after another, as in "Human: ... Assistant: ..."."""
    log = text_log(text)
    return as_turns(log.messages, role_of) if log and log.has_roles else []


def _answer(value: Any, remarks: Remarks) -> Turns:
    if isinstance(value, dict) and "answer_start" in value:  # SQuAD's
        value = value.get("text")
    several = isinstance(value, list) and len(value) > 1 and all(isinstance(one, str) for one in value)
    if several and not remarks.joins_lists:
        remarks.kinds |= {"several-answers"} if len(set(value)) > 1 else set()
        value = value[0]
    return turns_of(value, "assistant", remarks)


def _asked(row: Mapping[str, Any], mapping: Mapping[str, str], remarks: Remarks) -> Turns:
    history = parsed_cell(row.get("history"))
    turns = listed_turns(history, remarks) if isinstance(history, list) else []
    if not isinstance(history, list) and not is_blank(history) and "history" not in mapping.values():
        remarks.unused.append("history")
    turns += turns_of(row.get(mapping.get("prompt", "")), "user", remarks)
    question, column = turns[-1]["content"], mapping.get("input", "")
    added = text_of(row.get(column), remarks)
    # Some sets keep the question twice, once inside a ready-made prompt that may hold the answer too.
    repeated = question and added and (added in question or (column == "prompt" and question in added))
    if repeated and column in ("prompt", "question", "query", "problem"):
        remarks.unused.append(column)
        added = ""
    turns[-1]["content"] = "\n\n".join(filter(None, (question, added)))
    return turns


def _has_question(turns: Turns) -> bool:
    return any(turn["role"] == "user" and says_something(turn) for turn in turns)


def _spoken(row: Mapping[str, Any], mapping: Mapping[str, str], remarks: Remarks) -> Turns:
    column = mapping.get("response", "")
    answer = _answer(row.get(column), remarks)
    if column in _CHOSEN.split() and _has_question(answer):  # the good conversation, whole
        return answer
    if "messages" not in mapping:
        return _asked(row, mapping, remarks) + answer
    cell = row.get(mapping["messages"])
    if isinstance(listed := parsed_cell(cell), list):
        turns = listed_turns(listed, remarks)
    elif not (turns := _written_out(cell) if isinstance(cell, str) else []):
        if "prompt" not in mapping:
            raise BadRowError("has no list of turns")
        turns = turns_of(cell, "assistant", remarks)
    if "prompt" in mapping and not _has_question(turns):
        turns = _asked(row, mapping, remarks) + turns
    if is_blank(row.get(column)):
        return turns
    if not turns or turns[-1]["role"] != "assistant":
        return turns + answer
    if column in _CHOSEN.split():
        remarks.unused += [] if turns[-1:] == answer else [f"the last answer in {mapping['messages']}"]
        return turns[:-1] + answer
    remarks.unused.append(column)
    return turns


def finished(turns: Turns, remarks: Remarks) -> Turns:
    """The turns up to the last answer that is trained on."""
    if turns and "tools" in turns[0] and not turns[0]["content"] and len(turns) > 1:
        turns[1]["tools"] = turns[0].pop("tools")
    turns = [turn for turn in turns if turn["content"] or turn["role"] != "system"]
    last = max((at for at, turn in enumerate(turns, 1) if is_trained(turn) and says_something(turn)), default=0)
    if any("weight" in turn for turn in turns):
        if not last:
            raise BadRowError("has only answers that are marked as not to be trained on", "marked as not for training")
        remarks.kinds.add("context-only")
    if not last:
        raise BadRowError("has no answer, and so nothing to train on", "without an answer")
    if turns[last:] and not any("weight" in turn for turn in turns[-1:]) and any(t["content"] for t in turns[last:]):
        remarks.kinds.add("unanswered")
    if not _has_question(turns[:last]):
        raise BadRowError("has no question", "without a question")
    if not all(map(says_something, turns[:last])):
        raise BadRowError("has an empty turn", "with an empty turn")
    return turns[:last]


def _judged(row: Mapping[str, Any], mapping: Mapping[str, str], talk: bool) -> list[str]:
    """Refuses a row that is marked as bad, and returns the columns whose marks were understood."""
    marks = {name: flag(row[name]) for name in (*WEIGHTS, "kto_tag") if name in row}
    if talk and "label" in row:  # a label of 0 or 1 is as likely to be a class
        marks["label"] = _VERDICTS.get(str(row["label"]).strip().lower())
    for name, good in marks.items():
        if good is False and name not in mapping.values():
            raise BadRowError(f"is marked in '{name}' as not to be learnt", "marked as not for training")
    return [name for name, good in marks.items() if good]


def conversation(row: Mapping[str, Any], mapping: Mapping[str, str], remarks: Remarks | None = None) -> Turns:
    """It ends with the assistant's last turn."""
    remarks, mapping = remarks or Remarks(), {role: column for role, column in mapping.items() if column}
    plain = TEXT in mapping and not mapping.keys() & {"messages", "response"}
    if plain:
        cell = row.get(mapping[TEXT])
        listed = isinstance(cell, list) and cell and isinstance(cell[0], dict)
        if listed or (isinstance(cell, str) and cell.lower().partition(":")[0] in CUSTOMERS and _written_out(cell)):
            return conversation(row, {"messages": mapping[TEXT]}, remarks)
    used = [column for role, column in mapping.items() if (role == TEXT) == plain]
    used += ["history"] if not plain and "messages" not in mapping else []
    used += _judged(row, mapping, not plain)
    remarks.unused += unused_fields(row, used)
    if plain:
        if not (text := text_of(row.get(mapping[TEXT]), remarks)):
            raise BadRowError("has no text", "without text")
        return [{"role": TEXT, "content": text}]
    turns, extras = with_extras(
        _spoken(row, mapping, remarks), {k: v for k, v in row.items() if k not in used}, remarks
    )
    remarks.unused = [name for name in remarks.unused if name.partition(".")[0] not in extras]
    turns, system = finished(turns, remarks), text_of(row.get(mapping.get("system", "")), remarks)
    if system and turns[0]["role"] != "system":
        turns = [{"role": "system", "content": system}, *turns]
    if system and system != turns[0]["content"]:
        remarks.unused.append(mapping["system"])
    return with_tools_first(turns)
