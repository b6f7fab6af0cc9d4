"""Writes the Modelfile by which Ollama imports a model."""

import re

from studio.models.language.go_template import go_template
from studio.models.language.template import Template

USUAL_CONTEXT = 4096


def _survives(text: str) -> bool:
    """A Modelfile has no escapes: three quotes at a line's end close a text, and what is not printable is dropped."""
    return re.sub(r"[\t\r\n]", "", text).isprintable() and not re.search(r'"""[ \t]*[\r\n]', text)


def modelfile(
    template: Template, context: int, system: str = "", source: str = ".", adds_start: bool | None = None
) -> str:
    """`adds_start` says whether Ollama puts the start token before a prompt; by default, if the tokenizer does."""
    start = template.tokenizer.bos_token if (template.adds_start if adds_start is None else adds_start) else ""
    lines = [f"FROM {source}"]
    if not _survives(system):
        lines.append("# SYSTEM cannot hold every character of the system prompt, so the template has it.")
    elif system:
        lines.append(f'SYSTEM """{system}"""')
    try:
        text = go_template(template, start, "" if _survives(system) else system)
    except ValueError:
        lines.append("# The model's chat template could not be put into Ollama's language. Write a TEMPLATE here.")
    else:
        if template.dialect.tools and ".ToolCalls" not in text:
            lines.append(
                "# Ollama will refuse a request with tools: this template cannot write them as the model's does."
            )
        lines.append(f'TEMPLATE """{text}"""')
    lines += [f'PARAMETER stop "{token}"' for token in template.stop_tokens]
    lines += [
        f"PARAMETER num_ctx {context}",
        "# It answers as it did in Diptych. Ollama's defaults draw at random, and hold back words that were just used.",
        "PARAMETER temperature 0",
        "PARAMETER repeat_penalty 1",
    ]
    return "\n".join(lines) + "\n"
