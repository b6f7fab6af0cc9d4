"""The formats that hold only the adapter: `lora`, `diffusers` and `peft`."""

import hashlib
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from safetensors.torch import load, save

from studio.errors import StudioError
from studio.models.diffusion import concat, lora
from studio.models.diffusion.adapter_kinds import TEXT_ENCODER
from studio.models.diffusion.family import Family, Tensors
from studio.models.diffusion.updates import IN_FP32, AnyUpdate, Update

Updates = Mapping[str, AnyUpdate]
"""By the names that `Family.adapted_layers` gives."""

_PEFT_PREFIX = "base_model.model"
_AS_PEFT = {"lora_down.weight": "lora_A.weight", "lora_up.weight": "lora_B.weight"}


def read_all(family: Family) -> dict[str, AnyUpdate]:
    parts = {"": family.denoiser} | {f"{name}.": encoder for name, encoder in family.text_encoders.items()}
    return {prefix + name: one for prefix, part in parts.items() for name, one in lora.read_updates(part).items()}


def by_part(family: Family, updates: Updates) -> dict[str, dict[str, AnyUpdate]]:
    """Under each part's own names for its layers."""
    found: dict[str, dict[str, AnyUpdate]] = {family.traits.denoiser: {}}
    for name, update in updates.items():
        part, _, layer = name.partition(".")
        part, layer = (part, layer) if part in family.text_parts else (family.traits.denoiser, name)
        found.setdefault(part, {})[layer] = update
    return found


def _serialised(tensors: Tensors, dtype: torch.dtype, metadata: Mapping[str, str]) -> bytes:
    cast = {key: value if key.endswith(IN_FP32) else value.to(dtype) for key, value in tensors.items()}
    return save({key: value.contiguous() for key, value in cast.items()}, {"format": "pt", **metadata})


def _peft_names(updates: Updates, prefix: str) -> Tensors:
    return {f"{prefix}.{name}.{leaf}": value for name, u in updates.items() for leaf, value in u.peft_tensors().items()}


def _as_published(layer: str) -> str:
    """transformers 5 dropped "text_model." from CLIPTextModel's names; the files keep it."""
    return f"text_model.{layer}" if layer.startswith("encoder.") else layer


def kohya_layers(family: Family, updates: Updates) -> dict[str, AnyUpdate]:
    """By what their keys begin with."""
    parts = by_part(family, updates)
    own: Any = parts.pop(family.traits.denoiser)
    layers: dict[str, AnyUpdate] = {family.kohya_key(name): one for name, one in family.kohya_updates(own).items()}
    for part, each in parts.items():
        prefix = family.traits.trainable_encoders[part].kohya_prefix
        layers |= {f"{prefix}_{_as_published(name).replace('.', '_')}": one for name, one in each.items()}
    return layers


def kohya_tensors(family: Family, updates: Updates) -> Tensors:
    return {
        f"{key}.{_AS_PEFT.get(leaf, leaf) if family.lora_as_peft else leaf}": value
        for key, update in kohya_layers(family, updates).items()
        for leaf, value in update.kohya_tensors().items()
        if not (family.lora_as_peft and leaf == "alpha")
    }


def _write_kohya(family: Family, updates: Updates, dtype: torch.dtype, metadata: Mapping[str, str], path: Path) -> None:
    tensors = kohya_tensors(family, updates)
    bare = _serialised(tensors, dtype, {})
    # Web UIs know a LoRA by the hash of what follows its header.
    body = hashlib.sha256(bare[8 + int.from_bytes(bare[:8], "little") :]).hexdigest()
    path.write_bytes(_serialised(tensors, dtype, {**family.lora_metadata, **metadata, "sshs_model_hash": body}))


def _write_diffusers(
    family: Family, updates: Updates, dtype: torch.dtype, metadata: Mapping[str, str], path: Path
) -> None:
    tensors: Tensors = {}
    stated: dict[str, Any] = {}
    for part, each in by_part(family, updates).items():
        config = lora.peft_config(each).to_dict()
        stated |= {f"{part}.{key}": config[key] for key in ("r", "lora_alpha", "rank_pattern", "alpha_pattern")}
        stated[f"{part}.target_modules"] = sorted(each)
        if config["use_dora"]:
            stated[f"{part}.use_dora"] = True
        is_text = part != family.traits.denoiser
        tensors |= _peft_names({_as_published(name) if is_text else name: one for name, one in each.items()}, part)
    path.write_bytes(_serialised(tensors, dtype, {"lora_adapter_metadata": json.dumps(stated)}))


def whole_layers(family: Family, updates: Updates) -> dict[str, Tensors]:
    """Those that a peft folder holds whole, since a LoKr's has no place for the LoRA of the input's channels."""
    if not (family.concatenates and lora.kind_of(updates.values()) == "lokr"):
        return {}
    bare = family.denoiser.get_submodule(concat.LAYER)
    state = {name: weight.detach().float().cpu().clone() for name, weight in bare.named_parameters()}
    return {concat.LAYER: state | {"weight": updates[concat.LAYER].applied(state["weight"])}}


def _write_peft(family: Family, updates: Updates, dtype: torch.dtype, metadata: Mapping[str, str], path: Path) -> None:
    """The denoiser's adapter is the folder itself, and each text encoder's is a folder within it."""
    for part, each in by_part(family, updates).items():
        folder, whole = (path, whole_layers(family, updates)) if part == family.traits.denoiser else (path / part, {})
        each = {name: update for name, update in each.items() if name not in whole}
        config = lora.peft_config(each)
        config.base_model_name_or_path, config.inference_mode = family.parts.base.name, True
        config.modules_to_save = [*whole] or None
        config.save_pretrained(str(folder))
        tensors = _peft_names(each, _PEFT_PREFIX)
        tensors |= {f"{_PEFT_PREFIX}.{name}.{leaf}": one for name in whole for leaf, one in whole[name].items()}
        (folder / "adapter_model.safetensors").write_bytes(_serialised(tensors, dtype, {}))


WRITERS = {"lora": _write_kohya, "diffusers": _write_diffusers, "peft": _write_peft}


def _loader(family: Family) -> Any:
    """The stock pipeline, with the text encoders that are trained."""
    pipeline = family.pipeline()
    if family.text_encoders:  # a modular pipeline has none to train, and lacks this method
        pipeline.register_modules(**family.text_encoders)
    return pipeline


def load_with_stock(family: Family, format: str, path: Path) -> Callable[[], object]:
    """Attaches the file to the bare models as a user would. Returns what removes it again."""
    if format == "peft":
        PeftModel.from_pretrained(family.denoiser, str(path))
        for part, encoder in family.text_encoders.items():
            PeftModel.from_pretrained(encoder, str(path / part))
        return family.detach_adapter
    _loader(family).load_lora_weights(str(path.parent), weight_name=path.name)
    if not lora.lora_layers(family.denoiser):
        raise StudioError("diffusers recognised none of the file's keys")
    return family.detach_adapter


def read_foreign(family: Family, path: Path) -> tuple[dict[str, Update], int]:
    """Any LoRA file that diffusers can load on the bare models.

    Also counts the text encoders' tensors that are left out, as they are unless the encoders are trained.
    """
    tensors = load(path.read_bytes())
    own = {key: value for key, value in tensors.items() if family.trains_text or not key.startswith(TEXT_ENCODER)}
    try:
        # From the file where possible: its header may be the only place that states alpha.
        _loader(family).load_lora_weights(*([str(path)] if len(own) == len(tensors) else [dict(own)]))
        updates = {name: update for name, update in read_all(family).items() if isinstance(update, Update)}
        # diffusers drops without a word the layers that it cannot place.
        if len(updates) < (layers := sum(key.endswith(("down.weight", "lora_A.weight")) for key in own)):
            raise ValueError(f"only {len(updates)} of its {layers} layers exist in the base")
        return updates, len(tensors) - len(own)
    finally:
        family.detach_adapter()
