"""Says a model's chat template again in Go's template language, which is the one that Ollama reads.

The Jinja source is not translated. Conversations of marks are rendered, and the text between the marks is kept.
"""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from studio.data.chat.turns import Turns
from studio.models.language.go_routines import JSON, TRIMMED
from studio.models.language.template import MARK, Template

_SYSTEM, _TOOLS, _NAME = "JXZQ", "XQJZ", "ZJQX"
_FUNCTION = {
    "name": "look_up",
    "description": "Looks it up.",
    "parameters": {"type": "object", "properties": {"key": {"type": "string"}}, "required": ["key"]},
}
_TOOL = {"type": "function", "function": _FUNCTION}
_CALL = {"name": _NAME, "arguments": {"key": "value"}}
_REASONED = [{"role": "user", "content": "?"}, {"role": "assistant", "content": "!", "reasoning_content": MARK}]
_TALK = ("user", "assistant", "user", "assistant", "user")


def quoted(text: str) -> str:
    """A Go string of printable characters, which is all that Ollama's reader of Modelfiles keeps."""
    return "".join(one if one.isprintable() else f"\\U{ord(one):08x}" for one in json.dumps(text, ensure_ascii=False))


def _says(text: str) -> str:
    return f"{{{{ {quoted(text)} }}}}" if text else ""


def _either(condition: str, then: str, otherwise: str = "") -> str:
    if then == otherwise:
        return then
    return f"{{{{ if {condition} }}}}{then}{otherwise and '{{ else }}'}{otherwise}{{{{ end }}}}"


@dataclass(frozen=True)
class _Calling:
    """How a template writes tools and their calls, where it writes both as JSON."""

    between_tools: str
    after_words: str
    """Before the calls of an answer that also says something."""
    opening: str
    after_name: str
    between_calls: str

    @property
    def one_call(self) -> str:
        return f"{self.opening}{_NAME}{self.after_name}{json.dumps(_CALL['arguments'])}"

    def in_go(self) -> str:
        # Ollama finds the calls in an answer by the bare text that follows the first `if` with `.ToolCalls` in it.
        return (
            f"{_either('and $calls .Content', _says(self.after_words))}{{{{ if .ToolCalls }}}}{self.opening}"
            f"{{{{ range $n, $_ := $calls }}}}{_either('$n', _says(self.between_calls))}{{{{ .Function.Name }}}}"
            f'{_says(self.after_name)}{{{{ template "object" .Function.Arguments }}}}{{{{ end }}}}{{{{ end }}}}'
        )


def _calling(template: Template) -> _Calling | None:
    def pieces(**answer: Any) -> list[str]:
        asked = {"role": "user", "content": MARK, "tools": [_TOOL, _TOOL]}
        turns: Turns = [asked, {"role": "assistant"} | answer, {"role": "tool", "content": MARK}]
        return re.split(f"{MARK}|{_NAME}|{re.escape(json.dumps(_CALL['arguments']))}", template.render(turns, True))

    try:
        head, before_call, after_name, between_calls, _, _, _ = pieces(content="", tool_calls=[_CALL, _CALL])
        _, before_words, after_words, _, _, _ = pieces(content=MARK, tool_calls=[_CALL])
        _, between_tools, _ = head.split(json.dumps(_FUNCTION))
    except ValueError:
        return None
    opening = before_call.removeprefix(before_words)
    is_plain = opening.replace("\n", "").isprintable() and not re.search(r'\{\{|\{$|"""', opening)
    if not (before_call.startswith(before_words) and after_words.endswith(opening) and is_plain):
        return None
    return _Calling(between_tools, after_words.removesuffix(opening), opening, after_name, between_calls)


class _Reader:
    """The role "call" stands for an answer that calls a tool."""

    def __init__(self, template: Template, start: str, thinks: bool) -> None:
        self.template, self.start, self.thinks, self.calling = template, start, thinks, _calling(template)

    def _render(self, roles: Sequence[str], tools: bool = False, padded: str = "") -> str:
        turns: Turns = []
        for role in roles:
            mark = _SYSTEM if role == "system" else MARK
            if role == "call":
                turns.append({"role": "assistant", "content": "", "tool_calls": [_CALL]})
            else:
                turns.append({"role": role, "content": f" {mark} " if role == padded else mark})
        if tools:
            turns[0]["tools"] = [_TOOL]
        text = self.template.render(turns, prompt=True, thinks=self.thinks).removeprefix(self.start)
        if not self.calling:
            return text
        return text.replace(self.calling.one_call, MARK).replace(json.dumps(_FUNCTION), _TOOLS)

    def content(self, role: str, value: str = ".Content") -> str:
        roles = {"system": ("system", "user"), "tool": ("user", "call", "tool")}.get(role, _TALK)
        trims = self._render(roles, role == "tool", padded=role) == self._render(roles, role == "tool")
        return f'{{{{ template "trimmed" {value} }}}}' if trims else f"{{{{ {value} }}}}"

    def _piece(self, roles: Sequence[str], index: int, tools: bool) -> str:
        pieces = self._render(roles, tools).split(MARK)
        if len(pieces) != 1 + sum(role != "system" for role in roles):
            raise ValueError("The template does not write each turn once.")
        values = {_SYSTEM: self.content("system", "$system")}
        if self.calling:
            each = _either("$n", _says(self.calling.between_tools)) + '{{ template "function" .Function }}'
            values[_TOOLS] = f"{{{{ range $n, $_ := $.Tools }}}}{each}{{{{ end }}}}"
        return "".join(values.get(part) or _says(part) for part in re.split(f"({_SYSTEM}|{_TOOLS})", pieces[index]))

    def before(self, index: int, *roles: str) -> str:
        """What comes before that turn of such a conversation. The index past the last gives the answer's opening."""

        def text(tools: bool) -> str:
            return _either("$system", self._piece(("system", *roles), index, tools), self._piece(roles, index, tools))

        if "call" in roles or "tool" in roles:
            return text(True)
        return _either("$.Tools", text(True), text(False)) if self.calling else text(False)


def _between_turns(read: _Reader) -> dict[tuple[str, str], str]:
    """The text from one role's turn to the next one's. The empty role is the conversation's start, or its end."""
    between = {
        # Some templates put the system prompt before the last question, and not the first.
        ("", "user"): _either("$last", read.before(0, "user"), read.before(0, *_TALK)),
        ("", "assistant"): read.before(0, *_TALK) + read.before(1, *_TALK),
        ("user", "assistant"): read.before(1, *_TALK),
        ("assistant", "user"): _either("$last", read.before(4, *_TALK), read.before(2, *_TALK)),
        ("user", ""): read.before(5, *_TALK),
    }
    # Ollama drops the oldest turns of a long conversation. Where an answer cannot be first, an empty question is.
    with suppress(ValueError):
        between["", "assistant"] = read.before(0, "assistant", "user")
    if read.calling:
        work = ("user", "call", "tool", "tool", "assistant", "user")
        between |= {
            ("call", "tool"): read.before(2, *work),
            ("tool", "tool"): read.before(3, *work),
            ("tool", "assistant"): read.before(4, *work),
            ("tool", ""): read.before(4, *work[:4]),
        }
        for after, role in (("", "tool"), ("call", "user"), ("tool", "user")):
            earlier = work[: work.index(after) + 1] if after else ()
            with suppress(ValueError):
                between[after, role] = read.before(len(earlier), *earlier, role, "assistant", "user")
    return between


def go_template(template: Template, start: str = "", system: str = "") -> str:
    """`start` is the token that Ollama adds by itself, and `system` the prompt of a conversation that has none.

    Raises ValueError for a template that cannot be said in this way.
    """
    read = _Reader(template, start, template.thinks)
    between, thought = _between_turns(read), ""
    if template.thinks and "</think>" in template.render(_REASONED):
        at_once = _between_turns(_Reader(template, start, thinks=False))
        between = {roles: _either("$.Think", text, at_once[roles]) for roles, text in between.items()}
        # Never written. From the text around `.Thinking`, Ollama learns to tell the reasoning from the answer.
        thought = _either("false", "<think>{{ .Thinking }}</think>")
    content = _either('eq .Role "user"', read.content("user"), read.content("assistant"))
    if read.calling:
        content = _either('eq .Role "tool"', read.content("tool"), content)
        content += f"{{{{ $calls := .ToolCalls }}}}{read.calling.in_go()}"
    lines = [
        f"{{{{- $system := or .System {quoted(system)} }}}}" if system else "{{- $system := .System }}",
        '{{- $after := "" }}',
        '{{- range $i, $_ := .Messages }}{{ if ne .Role "system" }}{{ $last := eq (len (slice $.Messages $i)) 1 }}',
        *(_either(f'and (eq $after "{a}") (eq .Role "{b}")', text) for (a, b), text in between.items() if b),
        f"{content}{{{{ $after = .Role }}}}",
        _either("$calls", '{{ $after = "call" }}') if read.calling else "",
        f"{thought}{{{{ end }}}}{{{{ end }}}}",
        *(_either(f'eq $after "{a}"', text) for (a, b), text in between.items() if not b),
    ]
    # "{{-" takes away the line break before it.
    text = "\n".join(re.sub(r"^\{\{ ", "{{- ", line) for line in lines if line)
    if 'template "trimmed"' in text:
        text += f"\n{TRIMMED}"
    return f"{text}\n{JSON}" if read.calling else text
