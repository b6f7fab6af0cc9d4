"""The formats that hold only the adapter: `lora`, `diffusers` and `peft`."""

import hashlib
import json
from collections.abc import Callable, Mapping
from pathlib import Path

import torch
from peft import PeftModel
from safetensors.torch import load, save

from studio.errors import StudioError
from studio.models.diffusion import lora
from studio.models.diffusion.family import Family, Tensors

Updates = Mapping[str, lora.Update]


def _serialised(tensors: Tensors, dtype: torch.dtype, metadata: Mapping[str, str]) -> bytes:
    return save({key: value.to(dtype).contiguous() for key, value in tensors.items()}, {"format": "pt", **metadata})


def _peft_names(updates: Updates, prefix: str) -> Tensors:
    return {
        f"{prefix}.{name}.lora_{side}.weight": value
        for name, u in updates.items()
        for side, value in (("A", u.down), ("B", u.up))
    }


def kohya_tensors(family: Family, updates: Updates) -> Tensors:
    tensors: Tensors = {}
    for name, update in family.kohya_updates(updates).items():
        key = family.kohya_key(name)
        if family.lora_as_peft:
            tensors |= {f"{key}.lora_A.weight": update.down, f"{key}.lora_B.weight": update.up}
            continue
        tensors |= {
            f"{key}.lora_down.weight": update.down,
            f"{key}.lora_up.weight": update.up,
            f"{key}.alpha": torch.tensor(update.rank),
        }
    return tensors


def _write_kohya(family: Family, updates: Updates, dtype: torch.dtype, metadata: Mapping[str, str], path: Path) -> None:
    tensors = kohya_tensors(family, updates)
    bare = _serialised(tensors, dtype, {})
    # Web UIs know a LoRA by the hash of what follows its header.
    body = hashlib.sha256(bare[8 + int.from_bytes(bare[:8], "little") :]).hexdigest()
    path.write_bytes(_serialised(tensors, dtype, {**family.lora_metadata, **metadata, "sshs_model_hash": body}))


def _write_diffusers(
    family: Family, updates: Updates, dtype: torch.dtype, metadata: Mapping[str, str], path: Path
) -> None:
    config, part = lora.peft_config(updates).to_dict(), family.traits.denoiser
    wanted = {f"{part}.{key}": config[key] for key in ("r", "lora_alpha", "rank_pattern", "alpha_pattern")}
    stated = {"lora_adapter_metadata": json.dumps(wanted | {f"{part}.target_modules": sorted(updates)})}
    path.write_bytes(_serialised(_peft_names(updates, part), dtype, stated))


def _write_peft(family: Family, updates: Updates, dtype: torch.dtype, metadata: Mapping[str, str], path: Path) -> None:
    config = lora.peft_config(updates)
    config.base_model_name_or_path, config.inference_mode = family.parts.base.name, True
    config.save_pretrained(str(path))
    (path / "adapter_model.safetensors").write_bytes(_serialised(_peft_names(updates, "base_model.model"), dtype, {}))


WRITERS = {"lora": _write_kohya, "diffusers": _write_diffusers, "peft": _write_peft}


def load_with_stock(family: Family, format: str, path: Path) -> Callable[[], object]:
    """Attaches the file to the bare denoiser as a user would. Returns what removes it again."""
    if format == "peft":
        unload: Callable[[], object] = PeftModel.from_pretrained(family.denoiser, str(path)).unload
        return unload
    family.pipeline().load_lora_weights(str(path.parent), weight_name=path.name)
    if not lora.lora_layers(family.denoiser):
        raise StudioError("diffusers recognised none of the file's keys")
    return lambda: family.denoiser.unload_lora()


def read_foreign(family: Family, path: Path) -> tuple[dict[str, lora.Update], int]:
    """Any LoRA file that diffusers can load on the bare denoiser. Also counts the text-encoder tensors left out."""
    tensors = load(path.read_bytes())
    own = {key: value for key, value in tensors.items() if not key.startswith(("lora_te", "text_encoder"))}
    try:
        # From the file where possible: its header may be the only place that states alpha.
        family.pipeline().load_lora_weights(*([str(path)] if len(own) == len(tensors) else [dict(own)]))
        updates = lora.read_updates(family.denoiser)
        # diffusers drops without a word the layers that it cannot place.
        if len(updates) < (layers := sum(key.endswith(("down.weight", "lora_A.weight")) for key in own)):
            raise ValueError(f"only {len(updates)} of its {layers} layers exist in the base")
        return updates, len(tensors) - len(own)
    finally:
        family.denoiser.unload_lora()
