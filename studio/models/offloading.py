"""Keeps frozen weights in RAM, and brings each to the card for the moment in which it is used.

A layer fetches its own weight in the forward pass and again in the backward pass, so the result is exactly that of a
model on the card. diffusers' group offloading and layerwise casting work by hooks round the forward pass alone, and
autograd then keeps or misses the weights that they have moved.
"""

import ctypes
import sys

import torch
from torch import Tensor, nn

from studio import card
from studio.models.quantisation import QuantisedLinear, quantise

_WEIGHTS_BETWEEN_TRIMS = 2**28


def trim_heap() -> None:
    """glibc keeps freed memory that lies between blocks in use, unless it is asked to give that back."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


class OffloadedLinear(QuantisedLinear):
    stored: Tensor
    """Not a buffer, which `to` would move. Nor is it pinned: torch rounds pinned blocks up to a power of two."""

    @property
    def codes(self) -> Tensor:  # type: ignore[override]
        return self.stored.to(self.scales.device, non_blocking=True)


class OffloadedEmbedding(nn.Embedding):
    stored: Tensor

    @property
    def weight(self) -> Tensor:  # type: ignore[override]
        return self.stored

    def forward(self, input: Tensor) -> Tensor:
        return nn.functional.embedding(input.cpu(), self.stored).to(input.device)


def _offload(layer: nn.Module, device: str) -> None:
    if isinstance(layer, QuantisedLinear):
        stored = layer._buffers.pop("codes")
    else:
        stored = layer._parameters.pop("weight")
        vars(layer)["kind"] = "full"
        layer.register_buffer("scales", torch.empty(0, device=device), persistent=False)
    vars(layer)["stored"] = stored if stored is None else stored.detach().cpu()
    layer.__class__ = OffloadedLinear if isinstance(layer, nn.Linear) else OffloadedEmbedding


class Placer:
    """Takes a model's modules as they load. Each is quantised if asked, and goes to the device or stays in RAM."""

    def __init__(self, device: str, frozen_weights: str = "full", offload_share: float = 0) -> None:
        self._device, self._kind = device, frozen_weights
        self._share = offload_share if card.is_card(device) else 0  # elsewhere the device's memory is the RAM
        self._seen = self._offloaded = 0

    @torch.no_grad()
    def __call__(self, name: str, module: nn.Module) -> None:
        if type(module) in (nn.Linear, nn.Embedding):
            size = module.get_parameter("weight").numel()
            quantise(module, self._kind, self._device)
            self._seen += size
            if self._offloaded + size / 2 < self._share * self._seen:  # so they are spread evenly, by size
                self._offloaded += size
                _offload(module, self._device)
            if self._seen % _WEIGHTS_BETWEEN_TRIMS < size:  # the tensors that were read and let go add up to many GB
                trim_heap()
        module._apply(lambda tensor: tensor.to(self._device), recurse=False)
