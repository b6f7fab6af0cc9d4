"""Finds a model's files, in a folder of diffusers' or of transformers'. Loads no weights and uses no network."""

import json
import re
from pathlib import Path
from typing import Any

from studio.errors import InputError
from studio.models.header import PICKLES, read_header

INDEX = "model_index.json"

_NEVER_LOADED = ("safety_checker", "feature_extractor", "image_encoder", "controlnet")
_HUB_NAME = re.compile(r"[A-Za-z0-9][\w.-]*/[\w.-]+")


def is_hub_name(name: str) -> bool:
    return bool(_HUB_NAME.fullmatch(name)) and not name.lower().endswith((".safetensors", *PICKLES))


def local_path(name: str, setting: str) -> Path | None:
    """None for a hub name."""
    path = Path(name).expanduser()
    if name and path.exists():
        return path.absolute()
    if is_hub_name(name):
        return None
    raise InputError(
        f"The setting '{setting}' is '{name}', which is neither an existing path nor a hub name like owner/model."
    )


def read_config(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_text("utf-8")))
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"{path} is missing or damaged, so this is not a complete diffusers model.") from error


def part_names(index: dict[str, Any]) -> list[str]:
    return [name for name, kind in index.items() if isinstance(kind, list) and kind[0] and name not in _NEVER_LOADED]


def has_weights(part: str) -> bool:
    return not part.startswith(("tokenizer", "processor", "scheduler", "guider"))


def choose_weights(part: str, names: list[str]) -> list[str]:
    """One variant of a part's weights: the half-size one, except for the VAE, which runs in fp32."""
    for variant in ("", "fp16") if part == "vae" else ("fp16", ""):
        pattern = rf"(diffusion_pytorch_)?model{'[.]' + variant if variant else ''}(-\d+-of-\d+)?[.]safetensors"
        if chosen := sorted(name for name in names if re.fullmatch(pattern, name)):
            return chosen
    return []


def weight_files(folder: Path) -> list[Path]:
    """Checked to be all there and whole."""
    names = [path.name for path in folder.glob("*") if path.is_file()]
    files = [folder / name for name in choose_weights(folder.name, names)]
    if not files:
        message = f"{folder} has no .safetensors weights."
        if any(name.endswith(PICKLES) for name in names):
            message += " It has only pickled weights, which can run code when opened."
        raise InputError(message)
    if (shards := re.search(r"-of-(\d+)", files[0].name)) and int(shards[1]) != len(files):
        raise InputError(f"{folder} has {len(files)} of its {int(shards[1])} weight files. Download it again.")
    for file in files:
        try:
            read_header(file)
        except InputError as error:
            raise InputError(f"In {folder}, {error}") from error
    return files
