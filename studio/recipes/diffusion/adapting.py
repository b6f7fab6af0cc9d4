"""Puts a run's adapter on its denoiser and its text encoders, and says at what rate each weight learns."""

import re
from collections.abc import Mapping
from typing import Any

import torch

from studio.engine.contract import ParameterGroup
from studio.models import adapters
from studio.models.adapter_spec import AdapterSpec
from studio.models.blocks import checkpoint_blocks, repeated_blocks
from studio.models.diffusion import concat, lora
from studio.models.diffusion.catalog.traits import TEXT_LAYERS
from studio.models.diffusion.exports.adapters import by_part
from studio.models.diffusion.family import Family
from studio.recipes.common import adapter_groups
from studio.recipes.diffusion.settings import DiffusionSettings
from studio.recipes.diffusion.start import starting_updates
from studio.runs.folder import Run


def _adapt_text_encoder(family: Family, part: str, settings: DiffusionSettings, start: Mapping[str, Any]) -> None:
    encoder = family.text_encoders[part]
    read = encoder.config.num_hidden_layers - family.traits.trainable_encoders[part].unread

    def is_read(name: str) -> bool:
        return not (layer := re.fullmatch(TEXT_LAYERS, name)) or int(layer[1]) < read

    modules = [*filter(is_read, {*lora.target_modules(encoder, [TEXT_LAYERS]), *start})]
    adapters.attach(encoder, AdapterSpec.of(settings).for_text(), modules)
    lora.start_from(encoder, {name: update for name, update in start.items() if is_read(name)})
    checkpoint_blocks(repeated_blocks(encoder), settings.checkpointed)


def adapt(family: Family, settings: DiffusionSettings, run: Run) -> None:
    denoiser, patterns = family.denoiser, family.layer_patterns
    starts: dict[str, Any] = by_part(family, starting_updates(family, settings, run))
    modules = lora.target_modules(denoiser, (patterns[layer] for layer in settings.layers if layer in patterns))
    start, encoders = starts[family.traits.denoiser], [*family.text_encoders]  # loaded before the seed is set
    torch.manual_seed(settings.seed)
    lora.attach(
        denoiser,
        {*modules, *start},
        settings.rank,
        settings.alpha or settings.rank,
        settings.dropout,
        family.concatenates,
        settings.adapter,
        settings.lokr_factor,
    )
    lora.start_from(denoiser, start)
    if settings.checkpointed == 1:
        denoiser.enable_gradient_checkpointing()
    else:
        checkpoint_blocks(repeated_blocks(denoiser), settings.checkpointed)
    for part in encoders:
        _adapt_text_encoder(family, part, settings, starts.get(part, {}))


def parameter_groups(family: Family, settings: DiffusionSettings, input_lr_scale: float) -> list[ParameterGroup]:
    def trained(model: torch.nn.Module) -> dict[str, torch.nn.Parameter]:
        return {name: weight for name, weight in model.named_parameters() if weight.requires_grad}

    weights = trained(family.denoiser)
    new = {name: weights.pop(name) for name in list(weights) if family.concatenates and name.startswith(concat.LAYER)}
    text = trained(torch.nn.ModuleDict(family.text_encoders))
    return [
        *adapter_groups(weights),
        *adapter_groups(new, input_lr_scale),
        *adapter_groups(text, settings.text_encoder_lr / settings.lr),
    ]
