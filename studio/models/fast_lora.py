"""Quicker forward and backward passes for peft's LoRA layers. The layers, their names and their results stay peft's.

peft casts each input to fp32, scales and adds the update in passes of their own, and keeps a dropped copy of
the input. Here the update is added inside a matrix product, and only the input itself is kept.
"""

import math
from typing import Any

import torch
from peft.tuners.lora import Conv2d, Linear
from torch import Tensor, nn

from studio.models.blocks import repeated_blocks
from studio.models.casts import CastTogether, cast_together

ADAPTER = "default"
_CHUNK = 2**20
_NARROW = 8  # a layer of up to so many times its adapter's size
_masks: dict[float, Tensor] = {}


def _kept(like: Tensor, dropout: float) -> Tensor:
    """A dropout mask. A CPU draws random numbers slowly, so it takes a random stretch of one long, fixed draw."""
    if like.device.type != "cpu":
        return torch.empty_like(like).bernoulli_(1 - dropout)
    chunks = like.numel() // _CHUNK + 2
    if len(_masks.get(dropout, ())) < chunks * _CHUNK:
        draws = (torch.rand(_CHUNK, generator=torch.Generator().manual_seed(seed)) for seed in range(chunks))
        _masks.clear()
        _masks[dropout] = torch.cat([(draw >= dropout).float() for draw in draws])
    start = int(torch.randint(_CHUNK, ()))
    return _masks[dropout][start : start + like.numel()].view(like.shape).to(like.dtype)


def _product(left: Tensor, right: Tensor, scale: float) -> Tensor:
    """The scale costs no kernel of its own. With a beta of 0, what the new memory holds is not read."""
    return left.new_empty(left.shape[0], right.shape[1]).addmm_(left, right, beta=0, alpha=scale)


class _Adapted(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, down: Tensor, up: Tensor, kept: Tensor | None, base: Any, scale: float) -> Tensor:
        down, up = down.to(x.dtype), up.to(x.dtype)
        narrow = (x if kept is None else x * kept) @ down.T
        ctx.save_for_backward(x, down, up, kept, narrow)
        ctx.base, ctx.scale = base, scale
        return nn.functional.linear(x, base.weight, base.bias).addmm_(narrow, up.T, alpha=scale)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, down, up, kept, narrow = ctx.saved_tensors
        of_narrow, of_x = _product(gradient, up, ctx.scale), None
        if ctx.needs_input_grad[0]:
            of_x = gradient @ ctx.base.weight.to(gradient.dtype)
            of_x = of_x.addmm_(of_narrow, down) if kept is None else of_x.addcmul_(of_narrow @ down, kept)
        of_down = of_narrow.T @ (x if kept is None else x * kept)
        return of_x, of_down, _product(gradient.T, narrow, ctx.scale), None, None, None


class _Fast(CastTogether):
    def matrices(self: Any) -> tuple[Tensor, Tensor]:
        down, up = self._modules["lora_A"]._modules[ADAPTER], self._modules["lora_B"]._modules[ADAPTER]
        return down._parameters["weight"], up._parameters["weight"]

    def _cast(self, x: Tensor) -> Tensor:
        if not torch.is_autocast_enabled(x.device.type):
            return x
        return self.casts.input(x) if self.casts else x.to(torch.get_autocast_dtype(x.device.type))


def _parts(layer: Any, x: Tensor) -> tuple[Any, Tensor, Tensor, float, float]:
    """The base layer, down, up, the scale and the dropout. Through plain dictionaries, as this runs for every layer."""
    own = layer._modules
    casts = torch.is_autocast_enabled(x.device.type) and layer.casts  # a block may turn it off for a layer
    down, up = casts.matrices[layer] if casts else layer.matrices()
    dropout = vars(own["lora_dropout"]._modules[ADAPTER]).get("p", 0.0) if layer.training else 0.0
    return own["base_layer"], down, up, layer.scaling[ADAPTER], dropout


def _merged(base: Any, down: Tensor, up: Tensor, scale: float, x: Tensor) -> Tensor | None:
    """For a narrow layer, the adapted weight: its one gradient costs less than the passes of two more layers.

    Only in fp32, because 16 bits would round a small update away.
    """
    weight, rows, columns = base._parameters.get("weight"), up.shape[0], math.prod(down.shape[1:])
    if weight is None or rows * columns > _NARROW * down.shape[0] * (rows + columns):
        return None
    if weight.dtype != torch.float32 or torch.is_autocast_enabled(x.device.type):
        return None
    return torch.addmm(weight.flatten(1), up.flatten(1), down.flatten(1), alpha=scale)


class FastLinear(_Fast, Linear):  # type: ignore[misc]
    def forward(self, x: Tensor, *arguments: Any, **options: Any) -> Tensor:
        if self._disable_adapters or self.merged_adapters or arguments or options:
            return super().forward(x, *arguments, **options)  # type: ignore[no-any-return]
        base, down, up, scale, dropout = _parts(self, x)
        if not dropout and (weight := _merged(base, down, up, scale, x)) is not None:
            return nn.functional.linear(x, weight, base.bias)
        rows = self._cast(x).reshape(-1, x.shape[-1])
        output: Tensor = _Adapted.apply(  # type: ignore[no-untyped-call]
            rows, down, up, _kept(rows, dropout) if dropout else None, base, scale / (1 - dropout)
        )
        return output.view(*x.shape[:-1], -1)


class FastConv2d(_Fast, Conv2d):  # type: ignore[misc]
    def forward(self, x: Tensor, *arguments: Any, **options: Any) -> Tensor:
        base, down, up, scale, dropout = _parts(self, x)
        if self._disable_adapters or self.merged_adapters or arguments or options or dropout:
            return super().forward(x, *arguments, **options)  # type: ignore[no-any-return]
        if (weight := _merged(base, down, up, scale, x)) is not None:
            return base._conv_forward(x, weight.view(-1, *down.shape[1:]), base.bias)  # type: ignore[no-any-return]
        x, up = self._cast(x), up if scale == 1 else up * scale
        return base(x).add_(nn.functional.conv2d(base._conv_forward(x, down, None), up))  # type: ignore[no-any-return]


def use_fast_layers(model: nn.Module) -> None:
    """Layers of any other kind, such as bitsandbytes', keep the passes that they have."""
    layer: Any
    for layer in model.modules():
        if getattr(layer, "lora_variant", None):  # these passes would leave a DoRA's magnitudes without a gradient
            continue
        if type(layer) is Linear and isinstance(layer.base_layer, nn.Linear):
            layer.__class__ = FastLinear
        elif type(layer) is Conv2d and layer.base_layer.groups == 1:
            layer.__class__ = FastConv2d
    for block in repeated_blocks(model):
        cast_together(block)
