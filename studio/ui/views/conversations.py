"""The Data tab's forms for conversations: the speakers' roles, the private details to keep, and a row's correction."""

import json
from heapq import nlargest
from typing import Any

from studio.data.chat.listing import ConversationListing
from studio.data.chat.model import Row
from studio.data.chat.options import listed_values
from studio.data.chat.pauses import in_words
from studio.data.chat.private import same_as
from studio.data.chat.redaction import OWN, is_kept
from studio.data.chat.speakers import WHERE_TO_CHOOSE
from studio.data.chat.turns import TEXT, is_trained
from studio.errors import InputError
from studio.progress import Progress
from studio.ui.draft import read_draft
from studio.ui.page import Page, action
from studio.ui.views.named import current_dataset

SPEAKERS_OFFERED, DETAILS_OFFERED = 24, 12
_ROLES = {"user": "Asks", "assistant": "The assistant", "system": "System prompt", "tool": "A tool's result"}
_CONTEXT = "context"
_TURNS = {
    "user": "Question",
    "assistant": "Answer",
    _CONTEXT: "Answer, not trained on",
    "system": "System prompt",
    "tool": "Tool's result",
}


def _fields(row: Row) -> list[dict[str, Any]]:
    return [
        {
            "role": _CONTEXT if turn["role"] == "assistant" and not is_trained(turn) else turn["role"],
            "content": turn["content"],
            "reasoning": turn.get("reasoning_content"),
            "calls": json.dumps(turn["tool_calls"], ensure_ascii=False) if "tool_calls" in turn else None,
            "pictures": len(turn.get("images", ())),
        }
        for turn in row.turns
    ]


def view(page: Page, report: ConversationListing, selected: Row | None) -> dict[str, Any]:
    redaction = report.redaction
    found = [one for one in redaction.found.values() if one.kind != OWN] if redaction else []
    keep, also = (redaction.keep, redaction.also) if redaction else ([], [])
    # What a company repeats, such as its own address, comes first.
    details = nlargest(DETAILS_OFFERED, found, lambda one: one.rows)
    listed = {same_as(one.value) for one in details}
    return {
        "speakers": [
            {
                "choice": choice,
                "names": [name for name, _ in choice.counts.most_common(SPEAKERS_OFFERED)],
                "gap": choice.gap and in_words(choice.gap),
            }
            for choice in report.speakers[:50]
        ],
        "roles": _ROLES,
        "waiting": any(choice.is_waiting for choice in report.speakers),
        "for_the_terminal": WHERE_TO_CHOOSE,
        "several_files": any(row.file != report.entries[0].file for row in report.entries),
        "details": details,
        "more_details": len(found) - len(details),
        "also_kept": ", ".join(value for value in keep if same_as(value) not in listed),
        "kept": [one.value for one in details if one.kept],
        "also_replaced": ", ".join(also),
        "turn_roles": _TURNS,
        "turns": _fields(selected) if selected and selected.key == page.state.correcting else [],
    }


@action
def roles(
    page: Page,
    file: str,
    names: list[str],
    more: str = "",
    dataset: str = "",
    created: float | None = None,
    **chosen: str,
) -> None:
    given = {name: role for at, name in enumerate(names) if (role := chosen.get(f"role-{at}"))}
    given |= dict.fromkeys(listed_values(more), "assistant")
    if not given:
        raise InputError("Choose who is the assistant first.")
    edit = {"op": "roles", "files": [file], "roles": given, "every_log": True}
    page.studio.datasets.edit(current_dataset(page, dataset, created), edit)


@action
def gap(page: Page, file: str, minutes: str, dataset: str = "", created: float | None = None) -> None:
    try:
        number = float(minutes.replace(",", ".")) if minutes.strip() else None
    except ValueError:
        raise InputError(f"The pause is a number of minutes, such as 30, and not '{minutes}'.") from None
    edit = {"op": "gap", "files": [file], "minutes": number}
    page.studio.datasets.edit(current_dataset(page, dataset, created), edit)


@action
def redact(
    page: Page,
    more: str = "",
    also: str = "",
    kept: list[str] | None = None,
    dataset: str = "",
    created: float | None = None,
    **chosen: str,
) -> None:
    """Each of `chosen` is a value to keep, or empty. `kept` are those that the form showed as kept."""
    picked, before = [*filter(None, chosen.values())], kept or []
    keep, newly_kept = [*picked, *listed_values(more)], [value for value in picked if value not in before]
    # A list that the user has just changed overrules the two boxes, in which "@example.com" may cover its value.
    words = [word for word in listed_values(also) if not is_kept(word, newly_kept)]
    words += [value for value in before if value not in picked and is_kept(value, keep)]
    edit = {"op": "redact", "keep": keep, "also": list(dict.fromkeys(words))}
    page.studio.datasets.edit(current_dataset(page, dataset, created), edit)


def _typed(text: str, earlier: str) -> str:
    """A browser changes a text's line ends, which is no correction."""

    def plain(one: str) -> str:
        return one.replace("\r\n", "\n").replace("\r", "\n")

    return earlier if plain(text) == plain(earlier) else plain(text) if text.strip() else ""


def _turn(at: int, fields: dict[str, str], earlier: dict[str, Any]) -> dict[str, Any] | None:
    """None if it was emptied."""
    role = fields.get(f"role-{at}", TEXT)
    try:
        calls = json.loads(fields.get(f"calls-{at}", "").strip() or "[]")
    except ValueError as error:
        raise InputError(f"The tool calls of turn {at + 1} are not valid JSON: {error}.") from error
    content = _typed(fields.get(f"content-{at}", ""), earlier.get("content", ""))
    reasoning = _typed(fields.get(f"reasoning-{at}", ""), earlier.get("reasoning_content", ""))
    was_silent = bool(earlier) and not earlier["content"] and "tool_calls" not in earlier
    if not (content or calls or reasoning or was_silent or "images" in earlier):
        return None
    return {
        "role": "assistant" if role == _CONTEXT else role,
        "trained": role != _CONTEXT,
        "content": content,
        "reasoning_content": reasoning,
        "tool_calls": calls if isinstance(calls, list) else [calls],
        "was": at,
    }


@action
def correct(
    page: Page, key: str, identity: str, dataset: str = "", created: float | None = None, **fields: str
) -> None:
    found = current_dataset(page, dataset, created)
    draft = read_draft(page)
    report = page.studio.datasets.report(found, draft.recipe, draft.settings, Progress())
    rows = report.entries if isinstance(report, ConversationListing) else []
    row = next((one for one in rows if one.key == key), None)
    if not row or row.identity != identity:
        raise InputError("This row has just changed, so the correction was not saved. Look again, and repeat it.")
    earlier = [*row.turns, {}, {}]  # the form ends with an empty exchange
    turns = [turn for at, one in enumerate(earlier) if (turn := _turn(at, fields, one))]
    page.studio.datasets.edit(found, {"op": "correct", "key": key, "turns": turns})
    page.state.correcting, page.state.item = "", key
    page.say("The correction is saved. Your own file is unchanged.")
