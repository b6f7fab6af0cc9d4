"""The published architectures at their real size, with random weights or on the meta device."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import diffusers
import torch
from accelerate import init_empty_weights

from studio.models import adapters
from studio.models.adapter_spec import AdapterSpec, Kind
from studio.models.diffusion import bases, concat, lora
from studio.models.diffusion.catalog import FAMILIES
from studio.models.diffusion.catalog.traits import TEXT_LAYERS
from studio.models.diffusion.exports.adapters import read_all
from studio.models.diffusion.family import Family, InputMethod, open_family
from studio.models.diffusion.parts import Parts, build_pipeline
from studio.models.diffusion.updates import AnyUpdate
from studio.recipes.diffusion.settings import DiffusionSettings
from tests.published import published


def denoiser(family: str) -> Any:
    return published(family).denoiser()


def write_random(family: str, folder: Path) -> None:
    """In bf16. Each weight is a stretch of one random draw, which is far quicker than drawing billions."""
    with init_empty_weights():
        parts = published(family).parts()
    random = torch.Generator().manual_seed(0)
    pool = torch.randn(2**26 + 2**20, generator=random).bfloat16()
    for model in (part for part in parts.values() if isinstance(part, torch.nn.Module)):
        weights = {}
        for name, weight in model.named_parameters():
            start = int(torch.randint(2**20, (), generator=random))
            drawn = pool[start : start + weight.numel()].view(weight.shape) * (3 * weight[0].numel()) ** -0.5
            weights[name] = drawn if weight.dim() > 1 else torch.full_like(drawn, name.endswith("weight"))
        model.load_state_dict(weights, strict=False, assign=True)
    build_pipeline(getattr(diffusers, published(family).PIPELINE), **parts).save_pretrained(folder)


def write_random_sdxl(folder: Path) -> None:
    write_random("sdxl", folder)


class MetaParts(Parts):
    """A published base's shapes, without its weights."""

    def __init__(self, family: str, v_prediction: bool) -> None:
        self.traits = next(traits for traits in FAMILIES if traits.name == family)
        self.base = replace(bases.identify(self.traits.repository), v_prediction=v_prediction)
        with init_empty_weights():
            self.built = published(family).parts()
        self.file, self.names, self.index = None, list(self.built), {}

    def config(self, name: str) -> dict[str, Any]:
        return dict(self.built[name].config)

    def load(self, name: str, dtype: torch.dtype = torch.float32, **_: Any) -> Any:
        return self.built[name]


def meta_family(name: str, input_method: InputMethod, v_prediction: bool = False) -> Family:
    return open_family(MetaParts(name, v_prediction), input_method, "meta", torch.float32)


USUAL_LAYERS = DiffusionSettings().layers


def attach_everywhere(
    family: Family,
    spec: AdapterSpec,
    kinds: tuple[str, ...] = USUAL_LAYERS,
    choose: Callable[[torch.nn.Module, list[str]], list[str]] = lambda model, names: names,
) -> None:
    """On these kinds of layer, and on the text encoders if the family trains them."""
    patterns = [pattern for kind, pattern in family.layer_patterns.items() if kind in kinds]
    first = [concat.LAYER] if family.concatenates else []
    modules = choose(family.denoiser, lora.target_modules(family.denoiser, [*patterns, *first]))
    lora.attach(family.denoiser, modules, spec.rank, spec.alpha, 0.0, family.concatenates, spec.kind, spec.factor)
    for encoder in family.text_encoders.values():
        adapters.attach(
            encoder, replace(spec, kind="lora"), choose(encoder, lora.target_modules(encoder, [TEXT_LAYERS]))
        )


def meta_updates(
    family: Family, rank: int = 8, kinds: tuple[str, ...] = USUAL_LAYERS, adapter: Kind = "lora"
) -> dict[str, AnyUpdate]:
    attach_everywhere(family, AdapterSpec(rank, rank, kind=adapter), kinds)
    updates = read_all(family)
    family.detach_adapter()
    return updates
