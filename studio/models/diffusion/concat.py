"""Channel concatenation: the UNet's first layer gets four more channels for the latents of each input.

The new columns train at full rank, as a LoRA whose `down` is a fixed selector of those channels.
So they need no special case in checkpoints or exports, and the old columns and the bias stay frozen.
"""

from contextlib import AbstractContextManager
from typing import Any

import torch

LAYER = "conv_in"
CHANNELS, KERNEL = 4, 3
RANK = CHANNELS * KERNEL**2


def width(inputs: int) -> int:
    return CHANNELS * (1 + inputs)


def widened(weight: Any, inputs: int = 1) -> Any:
    """The first layer's weight, read or not, with zeros for any channels that it lacks."""
    return torch.nn.functional.pad(weight, (0, 0, 0, 0, 0, width(inputs) - weight.shape[1]))


def widen(unet: Any, inputs: int = 1) -> None:
    """The new columns are zero, so the model computes what it did before."""
    if unet.config.in_channels < width(inputs):
        unet.conv_in.weight = torch.nn.Parameter(widened(unet.conv_in.weight.data, inputs), requires_grad=False)
        unet.conv_in.in_channels = width(inputs)
        unet.register_to_config(in_channels=width(inputs))
        # diffusers resets on loading any value that its config marks as a default.
        defaults = [key for key in unet.config.get("_use_default_values", []) if key != "in_channels"]
        unet.register_to_config(_use_default_values=defaults)


def weighted(unet: Any, weight: float) -> AbstractContextManager[object]:
    """Scales the inputs' channels and not their LoRA, because a base with eight has weights of its own for them."""

    def scale(_: Any, given: tuple[torch.Tensor]) -> torch.Tensor:
        return torch.cat([given[0][:, :CHANNELS], given[0][:, CHANNELS:] * weight], dim=1)

    hook: AbstractContextManager[object] = unet.get_submodule(LAYER).register_forward_pre_hook(scale)
    return hook


def selector(inputs: int = 1) -> torch.Tensor:
    new = torch.eye(inputs * RANK).reshape(inputs * RANK, inputs * CHANNELS, KERNEL, KERNEL)
    return torch.nn.functional.pad(new, (0, 0, 0, 0, CHANNELS, 0))


def as_up(change: torch.Tensor) -> torch.Tensor:
    """The `up` that, after the selector, gives this change to the new columns."""
    return change[:, CHANNELS:].reshape(len(change), -1, 1, 1)


def read_several(pipeline: Any, inputs: int) -> None:
    """The stock pipeline encodes one picture for each result. Given several, it then joins their latents."""
    encode = pipeline.prepare_image_latents
    pipeline.prepare_image_latents = lambda pictures, *rest: torch.cat(
        [encode(one, *rest) for one in pictures.chunk(inputs)], dim=1
    )


def widening_snippet(inputs: int) -> list[str]:
    channels, pictures = width(inputs), "the picture" if inputs == 1 else "each picture"
    return [
        f"if pipe.unet.config.in_channels < {channels}:  # four more input channels, for {pictures}",
        f"    missing = {channels} - pipe.unet.config.in_channels",
        "    wider = torch.nn.functional.pad(pipe.unet.conv_in.weight.data, (0, 0, 0, 0, 0, missing))",
        "    pipe.unet.conv_in.weight = torch.nn.Parameter(wider)",
        f"    pipe.unet.conv_in.in_channels = {channels}",
        f"    pipe.unet.register_to_config(in_channels={channels})",
    ]


SNIPPET = widening_snippet(1)
SEVERAL_SNIPPET = [
    "encode = pipe.prepare_image_latents  # it knows one picture, so the latents of each are put side by side",
    "pipe.prepare_image_latents = lambda given, *rest: torch.cat([encode(one[None], *rest) for one in given], dim=1)",
]
