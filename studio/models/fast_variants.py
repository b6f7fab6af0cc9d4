"""Forward passes for peft's DoRA and LoKr layers that build nothing as large as the layer's weight.

peft's DoRA multiplies out the update through an identity matrix, and keeps two outputs of each layer. Its LoKr keeps
the whole Kronecker product for the backward pass, which is as much again as the model. The results stay peft's,
except that dropout acts on the update's input alone, as it does in a LoRA.
"""

from contextlib import nullcontext
from typing import Any

import torch
from peft.tuners import lokr, lora
from torch import Tensor, nn

from studio.models.fast_lora import ADAPTER, FastConv2d, FastLinear


@torch.no_grad()
def row_lengths(weight: Tensor, down: Tensor, up: Tensor, scale: float) -> Tensor:
    """Of `weight + scale * up @ down`, in fp32, from the expanded square."""
    weight, down, up = weight.flatten(1), down.flatten(1).float(), up.flatten(1).float() * scale
    with nullcontext() if weight.is_meta else torch.autocast(weight.device.type, enabled=False):
        added = ((2 * (weight @ down.T.to(weight.dtype)).float() + up @ (down @ down.T)) * up).sum(1)
        squares: Tensor = torch.linalg.vector_norm(weight, dim=1, dtype=torch.float32).square() + added
    return squares.clamp(min=1e-24).sqrt()  # a dead row stays zero


def _is_for_peft(layer: Any, arguments: Any, options: Any) -> bool:
    return bool(layer._disable_adapters or layer.merged_adapters or arguments or options)


def _with_magnitudes(layer: Any, output: Tensor, shape: tuple[int, ...]) -> Tensor:
    """As in the DoRA paper, no gradient flows through the lengths."""
    base, magnitudes = layer.base_layer, layer.lora_magnitude_vector[ADAPTER].weight.flatten()
    down, up = layer.matrices()
    # The difference from 1, which 16 bits hold finely enough.
    gain: Tensor = magnitudes / row_lengths(base.weight, down, up, layer.scaling[ADAPTER]) - 1
    unbiased: Tensor = output if base.bias is None else output - base.bias.view(shape).to(output.dtype)
    return output + unbiased * gain.view(shape).to(output.dtype)


class DoraLinear(FastLinear):
    def forward(self, x: Tensor, *arguments: Any, **options: Any) -> Tensor:
        output = super().forward(x, *arguments, **options)
        return output if _is_for_peft(self, arguments, options) else _with_magnitudes(self, output, (-1,))


class DoraConv2d(FastConv2d):
    def forward(self, x: Tensor, *arguments: Any, **options: Any) -> Tensor:
        if _is_for_peft(self, arguments, options):
            return super().forward(x, *arguments, **options)
        if self.training and isinstance(dropout := self.lora_dropout[ADAPTER], nn.Dropout):  # not on the fast path
            update = self.lora_B[ADAPTER](self.lora_A[ADAPTER](dropout(x)))
            output = self.base_layer(x) + update * self.scaling[ADAPTER]
        else:
            output = super().forward(x)
        return _with_magnitudes(self, output, (-1, 1, 1))


class _Kronecker:
    """Each block of the input goes through the second matrix, and the first then mixes the blocks."""

    input_dropout = 0.0

    def _operands(self: Any, x: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
        """The input, the first matrix, and the second as down and up. A whole second matrix has no up."""
        x = nn.functional.dropout(x.to(dtype), self.input_dropout, self.training)
        first = (self.lokr_w1[ADAPTER] * self.scaling[ADAPTER]).to(dtype)
        if ADAPTER in self.lokr_w2:
            return x, first, self.lokr_w2[ADAPTER].to(dtype), None
        return x, first, self.lokr_w2_b[ADAPTER].to(dtype), self.lokr_w2_a[ADAPTER].to(dtype)


class LokrLinear(_Kronecker, lokr.Linear):  # type: ignore[misc]
    def forward(self, x: Tensor, *arguments: Any, **options: Any) -> Tensor:
        if _is_for_peft(self, arguments, options):
            return super().forward(x, *arguments, **options)  # type: ignore[no-any-return]
        output: Tensor = self.base_layer(x)
        x, first, down, up = self._operands(x, output.dtype)
        narrow = nn.functional.linear(x.unflatten(-1, (first.shape[1], -1)), down)
        mixed = nn.functional.linear(narrow.mT, first).mT
        return output + (mixed if up is None else nn.functional.linear(mixed, up)).flatten(-2)


class LokrConv2d(_Kronecker, lokr.Conv2d):  # type: ignore[misc]
    def forward(self, x: Tensor, *arguments: Any, **options: Any) -> Tensor:
        if _is_for_peft(self, arguments, options):
            return super().forward(x, *arguments, **options)  # type: ignore[no-any-return]
        base = self.base_layer
        output: Tensor = base(x)
        x, first, down, up = self._operands(x, output.dtype)
        blocks = x.reshape(len(x) * first.shape[1], -1, *x.shape[2:])
        narrow = base._conv_forward(blocks, down.view(len(down), -1, *base.kernel_size), None)
        mixed = nn.functional.conv2d(narrow.reshape(len(x), first.shape[1], len(down), -1), first[:, :, None, None])
        if up is not None:
            mixed = nn.functional.conv2d(mixed.flatten(0, 1)[..., None], up[:, :, None, None])
        return output + mixed.reshape(output.shape)


def use_fast_variants(model: nn.Module, dropout: float) -> None:
    """Before `use_fast_layers`. `dropout` is for LoKr, to which peft gives none of this kind."""
    layer: Any
    for layer in model.modules():
        if type(layer) is lora.Linear and layer.lora_variant and isinstance(layer.base_layer, nn.Linear):
            layer.__class__ = DoraLinear
        elif type(layer) is lora.Conv2d and layer.lora_variant and layer.base_layer.groups == 1:
            layer.__class__ = DoraConv2d
        elif type(layer) is lokr.Linear or (type(layer) is lokr.Conv2d and layer.base_layer.groups == 1):
            layer.__class__ = LokrLinear if type(layer) is lokr.Linear else LokrConv2d
            layer.input_dropout = dropout
