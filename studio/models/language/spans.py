"""Finds an answer with calls or reasoning in a rendered conversation.

Its layout is the template's own, so it cannot be looked for, and a template may write a turn anew once others follow.
The conversation is therefore rendered again with a mark in it, which shows where a turn has gone.
"""

import re
from collections.abc import Callable

from studio.data.chat.turns import Turns
from studio.models.language.dialect import MARK

Render = Callable[[Turns, bool], str]
"""Takes turns, and whether to end with the prompt for an answer."""
_OPEN_TAG = re.compile(r"<[^<>\s]*\Z")


def _agreeing(one: str, other: str) -> int:
    return next((at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), min(len(one), len(other)))


def _start(render: Render, turns: Turns, index: int) -> int:
    """After the turn before it, and as much of the prompt as stands there."""
    earlier = [*turns[: index - 1], turns[index - 1] | {"content": turns[index - 1]["content"] + MARK}]
    prompt = render(earlier, True).rpartition(MARK)[2]
    rest = render([*earlier, *turns[index:]], False).rpartition(MARK)[2]
    shared = prompt if rest.startswith(prompt) else _OPEN_TAG.sub("", prompt[: _agreeing(prompt, rest)])
    return len(render(turns, False)) - len(rest) + len(shared)


def answer_span(
    render: Render, turns: Turns, index: int, text: str, end_of_turn: str, end_of_text: str
) -> tuple[int, int]:
    turn, alone = turns[index], render(turns[: index + 1], False).rstrip()
    if (shorter := alone.removesuffix(end_of_text).rstrip()).endswith(end_of_turn):
        alone = shorter
    if text.startswith(alone):
        prompt = render(turns[:index], True)
        return len(prompt) if alone.startswith(prompt) else _start(render, turns, index), len(alone)
    # It ends where it stops agreeing with how it is written as the last turn.
    if calls := turn.get("tool_calls"):
        turn = turn | {"tool_calls": [calls[0] | {"name": MARK + calls[0]["name"]}, *calls[1:]]}
    else:
        turn = turn | {"content": MARK + turn["content"].strip()}
    here = _agreeing(text, render([*turns[:index], turn, *turns[index + 1 :]], False))
    there = _agreeing(alone, render([*turns[:index], turn], False))
    if here == len(text):
        raise ValueError("has an answer that the model's template leaves out")
    return _start(render, turns, index), here + _agreeing(text[here:], alone[there:])
