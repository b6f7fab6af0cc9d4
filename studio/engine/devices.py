"""Chooses the device and the precision, and proves that the device works."""

import gc
import os
import shutil
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

import psutil
import torch

from studio import card
from studio.errors import InputError
from studio.models.offloading import trim_heap
from studio.text import plural

# On a CPU, torch would keep a thousand convolutions of past shapes in a cache on top of oneDNN's own.
# Over a queue of differing runs that only grows, and it saves no time.
os.environ.setdefault("LRU_CACHE_CAPACITY", "1")

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}


@dataclass(frozen=True)
class DeviceInfo:
    """Holds no tensors, so any thread may keep it."""

    kind: str
    """As the setting `device` names it."""
    name: str
    total_bytes: int
    free_bytes: int
    warning: str = ""
    count: int = 1
    ram_bytes: int = 0
    """The computer's own memory, or 0 if that is not known."""
    has_bf16: bool = True


@dataclass(frozen=True)
class Device:
    kind: str
    """Torch's name for it."""
    precision: str

    @property
    def dtype(self) -> torch.dtype:
        """For frozen weights and activations. Trainable weights stay in fp32."""
        return DTYPES[self.precision]

    @property
    def label(self) -> str:
        return f"{describe(self.kind).name}, {self.precision}"

    def autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.kind, self.dtype if self.precision != "fp32" else None, self.precision != "fp32")


def choose_device(kind: str = "auto", precision: str = "auto") -> Device:
    available = {card.CUDA: card.api().is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if kind == "auto":
        kind = next(name for name, present in available.items() if present)
    if not available[kind]:
        raise InputError(f"The setting 'device' is {kind}, but PyTorch finds no such device. Run 'doctor' to see why.")
    native_bf16 = card.is_card(kind) and card.api().is_bf16_supported(including_emulation=False)
    if precision == "auto":
        precision = "fp32" if not card.is_card(kind) else "bf16" if native_bf16 else "fp16"
    if precision == "fp16" and kind == "cpu":
        raise InputError("The setting 'precision' is fp16, which needs a GPU. Use auto, fp32 or bf16 on the CPU.")
    if precision == "bf16" and card.is_card(kind) and not native_bf16:
        raise InputError("The setting 'precision' is bf16, which this card does not have. Use auto or fp16.")
    return Device(card.device_type if card.is_card(kind) else kind, precision)


def describe(kind: str) -> DeviceInfo:
    memory = psutil.virtual_memory()
    if card.is_card(kind):
        (free, total), count = card.api().mem_get_info(), card.api().device_count()
        name, bf16 = card.api().get_device_name(), card.api().is_bf16_supported(including_emulation=False)
        return DeviceInfo(card.CUDA, name, total, free, count=count, ram_bytes=memory.total, has_bf16=bf16)
    if kind == "mps":
        return DeviceInfo(kind, "Apple GPU", memory.total, memory.available, ram_bytes=memory.total)
    unused_card = shutil.which("nvidia-smi") and not card.api().is_available()
    warning = (
        "This computer has an NVIDIA driver, but PyTorch cannot use the card, so training runs on the CPU. "
        "Update the driver and start the launcher again."
    )
    name = f"CPU, {plural(psutil.cpu_count() or 1, 'core')}"
    return DeviceInfo(
        kind, name, memory.total, memory.available, warning if unused_card else "", ram_bytes=memory.total
    )


def self_test(device: Device) -> None:
    """`is_available()` can be true with kernels that do not fit the card; only using them tells."""
    ones = torch.ones(1, 8, 8, 8, device=device.kind, requires_grad=True)
    with device.autocast():
        features = torch.nn.functional.conv2d(ones, torch.ones(8, 8, 1, 1, device=device.kind))
        attended = torch.nn.functional.scaled_dot_product_attention(features, features, features)
    attended.float().sum().backward()
    if not (abs(attended.float().mean().item() - 8) < 0.1 and ones.grad is not None and ones.grad.isfinite().all()):
        raise RuntimeError("a convolution and attention gave a wrong result")


def room_for_another_model() -> bool:
    """Whether all that this process holds would fit again, with as much RAM to spare for the loading."""
    held = 0
    if card.api().is_initialized():
        if card.api().mem_get_info()[0] < (held := card.api().max_memory_reserved()):
            return False
    elif torch.backends.mps.is_available():
        held = torch.mps.driver_allocated_memory()
    return bool(psutil.virtual_memory().available > 2 * psutil.Process().memory_info().rss + held)


def release_much_memory() -> None:
    """Only if there can be much to release, because a collection is slow."""
    if card.api().is_initialized() or psutil.Process().memory_info().rss > 2e9:
        release_memory()


def release_memory() -> None:
    gc.collect()
    trim_heap()  # over a queue of runs it adds up
    if card.api().is_initialized():
        card.api().empty_cache()
    elif torch.backends.mps.is_available():
        torch.mps.empty_cache()
