"""Puts each row through the model's template, and says what does not come out whole."""

from collections import defaultdict
from collections.abc import Callable

from studio.data.chat.model import Row, about
from studio.data.chat.turns import PICTURE_MARK, is_trained
from studio.data.report import Finding, Severity, some
from studio.models.language.template import NO_TOOLS, Template, Tokens
from studio.recipes.chat.settings import ChatSettings
from studio.settings import public_name
from studio.text import plural

UNWRITTEN_CALLS, UNWRITTEN_TOOLS = "unwritten-calls", "unwritten-tools"
UNWRITTEN = (UNWRITTEN_CALLS, UNWRITTEN_TOOLS, "unwritten-reasoning")
"""The kinds of finding that say what the template cannot write. The plan repeats them."""


class Tokenising:
    def __init__(self, template: Template, settings: ChatSettings) -> None:
        self.template, self.settings = template, settings
        self.lengths: dict[str, int] = {}
        self._refused = defaultdict[str, list[Row]](list)
        self._found = defaultdict[str, list[Row]](list)

    def add(self, row: Row, encode: Callable[[Row], Tokens]) -> None:
        """Leaves out a row that cannot be trained on."""
        try:
            tokens = encode(row)
        except ValueError as error:
            if not row.excluded:
                (self._found[UNWRITTEN_CALLS] if str(error) == NO_TOOLS else self._refused[str(error)]).append(row)
                row.excluded, row.left_out = True, "refused by the model's template"
            return
        self.lengths[row.key] = len(tokens.ids)
        for kind in () if row.excluded else self._faults(row, tokens):
            self._found[kind].append(row)
            if kind == "nothing-to-train":
                row.excluded, row.left_out = True, "with no answer within max_length"

    def _faults(self, row: Row, tokens: Tokens) -> list[str]:
        most, dialect = self.settings.max_length, self.template.dialect
        if not any(tokens.trained[:most]):
            return ["nothing-to-train"]
        texts = [t["content"].replace(PICTURE_MARK, "") if "images" in t else t["content"] for t in row.turns]
        answers = [turn for turn in row.turns if is_trained(turn)]
        lost = any(turn.get("reasoning_content", "") not in tokens.text for turn in answers)
        faults = {
            "cut-off": any(tokens.trained[most:]),
            "special-tokens": any(token in text for text in texts if "<" in text for token in self.template.special),
            UNWRITTEN_TOOLS: "tools" in row.turns[0] and not dialect.tools,
            "unwritten-reasoning": lost and not dialect.reasoning,
            "earlier-reasoning": lost and dialect.reasoning,
            "beside-call": any("tool_calls" in turn and turn["content"].strip() not in tokens.text for turn in answers),
        }
        return [kind for kind, found in faults.items() if found]

    def findings(self) -> list[Finding]:
        found, most = [], f"{self.settings.max_length:,} tokens"
        for problem, rows in self._refused.items():
            which = rows[0].key if len(rows) == 1 else f"Each of {some([row.key for row in rows])}"
            found.append(about(rows, "bad-row", "error", f"{which} {problem}. It is left out."))
        template = f"the template of {public_name(self.settings.base)}"
        mend = (
            "Choose another base"
            if self.settings.add_tools
            else "Turn on 'add_tools' (Add tools to the template) on the Train tab, or choose another base"
        )
        reasons: dict[str, tuple[Severity, str]] = {
            "nothing-to-train": (
                "error",
                f"no answer within the first {most}, so left out. Raise max_length (Longest row)",
            ),
            "cut-off": (
                "warning",
                f"longer than {most}, so the model never sees the answer end. Raise max_length (Longest row)",
            ),
            "special-tokens": ("warning", "the text holds the model's own control tokens, which will act as such"),
            UNWRITTEN_CALLS: ("error", f"left out, as {template} cannot write tool calls. {mend}"),
            UNWRITTEN_TOOLS: ("warning", f"trained without their tools, which {template} cannot write. {mend}"),
            "unwritten-reasoning": ("warning", f"trained without their reasoning, which {template} cannot write"),
            "earlier-reasoning": (
                "note",
                f"{template} drops the reasoning of earlier answers, so it is not trained on",
            ),
            "beside-call": ("warning", f"{template} drops the text beside a tool call, so it is not trained on"),
        }
        for kind, (severity, why) in reasons.items():
            if keys := [row.key for row in self._found[kind]]:
                message = f"{plural(len(keys), 'row')} ({some(keys, 2)}): {why}."
                found.append(about(self._found[kind], kind, severity, message, keys if severity == "warning" else None))
        return found
