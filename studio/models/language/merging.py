"""Builds an adapter into its base a layer at a time, and proves in weight space that a stored model holds it.

Predictions cannot prove that in 16 bits: a deep model turns the rounding of a sound merge into an error of several
percent. A layer's answer to random inputs, worked out in fp32, can.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from peft.tuners import lokr, lora
from torch import Tensor

from studio.errors import StudioError

_PROBES = 8


@dataclass(frozen=True)
class Expected:
    """Of one layer."""

    width: int
    answer: Tensor
    """With the LoRA beside the base, as it was trained."""
    effect: float
    """How far the base alone is from that."""
    noise: float
    """How far rounding the merged weights moves it."""


def _answer(layer: torch.nn.Module, width: int) -> Tensor:
    probe = torch.randn(_PROBES, width, generator=torch.Generator().manual_seed(0))
    wide = {name: weight.float() for name, weight in layer.named_parameters()}
    answer: Tensor = torch.func.functional_call(layer, wide, probe)
    return answer


def move_weights(model: torch.nn.Module, device: str, dtype: torch.dtype) -> None:
    """Buffers keep their precision, as the frequencies of positions must."""
    for weight in model.cpu().parameters():
        weight.data = weight.data.to(dtype)
    model.to(device)


def merge(model: Any, dtype: torch.dtype) -> dict[str, Expected]:
    """Leaves the model on the CPU in `dtype`. Each weight is rounded once, and only one layer is ever in fp32."""
    expected = {}
    for name, layer in model.named_modules():
        if isinstance(layer, lora.Linear | lokr.Linear):
            move_weights(layer, "cpu", torch.float32)
            base, width = layer.get_base_layer(), layer.in_features
            bare, adapted = _answer(base, width), _answer(layer, width)
            layer.merge()
            exact = _answer(base, width)
            move_weights(base, "cpu", dtype)
            noise = float((_answer(base, width) - exact).norm())
            expected[name] = Expected(width, adapted, float((adapted - bare).norm()), noise)
        elif isinstance(layer, lora.LoraLayer):  # on the experts of a mixture, which only the prediction checks
            layer.merge()
    move_weights(model, "cpu", dtype)
    return expected


def round_otherwise(model: Any, layers: Iterable[str], rounding: float) -> None:
    """Spoils the model as much as rounding does, to measure how far that alone moves its prediction."""
    generator = torch.Generator().manual_seed(0)
    for name in layers:
        weight = model.get_submodule(name).weight
        factors = 1 + rounding * (torch.rand(weight.shape, generator=generator) - 0.5)
        weight.copy_(factors.to(weight.device).mul_(weight))


def check_weights(loaded: Any, expected: dict[str, Expected]) -> str:
    for name, one in expected.items():
        error = float((_answer(loaded.get_submodule(name), one.width) - one.answer).norm())
        if not error <= one.noise + 0.01 * one.effect + 1e-5 * float(one.answer.norm()):
            raise StudioError(f"its layer {name} is not the base's with the LoRA added")
    noise, effect = (math.hypot(*(getattr(one, part) for one in expected.values())) for part in ("noise", "effect"))
    rounding = f", but for rounding that is {noise / effect:.1%} the size of the LoRA" if effect else ""
    return f"Each of its {len(expected):,} adapted layers is the base's with the LoRA added{rounding}"
