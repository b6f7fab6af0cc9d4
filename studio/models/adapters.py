"""The one way to attach a LoRA, a DoRA or a LoKr to any model, to weigh it and to take it off, in peft's layers."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import peft
import torch
from peft.tuners import lora
from peft.tuners.tuners_utils import BaseTunerLayer
from peft.utils import ModulesToSaveWrapper
from peft.utils.integrations import dequantize_module_weight
from torch import Tensor, nn

from studio.models.adapter_spec import MAGNITUDES, AdapterSpec
from studio.models.fast_lora import ADAPTER, use_fast_layers
from studio.models.fast_variants import row_lengths, use_fast_variants

STARTS_AT_ZERO = ("lora_B", "lokr_w2_b", "lokr_w2")
"""peft's names for the matrix that makes a new adapter do nothing. A layer has one of them."""


def peft_config(spec: AdapterSpec, modules: Collection[str] | str, ranks: Mapping[str, int], **options: Any) -> Any:
    """`ranks` has the layers with a rank of their own, whose scale is 1."""
    targets = modules if isinstance(modules, str) else sorted(modules)
    options |= {"r": spec.rank, "target_modules": targets, "rank_pattern": dict(ranks), "alpha_pattern": dict(ranks)}
    if spec.kind == "lokr":
        # LyCORIS's start, for which the usual learning rates were found.
        return peft.LoKrConfig(alpha=spec.alpha, decompose_factor=spec.factor or -1, init_weights="lycoris", **options)
    return peft.LoraConfig(lora_alpha=spec.alpha, lora_dropout=spec.dropout, use_dora=spec.kind == "dora", **options)


def attach(
    model: nn.Module,
    spec: AdapterSpec,
    modules: Collection[str] | str,
    *,
    plain: Mapping[str, int] | None = None,
    fast: bool = True,
    task_type: str | None = None,
) -> Any:
    """Adapts the model in place and freezes the rest of it. Returns peft's wrapper, which it also runs without.

    `plain` has the ranks of further convolutions, which get an ordinary LoRA at scale 1 whatever the kind.
    """
    plain = plain or {}
    # A configuration of peft's holds one kind.
    together, apart = (plain, {}) if spec.kind == "lora" else ({}, plain)
    targets = modules if isinstance(modules, str) else {*modules, *together} - {*apart}
    wrapper = peft.get_peft_model(model, peft_config(spec, targets, together, task_type=task_type), ADAPTER)
    for name, rank in apart.items():
        config = peft_config(AdapterSpec(rank, rank), [name], {})
        model.set_submodule(
            name, lora.Conv2d(model.get_submodule(name), ADAPTER, config=config, r=rank, lora_alpha=rank)
        )
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data = weight.data.float()
    reset_magnitudes(model)
    if fast:
        use_fast_variants(model, spec.dropout)
        use_fast_layers(model)
    return wrapper


def detach(model: nn.Module) -> None:
    """Whoever attached it. A layer that a loader replaced whole is put back too."""
    for name, layer in list(model.named_modules()):
        if isinstance(layer, BaseTunerLayer):
            model.set_submodule(name, layer.get_base_layer())
        elif isinstance(layer, ModulesToSaveWrapper):
            model.set_submodule(name, layer.original_module)
    for mark in ("peft_config", "_hf_peft_config_loaded"):  # by which the loaders would find the name taken
        vars(model).pop(mark, None)


def adapted_layers(model: nn.Module) -> dict[str, Any]:
    return {name: module for name, module in model.named_modules() if isinstance(module, BaseTunerLayer)}


def is_dora(layer: Any) -> bool:
    return bool(getattr(layer, MAGNITUDES, None))


def starts_at_zero(name: str) -> bool:
    """For the name of an adapter's weight."""
    return not set(STARTS_AT_ZERO).isdisjoint(name.split("."))


def lengths(layer: Any, adapter: str = ADAPTER, strength: float = 1.0) -> Tensor:
    """Of the rows of a LoRA layer's weight, with its update added at this strength."""
    weight = dequantize_module_weight(layer.get_base_layer())
    down, up = layer.lora_A[adapter].weight, layer.lora_B[adapter].weight
    return row_lengths(
        weight.T if getattr(layer, "fan_in_fan_out", False) else weight, down, up, strength * layer.scaling[adapter]
    )


@torch.no_grad()
def reset_magnitudes(model: nn.Module) -> None:
    """Makes each DoRA layer compute what its LoRA alone would. peft rounds the lengths to the base's precision."""
    for layer in filter(is_dora, adapted_layers(model).values()):
        magnitudes = layer.lora_magnitude_vector[ADAPTER].weight
        magnitudes.copy_(lengths(layer).view(magnitudes.shape))


@contextmanager
def at_strength(layers: Iterable[Any], strength: float) -> Iterator[None]:
    """While it lasts, each layer's whole change of weight is multiplied by `strength`, as in ComfyUI."""

    def blended(layer: Any, given: tuple[Tensor, ...], output: Tensor) -> Tensor:
        bare: Tensor = layer.get_base_layer()(*given)
        return bare + strength * (output - bare)

    with ExitStack() as undo:
        for layer in layers:
            if is_dora(layer):  # peft's scale leaves the magnitudes at work, so 0 would not be the base
                undo.enter_context(layer.register_forward_hook(blended))
            else:
                layer.set_scale(ADAPTER, strength)
                undo.callback(layer.set_scale, ADAPTER, 1.0)
        yield
