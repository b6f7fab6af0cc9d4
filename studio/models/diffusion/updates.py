"""What an adapter does to one layer, as plain tensors, and how each kind of file holds that."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from studio.models.adapter_spec import MAGNITUDES

Tensors = dict[str, Tensor]
IN_FP32 = (MAGNITUDES, "dora_scale")
"""The endings of a DoRA's lengths. Training moves them by less than 16 bits would round them, and they are few."""


def _probed(matrix: Tensor) -> Tensor:
    return matrix.flatten(1) @ torch.randn(matrix[0].numel(), 4, generator=torch.Generator().manual_seed(0))


@dataclass(frozen=True)
class Update:
    """A weight's change, `up @ down`, with the training scale already in `up`.

    Loaders disagree on how alpha is stored and several double the strength. With alpha equal to the
    rank, all of them agree.
    """

    down: Tensor
    up: Tensor

    @property
    def rank(self) -> int:
        return len(self.down)

    def dense(self) -> Tensor:
        return (self.up.flatten(1) @ self.down.flatten(1)).reshape(len(self.up), *self.down.shape[1:])

    def applied(self, weight: Tensor) -> Tensor:
        """The adapted weight. It may use up the one given."""
        return weight.add_(self.dense())

    def is_zero(self, dtype: torch.dtype) -> bool:
        return not self.up.to(dtype).any()

    def samples(self) -> list[Tensor]:
        """A few values that two updates share only if they change a weight alike."""
        return [self.up.flatten(1) @ _probed(self.down)]

    def peft_tensors(self) -> Tensors:
        """By the endings of their names."""
        return {"lora_A.weight": self.down, "lora_B.weight": self.up}

    def kohya_tensors(self) -> Tensors:
        return {"lora_down.weight": self.down, "lora_up.weight": self.up, "alpha": torch.tensor(self.rank)}

    def stacked(self, *others: Self) -> Self:
        """For one layer that does the work of all. Their ranks add up, with a block-diagonal `up`."""
        group = (self, *others)
        return replace(self, down=torch.cat([u.down for u in group]), up=torch.block_diag(*(u.up for u in group)))


@dataclass(frozen=True)
class DoraUpdate(Update):
    """After the LoRA is added, each row of the weight is brought to the length that `magnitudes` gives."""

    magnitudes: Tensor
    lengths: Tensor
    """Of the rows before that."""
    base_lengths: Tensor

    def _by_row(self, values: Tensor) -> Tensor:
        return values.view(-1, *[1] * (self.down.ndim - 1))

    def applied(self, weight: Tensor) -> Tensor:
        weight = super().applied(weight)
        return weight.mul_(self._by_row(self.magnitudes / weight.flatten(1).norm(dim=1).clamp(min=1e-12)))

    def samples(self) -> list[Tensor]:
        return [*super().samples(), self.magnitudes]

    def peft_tensors(self) -> Tensors:
        shape = (1, -1, 1, 1) if self.down.ndim == 4 else (-1,)
        return super().peft_tensors() | {MAGNITUDES: self.magnitudes.view(shape)}

    def kohya_tensors(self) -> Tensors:
        """ComfyUI divides `dora_scale` by the lengths of the base's rows, where peft takes the adapted ones.

        It tells the axis from the shape, and a flat one would be spread over the columns.
        """
        scale = self.magnitudes * self.base_lengths / self.lengths
        return super().kohya_tensors() | {"dora_scale": self._by_row(scale)}

    def stacked(self, *others: Self) -> Self:
        names = ("magnitudes", "lengths", "base_lengths")
        joined = {name: torch.cat([getattr(one, name) for one in (self, *others)]) for name in names}
        return replace(super().stacked(*others), **joined)


@dataclass(frozen=True)
class LokrUpdate:
    """A weight's change, the Kronecker product of `first` and a second matrix, with the training scale in `first`.

    peft always scales by alpha / rank, while LyCORIS and ComfyUI do so only if the second matrix is of low rank.
    With alpha equal to the rank, all of them agree.
    """

    first: Tensor
    second: tuple[Tensor, ...]
    """Whole, or as up and down."""
    rank: int
    factor: int | None

    def applied(self, weight: Tensor) -> Tensor:
        return weight.add_(torch.kron(self.first, self._whole_second()).view(weight.shape))

    def _whole_second(self) -> Tensor:
        return self.second[0] @ self.second[1] if self.second[1:] else self.second[0].flatten(1)

    def is_zero(self, dtype: torch.dtype) -> bool:
        return not self.second[-1].to(dtype).any()

    def samples(self) -> list[Tensor]:
        return [torch.kron(_probed(self.first), _probed(self._whole_second()))]

    def peft_tensors(self) -> Tensors:
        names = ("lokr_w2_a", "lokr_w2_b") if self.second[1:] else ("lokr_w2",)
        return {"lokr_w1": self.first, **dict(zip(names, self.second, strict=True))}

    def kohya_tensors(self) -> Tensors:
        return self.peft_tensors() | {"alpha": torch.tensor(self.rank)}


AnyUpdate = Update | LokrUpdate
