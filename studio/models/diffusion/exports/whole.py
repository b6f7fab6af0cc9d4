"""The formats that hold a whole model: `merged`, a diffusers folder, and `checkpoint`, one file.

Each tensor is read from the base, merged and written before the next, so that no part is ever whole in RAM.
"""

import json
import zlib
from functools import partial
from pathlib import Path
from typing import Any

import diffusers
import torch
import transformers

from studio.errors import StudioError
from studio.files import read_json, write_json
from studio.models import model_files
from studio.models.diffusion import bases
from studio.models.diffusion.exports.adapters import Updates, by_part
from studio.models.diffusion.family import Family
from studio.models.diffusion.parts import Parts, unread_folder
from studio.models.diffusion.sources import config_beside
from studio.models.diffusion.streaming import State, fitted
from studio.models.diffusion.updates import AnyUpdate
from studio.models.lazy import Lazy, save_tensors
from studio.progress import Progress

Sums = dict[str, dict[str, float]]
"""A checksum of each tensor of each part, which spares the verification a second copy."""


def _checksum(tensor: torch.Tensor) -> int:
    return zlib.crc32(tensor.contiguous().view(-1).view(torch.uint8).numpy().data)


def _checked(name: str, state: State, sums: dict[str, float], progress: Progress) -> State:
    """The same tensors, which are checked and noted in `sums` as the writer takes them."""

    def read(key: str) -> torch.Tensor:
        progress.update(f"Writing the {name.replace('_', ' ')}", len(sums), len(state))
        if not (values := state[key].read()).isfinite().all():
            raise StudioError(f"The {name} does not fit in this precision. Export as bf16 or fp32.")
        sums[key] = _checksum(values)
        return values

    return {key: Lazy(tensor.meta, partial(read, key)) for key, tensor in state.items()}


def _save_weights(model: Any, state: State, folder: Path) -> None:
    if isinstance(model, transformers.CLIPTextModel):  # under the names that transformers 4 and ComfyUI read too
        state = {f"text_model.{key.removeprefix('text_model.')}": tensor for key, tensor in state.items()}
    name = "diffusion_pytorch_model" if isinstance(model, diffusers.ModelMixin) else "model"
    save_tensors(state, folder / f"{name}.safetensors", {"format": "pt"})


def _save_config(part: Any, folder: Path) -> None:
    if not model_files.has_weights(folder.name):
        part.save_pretrained(folder)
    elif hasattr(part, "save_config"):
        part.save_config(folder)
    else:
        part.config.save_pretrained(folder)
    # Both libraries note the folder that a part was loaded from, which is the user's business.
    for path in folder.glob("*config.json"):
        private = (
            "_name_or_path",
            "name_or_path",
            "tokenizer_file",
            "vocab_file",
            "merges_file",
            "special_tokens_map_file",
        )
        config = {key: value for key, value in read_json(path).items() if key not in private}
        # Asked for no dtype, diffusers loads in fp32 and transformers in the one named here. They have to agree.
        if "dtype" in config:
            config["dtype"] = "float32"
        write_json(path, config)


def _plus(weight: Lazy, update: AnyUpdate) -> torch.Tensor:
    return update.applied(weight.read())


def _merged(model: Any, state: State, updates: Updates, dtype: torch.dtype) -> tuple[Any, State]:
    """Added in fp32, which the state is in, and rounded once."""
    for name, update in updates.items():
        weight = state[f"{name}.weight"]
        state[f"{name}.weight"] = Lazy(weight.meta, partial(_plus, weight, update))
    return model, fitted(model, state, dtype)


def _merged_denoiser(family: Family, updates: Updates, dtype: torch.dtype) -> tuple[Any, State]:
    return _merged(*family.unread_denoiser(torch.float32), updates, dtype)


def write(family: Family, updates: Updates, dtype: torch.dtype, path: Path, title: str) -> Sums:
    """One file if the path ends in .safetensors, with its configuration in a folder beside it; else a folder."""
    one_file, parts, denoiser = path.suffix == ".safetensors", family.parts, family.traits.denoiser
    folder = config_beside(path) if one_file else path
    index_name = model_files.index_file(parts.folder).name
    modular = index_name == model_files.MODULAR_INDEX
    index = {key: value for key, value in parts.index.items() if key != "_name_or_path"}
    index |= {key: [None, None] for key, value in index.items() if isinstance(value, list) and key not in parts.names}
    unread = {} if one_file else family.unread_input_parts(dtype)
    adapted = by_part(family, updates)
    for name in parts.names:
        if name == denoiser:
            unread[name] = _merged_denoiser(family, adapted[name], dtype)
        elif name in adapted:
            unread[name] = _merged(*parts.unread(name, torch.float32), adapted[name], dtype)
        elif model_files.has_weights(name):
            unread[name] = parts.unread(name, dtype)
        else:
            unread[name] = family.scheduler() if name == "scheduler" else parts.load(name), {}
    sums: Sums = {}
    states: dict[str, Any] = {}
    for name, (part, state) in unread.items():
        library, kind = model_files.part_class(parts.index, name)[0] or "diffusers", type(part).__name__
        index[name] = model_files.modular_entry(library, kind, name) if modular else [library, kind]
        _save_config(part, folder / name)
        if state and (not one_file or name in family.traits.in_single_file):
            states[name] = _checked(name, state, sums.setdefault(name, {}), parts.progress)
            if not one_file:
                _save_weights(part, states[name], folder / name)
    (folder / index_name).write_text(json.dumps(index | {"_class_name": family.pipeline_name}, indent=2), "utf-8")
    if one_file:
        save_tensors(family.single_file(states), path, {"format": "pt", "modelspec.title": title})
    return sums


def check_written(family: Family, path: Path, dtype: torch.dtype, written: Sums) -> Parts:
    """Opens the export as a base, which maps its names with diffusers' own code, and compares every tensor."""
    progress, config = family.parts.progress, config_beside(path) if path.is_file() else ""
    opened = Parts(bases.identify(str(path)), str(config), progress, only=written)
    for name, sums in written.items():
        beside = name not in opened.names
        _, state = (
            unread_folder(diffusers.ControlNetModel, path / name, dtype) if beside else opened.unread(name, dtype)
        )
        keys = progress.each(f"Reading back the {name.replace('_', ' ')}", list(state))
        if {key: _checksum(state[key].read()) for key in keys} != sums:
            raise StudioError(f"the {name} read back differs from the one written")
    return opened


def load_back(family: Family, path: Path, dtype: torch.dtype, written: Sums) -> None:
    """Checks what was written, and gives the family its denoiser and its trained text encoders from there."""
    opened = check_written(family, path, dtype, written)
    family.replace_denoiser(opened.load(family.traits.denoiser, family.dtype, place=family.place).to(family.device))
    family.text_encoders = family.load_text_encoders(opened)


def read_back(family: Family, path: Path, dtype: torch.dtype, written: Sums) -> Any:
    """As `load_back`, and returns the denoiser."""
    load_back(family, path, dtype, written)
    return family.denoiser
