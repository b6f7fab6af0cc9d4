"""The one face that every kind of detector shows."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from studio.models.adapter_spec import AdapterSpec, Kind
from studio.models.detection.standalone.network import FLOOR, MASK, MOST, Found

__all__ = ["FLOOR", "MASK", "MOST", "Detector", "Found", "Result", "Target", "adapt"]


class Target(NamedTuple):
    boxes: Tensor
    labels: Tensor
    masks: Tensor
    outlined: Tensor
    """The positions of the objects that `masks` are for."""


@dataclass
class Result:
    losses: dict[str, Tensor]
    """Sums: "loss", and its parts."""
    count: float
    found: list[Found]


class Detector(nn.Module, ABC):
    outlines = False

    @abstractmethod
    def run(self, inputs: Sequence[Tensor], targets: Sequence[Target] | None, find: bool) -> Result:
        """`inputs` holds the pixels, from 0 to 1, or else what a frozen backbone made of them."""

    @abstractmethod
    def pretrained(self) -> nn.Module | None:
        """The part that is adapted gently, if at all."""

    @abstractmethod
    def save(self, folder: Path, dtype: torch.dtype, facts: dict[str, Any]) -> Callable[[], "Detector"]:
        """Returns a function that reads it back as a user would."""

    def merged(self) -> Self:
        """A copy on the CPU, in fp32, with any adapter built in."""
        twin = copy.deepcopy(self).to("cpu", torch.float32).eval()
        for name, layer in list(twin.named_modules()):
            if hasattr(layer, "base_layer"):
                adapted: Any = layer
                adapted.merge()
                twin.set_submodule(name, adapted.base_layer)
        return twin


def adapt(
    module: nn.Module,
    how: str,
    rank: int,
    layers: Callable[[str, nn.Module], bool],
    kind: Kind = "lora",
    factor: int | None = None,
) -> None:
    module.requires_grad_(how == "full")
    if how == "lora":
        from studio.models import adapters  # peft is slow to import

        names = [name for name, layer in module.named_modules() if layers(name, layer)]
        # A plain LoRA keeps peft's own passes, with whose rounding its stored runs began.
        adapters.attach(module, AdapterSpec(rank, rank, 0.0, kind, factor), names, fast=kind != "lora")
