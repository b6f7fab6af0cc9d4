"""Writes docs/settings.md from the settings' declarations: `python -m tools.settings_page`."""

from pathlib import Path

from studio.recipes.chat.settings import ChatOptions, ChatSettings
from studio.recipes.detect.settings import DetectOptions, DetectSettings
from studio.recipes.diffusion.settings import DiffusionSettings, TryOptions
from studio.recipes.images.settings import ImagesSettings
from studio.recipes.pairs.settings import PairsSettings, PairsTryOptions
from studio.recipes.prior.settings import PriorSettings, SearchOptions
from studio.recipes.quantum.settings import QuantumSettings, WriteOptions
from studio.recipes.vision.settings import VisionOptions, VisionSettings
from studio.settings import RunSettings, SettingInfo, Settings

PAGE = Path(__file__).resolve().parent.parent / "docs" / "settings.md"
INTRODUCTION = """\
# Settings

The form, a preset's YAML file and `--set KEY=VALUE` take the same keys. The defaults below apply where a
[preset](presets.md) says nothing. `python -m tools.settings_page` writes this page from the code.
"""
# Each section leaves out what the class beside it already has.
SECTIONS: dict[str, tuple[type[Settings], type[Settings]]] = {
    "Every recipe": (RunSettings, Settings),
    "pairs and images": (DiffusionSettings, RunSettings),
    "pairs": (PairsSettings, DiffusionSettings),
    "images": (ImagesSettings, DiffusionSettings),
    "Trying a result: apply and grid": (TryOptions, Settings),
    "pairs: apply": (PairsTryOptions, TryOptions),
    "chat": (ChatSettings, RunSettings),
    "chat: apply": (ChatOptions, Settings),
    "vision": (VisionSettings, ChatSettings),
    "vision: apply": (VisionOptions, ChatOptions),
    "detect": (DetectSettings, RunSettings),
    "detect: apply": (DetectOptions, Settings),
    "quantum-lm": (QuantumSettings, RunSettings),
    "quantum-lm: apply": (WriteOptions, Settings),
    "prior": (PriorSettings, RunSettings),
    "prior: apply": (SearchOptions, Settings),
}


def _row(info: SettingInfo) -> str:
    default = ", ".join(info.default) if isinstance(info.default, tuple) else info.default
    shown = (
        "empty"
        if default is None or default == ""
        else f"`{str(default).lower() if isinstance(default, bool) else default}`"
    )
    choices = f" Choices: {', '.join(info.options)}." if info.options else ""
    if bound := info.at_most or info.below:
        choices += f" {'At most' if info.at_most else 'Below'} {bound:,}."
    return f"| `{info.key}` | {info.title} | {shown} | " + f"{info.description}{choices}".replace("|", "\\|") + " |"


def page() -> str:
    lines = [INTRODUCTION]
    for title, (model, parent) in SECTIONS.items():
        own = [info for info in model.infos() if info not in parent.infos()]
        lines += [
            f"## {title}\n",
            "| Key | In the form | Default | Meaning |",
            "|---|---|---|---|",
            *map(_row, own),
            "",
        ]
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
