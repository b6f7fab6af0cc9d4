"""Attaches a LoRA with peft, and reads it back as plain pairs of matrices."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from peft import LoraConfig
from peft.tuners.lora import LoraLayer

from studio.errors import InputError
from studio.models import fast_lora
from studio.models.diffusion import concat

ADAPTER = fast_lora.ADAPTER


@dataclass(frozen=True)
class Update:
    """A weight's change, `up @ down`, with the training scale already in `up`.

    Loaders disagree on how alpha is stored and several double the strength. With alpha equal to the
    rank, all of them agree.
    """

    down: torch.Tensor
    up: torch.Tensor

    @property
    def rank(self) -> int:
        return len(self.down)

    def dense(self) -> torch.Tensor:
        return (self.up.flatten(1) @ self.down.flatten(1)).reshape(len(self.up), *self.down.shape[1:])


def target_modules(denoiser: torch.nn.Module, patterns: Iterable[str]) -> list[str]:
    wanted = re.compile("|".join(f"(?:{pattern})" for pattern in patterns) or "(?!)")
    layers = (
        name for name, module in denoiser.named_modules() if isinstance(module, torch.nn.Linear | torch.nn.Conv2d)
    )
    return [name for name in layers if wanted.fullmatch(name)]


def attach(denoiser: Any, modules: Collection[str], rank: int, alpha: float, dropout: float, new_columns: bool) -> None:
    if not modules:
        raise InputError("The setting 'layers' names no kind of layer that this base has.")
    inputs = denoiser.config.in_channels // concat.CHANNELS - 1 if new_columns else 0
    own = {concat.LAYER: inputs * concat.RANK} if new_columns else {}
    config = LoraConfig(
        r=rank,
        lora_alpha=alpha,
        lora_dropout=dropout,
        target_modules=sorted({*modules, *own}),
        rank_pattern=own,
        alpha_pattern=dict(own),
    )
    denoiser.add_adapter(config, ADAPTER)
    for weight in denoiser.parameters():
        if weight.requires_grad:
            weight.data = weight.data.float()
    if new_columns:
        layer = denoiser.get_submodule(concat.LAYER)
        layer.lora_dropout[ADAPTER] = torch.nn.Identity()
        layer.lora_A[ADAPTER].weight.requires_grad_(False).copy_(concat.selector(inputs))
    fast_lora.use_fast_layers(denoiser)


def lora_layers(denoiser: torch.nn.Module) -> dict[str, Any]:
    return {name: module for name, module in denoiser.named_modules() if isinstance(module, LoraLayer)}


def read_updates(denoiser: torch.nn.Module) -> dict[str, Update]:
    """Of the one adapter that is attached, whatever its name, in fp32 on the CPU."""
    return {
        name: Update(
            layer.lora_A[adapter].weight.detach().float().cpu().clone(),
            layer.lora_B[adapter].weight.detach().float().cpu() * layer.scaling[adapter],
        )
        for name, layer in lora_layers(denoiser).items()
        for adapter in layer.lora_A
    }


@torch.no_grad()
def start_from(denoiser: torch.nn.Module, updates: Mapping[str, Update]) -> None:
    """Makes the attached adapter compute these updates. Spare ranks stay at their start: no effect yet."""
    layers = lora_layers(denoiser)
    for name, update in updates.items():
        down, up = (side[ADAPTER].weight for side in (layers[name].lora_A, layers[name].lora_B))
        if not down.requires_grad:
            up.copy_(concat.as_up(update.dense()))
        else:
            down[: update.rank] = update.down
            up[:, : update.rank] = update.up / layers[name].scaling[ADAPTER]


def peft_config(updates: Mapping[str, Update]) -> LoraConfig:
    ranks = [update.rank for update in updates.values()]
    usual = max(set(ranks), key=ranks.count)
    other = {name: update.rank for name, update in updates.items() if update.rank != usual}
    return LoraConfig(
        r=usual, lora_alpha=usual, target_modules=sorted(updates), rank_pattern=other, alpha_pattern=dict(other)
    )
