"""Which adapter a run trains, and how many weights that gives it. It does not import torch, so a plan can ask."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self

from studio.settings import LoraSettings

Kind = Literal["lora", "dora", "lokr"]
TITLES = {"lora": "LoRA", "dora": "DoRA", "lokr": "LoKr"}
TEXT_RANK_BESIDE_LOKR = 32
MAGNITUDES = "lora_magnitude_vector"
"""In peft's names for the lengths that a DoRA learns."""

LayerShape = tuple[int, int, int]
"""A layer's outputs, its inputs, and the area of its kernel, which is 1 for a linear layer."""
LayerShapes = Mapping[LayerShape, int]
"""How many layers have each shape."""


def layer_shape(weight: Sequence[int]) -> LayerShape:
    return weight[0], weight[1], math.prod(weight[2:])


def _split(side: int, factor: int | None) -> tuple[int, int]:
    """A side of a weight into those of LoKr's two matrices, as peft does it."""
    if not factor or side % factor:
        factor = next(one for one in range(min(factor or side, math.isqrt(side)), 0, -1) if side % one == 0)
    return factor, side // factor


@dataclass(frozen=True)
class AdapterSpec:
    rank: int
    alpha: float
    dropout: float = 0.0
    kind: Kind = "lora"
    factor: int | None = None
    """The side of LoKr's first matrix. None makes the two as alike in size as they can be."""

    @classmethod
    def of(cls, settings: LoraSettings) -> Self:
        alpha = settings.alpha or settings.rank
        return cls(settings.rank, alpha, settings.dropout, settings.adapter, settings.lokr_factor)

    def for_text(self) -> "AdapterSpec":
        """The text encoders' plain LoRA. A LoKr's rank may be in the thousands, to make its matrices whole."""
        rank = min(self.rank, TEXT_RANK_BESIDE_LOKR) if self.kind == "lokr" else self.rank
        return AdapterSpec(rank, self.alpha * rank / self.rank, self.dropout)

    def _of_layer(self, rows: int, columns: int, area: int) -> int:
        if self.kind != "lokr":
            return self.rank * (rows + columns * area) + (rows if self.kind == "dora" else 0)
        (blocks_down, rows), (blocks_across, columns) = _split(rows, self.factor), _split(columns, self.factor)
        is_whole = self.rank >= max(rows, columns) / 2  # a low-rank second matrix would then be no smaller
        second = rows * columns * area if is_whole else self.rank * (rows + columns * area)
        return blocks_down * blocks_across + second

    def parameters(self, layers: LayerShapes) -> int:
        return sum(count * self._of_layer(*shape) for shape, count in layers.items())
