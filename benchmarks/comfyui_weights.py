"""Has ComfyUI's own code patch real weights with a `lora` export, and compares them with peft's merge of the adapter.

One layer of each role gets random weights at its full size, and the rest stay on the meta device.
"""

import importlib
import re
from typing import Any

import torch

from benchmarks.full_size import attach_everywhere
from studio.models.adapter_spec import AdapterSpec
from studio.models.diffusion.exports.adapters import kohya_tensors, read_all
from studio.models.diffusion.family import Family, Tensors

TOLERANCE = 1e-3
"""As a share of the adapter's change to a weight."""


def comfy(name: str) -> Any:
    return importlib.import_module(f"comfy.{name}")


class Loaded:
    """The family's models as they now are, as ComfyUI takes them from a one-file checkpoint."""

    def __init__(self, family: Family) -> None:
        states = {name: family.parts.load(name).state_dict() for name in family.traits.in_single_file}
        whole = family.single_file(states | {family.traits.denoiser: family.denoiser.state_dict()})
        prefix = "model.diffusion_model." if family.traits.denoiser == "unet" else ""
        self.config = config = comfy("model_detection").model_config_from_unet(whole, prefix)
        if config is None:
            raise LookupError("this version of ComfyUI does not have the model")
        config.set_inference_dtype(torch.float16, None)
        self.model = config.get_model(whole, prefix, device=torch.device("meta"))
        own = {key.removeprefix(prefix): value for key, value in whole.items() if key.startswith(prefix)}
        self.denoiser: Tensors = config.process_unet_state_dict(own)
        self.weights = {f"diffusion_model.{key}": value for key, value in self.denoiser.items()}
        self.names = comfy("lora").model_lora_keys_unet(self.model, {})
        if family.trains_text:
            with torch.device("meta"):
                clip = config.clip_target(whole).clip(device="meta", dtype=torch.float16)
            self.names = comfy("lora").model_lora_keys_clip(clip, self.names)
            self.weights |= config.process_clip_state_dict(dict(whole))

    def patches(self, tensors: Tensors) -> list[tuple[str, Any, Any]]:
        """The weight's name, the patch and, where ComfyUI fuses q, k and v and the file does not, the part of it."""
        found = comfy("lora").load_lora(tensors, self.names, log_missing=False).items()
        return [(to, patch, None) if isinstance(to, str) else (to[0], patch, to[1]) for to, patch in found]


def _fill_one_of_each_role(model: torch.nn.Module, names: list[str]) -> list[str]:
    chosen = [*{re.sub(r"\.\d+\.", ".", name): name for name in reversed(names)}.values()]
    for name in chosen:
        layer: Any = model.get_submodule(name).to_empty(device="cpu")
        layer.reset_parameters()
    return chosen


@torch.no_grad()
def weight_errors(family: Family, spec: AdapterSpec) -> dict[str, float]:
    """For each weight that the adapter changes, at the strengths 1 and 0.5."""
    torch.manual_seed(0)
    attach_everywhere(family, spec, choose=_fill_one_of_each_role)
    layers = family.adapted_layers().values()
    for weight in (weight for layer in layers for weight in layer.parameters() if weight.requires_grad):
        weight += 0.02 * torch.randn_like(weight)
    tensors = kohya_tensors(family, read_all(family))
    family.detach_adapter()
    before = {key: value.clone() for key, value in Loaded(family).weights.items() if not value.is_meta}
    for layer in layers:
        layer.merge()
    after, errors = Loaded(family), {}
    patches = after.patches(tensors)
    for key, bare in before.items():
        if change := float((after.weights[key] - bare).norm()):
            for strength in (1.0, 0.5):
                own = [(strength, patch, 1.0, part, None) for to, patch, part in patches if to == key]
                theirs = comfy("lora").calculate_weight(own, bare.clone(), key)
                errors[f"{key} at {strength}"] = float(theirs.dist(bare.lerp(after.weights[key], strength))) / change
    return errors
