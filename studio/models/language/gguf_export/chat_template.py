"""The chat template that a GGUF carries: the base's own, after a preface that makes it render as it did in training.

LM Studio and llama.cpp read nothing but the file, so the trained system prompt can reach them in no other way.
"""

import json
import re

import jinja2

from studio.models.language.template import Template


def _literal(text: str) -> str:
    """A Jinja expression. Some engines look for the marks of a tag even within quotes, so those are cut in two."""
    pieces = re.split(r"(?<=\{)(?=[{%#])|(?<=[}%#])(?=\})", text)
    # Of JSON's escapes, only those for a quote, a backslash, a tab and a line's end are known to every engine.
    quoted = ['"' + re.sub(r'["\\\t\n\r]', lambda one: json.dumps(one[0])[1:-1], piece) + '"' for piece in pieces]
    return quoted[0] if len(quoted) == 1 else f"([{', '.join(quoted)}] | join(''))"


def _has_system_role(template: Template) -> bool:
    turns = [{"role": "system", "content": "?"}, {"role": "user", "content": "?"}]
    try:
        template.tokenizer.apply_chat_template(template.dialect.messages(turns), tokenize=False)
    except (jinja2.TemplateError, TypeError, AttributeError):
        return False
    return True


def embedded(template: Template, system: str) -> str:
    source: str = template.tokenizer.get_chat_template()
    preface = []
    if template.tokenizer.bos_token is None and "bos_token" in source:  # the file names one all the same
        preface.append("set bos_token = ''")
    if "enable_thinking" in source:  # programs turn it on unasked, whichever way the model was trained
        preface.append(f"set enable_thinking = {json.dumps(template.thinks)}")
    if system:
        content = f"[{{'type': 'text', 'text': {_literal(system)}}}]" if template.dialect.parts else _literal(system)
        default = f"[{{'role': 'system', 'content': {content}}}]"
        preface += ["if messages[0]['role'] != 'system'", f"set messages = {default} + messages", "endif"]
    if not _has_system_role(template):
        joined = "[{'role': 'user', 'content': messages[0]['content'] + '\\n\\n' + messages[1]['content']}]"
        preface += ["if messages[0]['role'] == 'system'", f"set messages = {joined} + messages[2:]", "endif"]
    return "".join(f"{{% {statement} %}}" for statement in preface) + source
