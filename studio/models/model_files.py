"""Finds a model's files, in a folder of diffusers' or of transformers'. Loads no weights and uses no network."""

import json
import re
from pathlib import Path
from typing import Any

from studio.errors import InputError
from studio.models.header import PICKLES, read_header

INDEX, MODULAR_INDEX = "model_index.json", "modular_model_index.json"
INDEXES = (INDEX, MODULAR_INDEX)
"""A pipeline has one or both. The first that it has is the one that is read."""

_NEVER_LOADED = (
    "safety_checker",
    "feature_extractor",
    "image_encoder",
    "controlnet",
    "prompt_upsampler",
    "prompt_upsampler_processor",
)
_FOLDER_NAME = re.compile(r"\w[\w.-]*")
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


def index_file(folder: Path) -> Path:
    """Where a pipeline's index is, or would be."""
    return next((folder / name for name in INDEXES if (folder / name).is_file()), folder / INDEX)


def read_index(folder: Path) -> dict[str, Any]:
    return read_config(index_file(folder))


def modular_entry(library: str, class_name: str, folder: str) -> list[Any]:
    """For a modular index. It names no repository, so diffusers takes the part from beside the index or not at all."""
    spec = {"pretrained_model_name_or_path": None, "subfolder": folder, "variant": None, "revision": None}
    return [library, class_name, {"type_hint": [library, class_name], **spec}]


def _spec(entry: Any) -> dict[str, Any]:
    """What a modular index says of where a part is, after its library and its class."""
    return entry[2] if isinstance(entry, list) and len(entry) == 3 and isinstance(entry[2], dict) else {}


def part_class(index: dict[str, Any], part: str) -> tuple[str, str]:
    """Its library and its class. Both are empty if the pipeline goes without it."""
    entry = index.get(part)
    # A modular pipeline that was saved without loading a part names the class only beside the part's place.
    if _spec(entry).get("pretrained_model_name_or_path") and not index[part][0]:
        entry = _spec(entry).get("type_hint")
    return (str(entry[0]), str(entry[1])) if isinstance(entry, list) and len(entry) > 1 and entry[0] else ("", "")


def part_names(index: dict[str, Any]) -> list[str]:
    return [name for name in index if part_class(index, name)[0] and name not in _NEVER_LOADED]


def part_folder(index: dict[str, Any], part: str) -> str:
    """In a modular pipeline, a part without weights may share another's folder, as a tokenizer its text encoder's."""
    folder = str(_spec(index.get(part)).get("subfolder") or part)
    if folder != part and (has_weights(part) or not _FOLDER_NAME.fullmatch(folder)):
        raise InputError(f"This model keeps its {part} in '{folder[:80]}'. Diptych needs it in a folder named {part}.")
    return folder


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
