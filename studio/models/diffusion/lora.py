"""Attaches an adapter to a picture model, and reads it back as plain tensors."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import torch
from peft.tuners.lokr import LoKrLayer

from studio.errors import InputError
from studio.models import adapters, fast_lora
from studio.models.adapter_spec import AdapterSpec, Kind
from studio.models.diffusion import concat
from studio.models.diffusion.updates import AnyUpdate, DoraUpdate, LokrUpdate, Update

ADAPTER = fast_lora.ADAPTER


def target_modules(denoiser: torch.nn.Module, patterns: Iterable[str]) -> list[str]:
    wanted = re.compile("|".join(f"(?:{pattern})" for pattern in patterns) or "(?!)")
    layers = (
        name for name, module in denoiser.named_modules() if isinstance(module, torch.nn.Linear | torch.nn.Conv2d)
    )
    return [name for name in layers if wanted.fullmatch(name)]


def attach(
    denoiser: Any,
    modules: Collection[str],
    rank: int,
    alpha: float,
    dropout: float,
    new_columns: bool,
    kind: Kind = "lora",
    factor: int | None = None,
) -> None:
    if not modules:
        raise InputError("The setting 'layers' names no kind of layer that this base has.")
    inputs = denoiser.config.in_channels // concat.CHANNELS - 1 if new_columns else 0
    own = {concat.LAYER: inputs * concat.RANK} if new_columns else {}
    adapters.attach(denoiser, AdapterSpec(rank, alpha, dropout, kind, factor), modules, plain=own)
    if new_columns:
        layer = denoiser.get_submodule(concat.LAYER)
        layer.lora_dropout[ADAPTER] = torch.nn.Identity()
        layer.lora_A[ADAPTER].weight.requires_grad_(False).copy_(concat.selector(inputs))


def lora_layers(denoiser: torch.nn.Module) -> dict[str, Any]:
    """Of any kind of adapter."""
    return adapters.adapted_layers(denoiser)


def _copied(weight: torch.Tensor) -> torch.Tensor:
    copy = weight.detach().float()
    return copy.clone() if copy.is_meta else copy.cpu().clone()


def read_lora(layer: Any, adapter: str = ADAPTER) -> Update:
    return Update(_copied(layer.lora_A[adapter].weight), _copied(layer.lora_B[adapter].weight) * layer.scaling[adapter])


def read_dora(layer: Any, adapter: str = ADAPTER) -> DoraUpdate:
    """A plain LoRA layer is read as the DoRA that does the same."""
    plain = read_lora(layer, adapter)
    lengths, base_lengths = (_copied(adapters.lengths(layer, adapter, strength)) for strength in (1, 0))
    own = _copied(layer.lora_magnitude_vector[adapter].weight).flatten() if adapters.is_dora(layer) else lengths.clone()
    return DoraUpdate(plain.down, plain.up, own, lengths, base_lengths)


def _read(model: Any, layer: Any, adapter: str) -> AnyUpdate:
    if not isinstance(layer, LoKrLayer):
        return read_dora(layer, adapter) if adapters.is_dora(layer) else read_lora(layer, adapter)
    second = tuple(_copied(one[adapter]) for one in (layer.lokr_w2, layer.lokr_w2_a, layer.lokr_w2_b) if adapter in one)
    first, factor = _copied(layer.lokr_w1[adapter]), model.peft_config[adapter].decompose_factor
    return LokrUpdate(first * layer.scaling[adapter], second, layer.r[adapter], factor if factor > 0 else None)


def read_updates(denoiser: torch.nn.Module) -> dict[str, AnyUpdate]:
    """Of the one adapter that is attached, whatever its name, in fp32 on the CPU."""
    layers = lora_layers(denoiser)
    return {name: _read(denoiser, layer, adapter) for name, layer in layers.items() for adapter in layer.r}


@torch.no_grad()
def start_from(denoiser: torch.nn.Module, updates: Mapping[str, Update]) -> None:
    """Makes the attached LoRA or DoRA compute these updates. Spare ranks stay at their start: no effect yet."""
    layers = lora_layers(denoiser)
    for name, update in updates.items():
        down, up = (side[ADAPTER].weight for side in (layers[name].lora_A, layers[name].lora_B))
        if not down.requires_grad:
            up.copy_(concat.as_up(update.dense()))
        else:
            down[: update.rank] = update.down
            up[:, : update.rank] = update.up / layers[name].scaling[ADAPTER]
    if updates:
        adapters.reset_magnitudes(denoiser)


def kind_of(updates: Iterable[AnyUpdate]) -> Kind:
    """The input's channels and the text encoders have plain LoRAs beside any kind."""
    found = set(map(type, updates))
    return "lokr" if LokrUpdate in found else "dora" if DoraUpdate in found else "lora"


def peft_config(updates: Mapping[str, AnyUpdate]) -> Any:
    """For updates that are all of one kind."""
    ranks = [update.rank for update in updates.values()]
    usual = max(set(ranks), key=ranks.count)
    other = {name: update.rank for name, update in updates.items() if update.rank != usual}
    factor = next((update.factor for update in updates.values() if isinstance(update, LokrUpdate)), None)
    return adapters.peft_config(AdapterSpec(usual, usual, 0.0, kind_of(updates.values()), factor), updates, other)
