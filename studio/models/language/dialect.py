"""How one template wants tools, reasoning and pictures to be handed to it, and which of them it can write.

Templates declare none of this, so each is tried on short conversations with a mark where the thing should appear.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import count, zip_longest
from typing import Any

from studio.data.chat.turns import PICTURE_MARK, REASONING, Turns

MARK = "QZXJ"
Message = dict[str, Any]


@dataclass(frozen=True)
class Dialect:
    parts: bool = False
    """It takes content only as a list of parts."""
    tools: bool = False
    """It writes definitions, calls and results."""
    arguments_as_text: bool = False
    reasoning: bool = False
    thinks_inline: bool = False
    """Reasoning is to be put in front of the answer, between <think> and </think>."""

    def _content(self, turn: Message) -> Any:
        text = turn["content"]
        if self.thinks_inline and "reasoning_content" in turn:
            text = f"<think>\n{turn['reasoning_content']}\n</think>\n\n{text}"
        if not (pictures := len(turn.get("images", ()))):
            return [{"type": "text", "text": text}] if self.parts else text
        texts = text.split(PICTURE_MARK)
        texts = texts if len(texts) == pictures + 1 else [""] * pictures + [text.replace(PICTURE_MARK, "")]
        pairs = zip_longest(texts, [{"type": "image"}] * pictures)
        return [part for one, shown in pairs for part in (one and {"type": "text", "text": one}, shown) if part]

    def messages(self, turns: Turns) -> list[Message]:
        messages, waiting, numbers = [], list[Message](), count(1)
        for turn in turns:
            messages.append(message := {"role": turn["role"], "content": self._content(turn)})
            if "reasoning_content" in turn and self.reasoning and not self.thinks_inline:
                message |= dict.fromkeys(REASONING, turn["reasoning_content"])  # each is some template's name for it
            for call in turn.get("tool_calls", ()):
                arguments = call["arguments"]
                arguments = json.dumps(arguments, ensure_ascii=False) if self.arguments_as_text else arguments
                function = {"name": call["name"], "arguments": arguments}
                # Mistral's templates insist on nine letters and digits.
                made = {"id": f"call{next(numbers):05}", "type": "function", "function": function}
                message.setdefault("tool_calls", []).append(made)
            if turn["role"] == "assistant":
                waiting = [*message.get("tool_calls", ())]
            elif turn["role"] == "tool" and waiting:
                answered = waiting.pop(0)
                message |= {"tool_call_id": answered["id"], "name": answered["function"]["name"]}
        return messages


_PARAMETERS = {"type": "object", "properties": {"a": {"type": "string", "description": "A"}}, "required": ["a"]}
_TOOL = {"type": "function", "function": {"name": "f", "description": f"{MARK}1", "parameters": _PARAMETERS}}
WITH_TOOLS: Turns = [
    {"role": "user", "content": "?", "tools": [_TOOL]},
    {"role": "assistant", "content": "", "tool_calls": [{"name": "f", "arguments": {"a": f"{MARK}2"}}]},
    {"role": "tool", "content": f"{MARK}3"},
    {"role": "assistant", "content": "!"},
]


def find_dialect(render: Callable[[Turns, Dialect], str], source: str) -> Dialect:
    """`render` raises a ValueError for what the template refuses. `source` is the template's own text."""

    def writes(turns: Turns, dialect: Dialect, *marks: str) -> bool:
        try:
            text = render(turns, dialect)
        except ValueError:
            return False
        return all(mark in text for mark in marks)

    asked, found = {"role": "user", "content": MARK}, Dialect()
    if not writes([asked], found, MARK) and writes([asked], Dialect(parts=True), MARK):
        found = Dialect(parts=True)
    ways = (replace(found, tools=True, arguments_as_text=as_text) for as_text in (False, True))
    found = next((way for way in ways if writes(WITH_TOOLS, way, *(f"{MARK}{n}" for n in "123"))), found)
    thought = [asked, {"role": "assistant", "content": "!", "reasoning_content": f"{MARK}4"}]
    # Any template would copy an inline thought, but only a model that knows the tags makes sense of them.
    inline = (False, True) if "<think>" in source else (False,)
    ways = (replace(found, reasoning=True, thinks_inline=one) for one in inline)
    return next((way for way in ways if writes(thought, way, f"{MARK}4")), found)
