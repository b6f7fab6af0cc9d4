"""Writes the Modelfile by which Ollama imports a model."""

import re

from studio.models.language.template import MARK, Template


def modelfile(template: Template, context: int, system: str = "", source: str = ".") -> str:
    """For Ollama, whose templates are in Go's language: the text between the turns is read off the model's own."""

    def between(*roles: str) -> list[str]:
        text = template.render([{"role": role, "content": MARK} for role in roles], prompt=True)
        text = text.removeprefix(template.tokenizer.bos_token) if template.adds_start else text  # Ollama adds that
        return [re.sub(r"\{\{|\}\}", r'{{ "\g<0>" }}', piece) for piece in text.split(MARK)]

    start, asked, answered, prompt = between("user", "assistant", "user")
    with_system = between("system", "user")
    system = "{{ .System }}".join(with_system[:2]) if len(with_system) == 3 else start
    text = (
        f"{{{{ if .System }}}}{system}{{{{ else }}}}{start}{{{{ end }}}}"
        '{{ range $i, $_ := .Messages }}{{ if eq .Role "user" }}{{ .Content }}'
        f"{{{{ if eq (len (slice $.Messages $i)) 1 }}}}{prompt}{{{{ else }}}}{asked}{{{{ end }}}}"
        f'{{{{ else if eq .Role "assistant" }}}}{{{{ .Content }}}}{answered}{{{{ end }}}}{{{{ end }}}}'
    )
    stops = "".join(f'PARAMETER stop "{token}"\n' for token in template.stop_tokens)
    return f'FROM {source}\nTEMPLATE """{text}"""\n{stops}PARAMETER num_ctx {context}\n'
