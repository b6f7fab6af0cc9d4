"""Has the models' libraries treat the simulated device as they treat CUDA."""

import copy
import functools
from typing import Any

import torch

from tests.simulated import device
from tests.simulated.card import Card

_registered: list[torch.library.Library] = []


def _refuse_hub_kernels() -> None:
    """transformers looks up CUDA's kernels for the device, and fails at the moment at which it would fetch one."""
    import kernels
    from transformers.integrations import hub_kernels

    def load(repository: object) -> None:
        raise RuntimeError(f"A kernel would now be fetched from the hub and run: {repository}")

    repositories: Any = kernels.LayerRepository
    cuda: Any = torch.cuda
    kind_of = hub_kernels.get_device_type
    hub_kernels.get_device_type = lambda place: kind_of(place).replace(device.NAME, "cuda")
    cuda.get_device_capability = lambda device=None: (8, 6)
    repositories.load = load


def _lend_bitsandbytes(backend: device.Backend) -> None:
    """Its CPU kernels stand in for its CUDA ones, behind the same rules as torch's own."""
    import bitsandbytes  # which defines the operators

    def copied(weight: Any, memo: object) -> Any:
        """Its own way puts the data into a tensor of the CPU, which torch allows for CUDA but not for this device."""
        new = type(weight)(weight.data.clone())
        vars(new).update(vars(weight), quant_state=copy.deepcopy(weight.quant_state))
        return new

    bitsandbytes.nn.Params4bit.__deepcopy__ = copied

    _registered.append(library := torch.library.Library("bitsandbytes", "IMPL"))
    for name in ("quantize_4bit", "dequantize_4bit", "optimizer_update_8bit_blockwise", "optimizer_update_32bit"):
        op = getattr(torch.ops.bitsandbytes, name).default
        library.impl(op, functools.partial(backend.kernel, op), "PrivateUse1")


def install(card: Card) -> None:
    """After the device."""
    _refuse_hub_kernels()
    _lend_bitsandbytes(device.Backend(card, device.real_numbers))
