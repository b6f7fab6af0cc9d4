"""The parts of Markdown that every export's README has."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

EXAMPLE = "example.py"
TRANSFORMERS, DIFFUSERS = '"transformers>=5.27,<6"', '"diffusers>=0.43,<0.44"'
"""As pip is asked for them. These are Diptych's own bounds, so that an export runs as it did when it was verified."""


def as_text(value: Any) -> str:
    """A user's words, kept from being read as Markdown or HTML."""
    shown = ", ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    return re.sub(r"([\\`*\[\]<>|#&!])", r"\\\1", " ".join(shown.split()))


def code_block(code: str, language: str) -> list[str]:
    """Its fence is longer than any run of backticks in the code, which can hold a user's words."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return [f"{fence}{language}", code.rstrip("\n"), fence, ""]


def commands(packages: Iterable[str], arguments: str = "") -> list[str]:
    """All that it takes to run an export's example."""
    lines = f"pip install {' '.join(packages)}\npython {EXAMPLE} {arguments}".rstrip()
    where = "With Python 3.11 or newer, run these two lines in this folder. Diptych is not needed."
    return [where, "", *code_block(lines, "sh")]


def figures_table(before: Mapping[str, float], after: Mapping[str, float]) -> list[str]:
    if not after:
        return []
    lines = ["| On held-out examples | Before | After |", "|---|---|---|"]
    for name, value in after.items():
        earlier = f"{before[name]:.4g}" if name in before else ""
        lines.append(f"| {as_text(name)} | {earlier} | {value:.4g} |")
    return [*lines, ""]


def checks_and_settings(checks: Iterable[str], settings: Mapping[str, Any]) -> list[str]:
    return [
        *("## Checks passed", ""),
        *(f"- {check}." for check in checks),
        *("", "## Settings", "", "| Setting | Value |", "|---|---|"),
        *(f"| {key} | {as_text(value)} |" for key, value in settings.items()),
        "",
    ]
