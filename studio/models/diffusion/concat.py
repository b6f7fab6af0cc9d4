"""Channel concatenation: the UNet's first layer gets four more channels, for the input's latents.

The new columns train at full rank, as a LoRA whose `down` is a fixed selector of those channels.
So they need no special case in checkpoints or exports, and the old columns and the bias stay frozen.
"""

from contextlib import AbstractContextManager
from typing import Any

import torch

LAYER = "conv_in"
CHANNELS, KERNEL = 4, 3
RANK = CHANNELS * KERNEL**2


def widened(weight: Any) -> Any:
    """The first layer's weight, read or not, with zeros for any channels that it lacks."""
    return torch.nn.functional.pad(weight, (0, 0, 0, 0, 0, 2 * CHANNELS - weight.shape[1]))


def widen(unet: Any) -> None:
    """The new columns are zero, so the model computes what it did before."""
    if unet.config.in_channels == CHANNELS:
        unet.conv_in.weight = torch.nn.Parameter(widened(unet.conv_in.weight.data), requires_grad=False)
        unet.conv_in.in_channels = 2 * CHANNELS
        unet.register_to_config(in_channels=2 * CHANNELS)
        # diffusers resets on loading any value that its config marks as a default.
        defaults = [key for key in unet.config.get("_use_default_values", []) if key != "in_channels"]
        unet.register_to_config(_use_default_values=defaults)


def weighted(unet: Any, weight: float) -> AbstractContextManager[object]:
    """Scales the input's channels and not their LoRA, because a base with eight has weights of its own for them."""

    def scale(_: Any, given: tuple[torch.Tensor]) -> torch.Tensor:
        return torch.cat([given[0][:, :CHANNELS], given[0][:, CHANNELS:] * weight], dim=1)

    hook: AbstractContextManager[object] = unet.get_submodule(LAYER).register_forward_pre_hook(scale)
    return hook


def selector() -> torch.Tensor:
    return torch.nn.functional.pad(torch.eye(RANK).reshape(RANK, CHANNELS, KERNEL, KERNEL), (0, 0, 0, 0, CHANNELS, 0))


def as_up(change: torch.Tensor) -> torch.Tensor:
    """The `up` that, after the selector, gives this change to the new columns."""
    return change[:, CHANNELS:].reshape(len(change), RANK, 1, 1)


SNIPPET = [
    "if pipe.unet.config.in_channels == 4:  # four more input channels, for the picture",
    "    wider = torch.nn.functional.pad(pipe.unet.conv_in.weight.data, (0, 0, 0, 0, 0, 4))",
    "    pipe.unet.conv_in.weight = torch.nn.Parameter(wider)",
    "    pipe.unet.conv_in.in_channels = 8",
    "    pipe.unet.register_to_config(in_channels=8)",
]
