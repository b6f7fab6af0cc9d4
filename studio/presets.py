"""Presets: YAML files of setting values, shipped with the studio or saved by the user."""

import math
import re
import stat
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from studio.errors import InputError
from studio.files import safe_name, staged
from studio.home import CHECKOUT, PACKAGE, Workspace
from studio.settings import nearest
from studio.text import read_text
from studio.yaml_text import load_yaml

SHIPPED = CHECKOUT / "presets" if CHECKOUT else PACKAGE / "shipped_presets"
# Chat trainers' files group their settings under these, and name no recipe.
SECTIONS = ("lora", "training")
MAX_PRESET_BYTES = 10**6
# Each sign is one key, or several that must all be there.
_FOREIGN = {
    "ai-toolkit": ("job process", "config process"),
    "OneTrainer": ("training_method model_type", "base_model_name output_model_destination", "concept_file_name"),
    "musubi-tuner": ("image_directory", "video_directory", "dit network_module"),
    "kohya": (
        *("LoRA_type", "network_dim", "network_module", "image_dir", "num_repeats", "enable_bucket", "unet_lr"),
        *("pretrained_model_name_or_path", "dataset_config", "max_resolution", "train_data_dir"),
    ),
}


@dataclass(frozen=True)
class Preset:
    name: str
    recipe: str
    title: str
    description: str
    values: dict[str, Any]
    order: int = 100
    """Its place among the recipe's presets. The first is for practice."""
    needs_gpu: bool = field(default=False, kw_only=True)
    """On a CPU it would take too long, however much memory there is."""


def _typed(value: Any) -> Any:
    """A number or a switch only where that is written back as it was typed, so a text setting loses nothing."""
    if not isinstance(value, str) or len(value) > 30:
        return value
    for kind in (int, float):
        with suppress(ValueError):
            if str(number := kind(value)) == value and math.isfinite(number):
                return number
    return {"true": True, "false": False}.get(value, value)


def trainer_of(text: str) -> str:
    """The other trainer whose configuration this is, if any. By its keys alone, even if it is not well formed."""
    keys = set(re.findall(r"\b(\w++)[\"']?[ \t]*+[:=]", text))
    if re.search(r"""(^|[{,])[ \t]*+["']?recipe["']?[ \t]*+:""", text, re.MULTILINE):
        return ""
    return next((name for name, signs in _FOREIGN.items() if any(keys >= set(sign.split()) for sign in signs)), "")


def preset_text(path: Path, name: str = "") -> str:
    """`name` is what the user calls the file, if it is an upload."""
    try:
        if not stat.S_ISREG((status := path.stat()).st_mode):
            raise InputError(f"The preset {name or path} is not a file.")
        if status.st_size > MAX_PRESET_BYTES:
            limit = f"{MAX_PRESET_BYTES // 10**6} MB, the limit for a preset"
            raise InputError(f"{name or path.name} is larger than {limit}.")
        return read_text(path)
    except (OSError, ValueError) as error:
        raise InputError(f"The preset {name or path} cannot be read: {getattr(error, 'strerror', error)}.") from error


def _flattened(content: dict[Any, Any], name: str) -> dict[str, Any]:
    values = {str(key): value for key, value in content.items() if key not in SECTIONS}
    for section in SECTIONS:
        if not isinstance(inside := content.get(section) or {}, dict):
            raise InputError(f"In {name}, '{section}' must hold settings, indented on the lines below it.")
        for key, value in inside.items():
            if str(key) in values:
                raise InputError(f"In {name}, '{key}' is given twice.")
            if value is not None and value != "":
                values[str(key)] = value
    return values


def read_preset(path: Path) -> Preset:
    if trainer := trainer_of(text := preset_text(path)):
        raise InputError(f"{path.name} is a configuration for {trainer}, and not one of Diptych's own presets.")
    content = load_yaml(text, path.name)
    content = {} if content is None else content
    sectioned = isinstance(content, dict) and (not content or any(section in content for section in SECTIONS))
    if not isinstance(content, dict) or not (content.get("recipe") or sectioned):
        raise InputError(f"{path.name} needs a line such as 'recipe: pairs', then one 'setting: value' a line.")
    values = _flattened(content, path.name)
    recipe, title, description = (values.pop(key, None) or "" for key in ("recipe", "title", "description"))
    if not all(isinstance(one, str) for one in (recipe, title, description)):
        raise InputError(f"In {path.name}, the recipe, title and description must be text. Put quotes round them.")
    values = {key: _typed(value) for key, value in values.items()}
    order, needs_gpu = values.pop("order", None), values.pop("needs_gpu", False)
    if not isinstance(needs_gpu, bool):
        raise InputError(f"In {path.name}, 'needs_gpu' must be true or false.")
    return Preset(
        path.stem,
        recipe or "chat",
        title or path.stem,
        description.strip(),
        values,
        order if isinstance(order, int) else 100,
        needs_gpu=needs_gpu,
    )


def preset_files(workspace: Workspace) -> dict[str, Path]:
    # A user's preset wins, so that a later release cannot hide it by shipping one of the same name.
    return {path.stem: path for folder in (SHIPPED, workspace.presets) for path in sorted(folder.glob("[!.]*.yaml"))}


def preset_path(workspace: Workspace, name_or_path: str | Path) -> Path:
    known, name = preset_files(workspace), str(name_or_path)
    if name in known:
        return known[name]
    if Path(name).suffix.lower() in (".yaml", ".yml", ".toml", ".json") or Path(name).is_file():
        return Path(name).expanduser()
    raise InputError(f"There is no preset '{name}'.{nearest(name, known)} Presets: {', '.join(known)}.")


def find_preset(workspace: Workspace, name_or_path: str | Path) -> Preset:
    return read_preset(preset_path(workspace, name_or_path))


def save_preset(workspace: Workspace, title: str, recipe: str, values: Mapping[str, Any]) -> Preset:
    name = safe_name(title, fallback="")
    if not name:
        raise InputError("Give the preset a name with at least one letter or digit.")
    if name.casefold() in map(str.casefold, preset_files(workspace)):
        raise InputError(f"There is already a preset called '{name}'. Choose another name.")
    path = workspace.presets / f"{name}.yaml"
    with staged(path) as stage:
        content = {"recipe": recipe, "title": title.strip(), **values}
        stage.write_text(yaml.safe_dump(content, sort_keys=False, allow_unicode=True), "utf-8")
    return read_preset(path)
