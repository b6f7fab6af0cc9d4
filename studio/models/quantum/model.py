"""A transformer whose attention adds complex amplitudes: a classical simulation, on ordinary hardware.

This file needs only torch, safetensors and tokenizers, and is copied into each export.

Neighbouring channels are the real and imaginary part of one amplitude. The real part of a complex inner product
is then the plain dot product, so one fused attention call does all the complex arithmetic.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn import functional

END = 0
Cache = list[tuple[Tensor, Tensor] | None]
"""Each layer's keys and values so far."""


@dataclass(frozen=True)
class Config:
    vocabulary: int
    width: int
    layers: int
    heads: int
    feedforward: int
    length: int
    attention: str = "quantum"
    dropout: float = 0.0


def phases(start: int, count: int, amplitudes: int, device: torch.device) -> Tensor:
    """What each position multiplies each amplitude of a query or a key by."""
    rates = 1000.0 ** -(torch.arange(amplitudes, device=device) / amplitudes)
    angles = torch.arange(start, start + count, device=device)[:, None] * rates
    return torch.polar(torch.ones_like(angles), angles)


def as_complex(states: Tensor) -> Tensor:
    return torch.view_as_complex(states.float().unflatten(-1, (-1, 2)))


def turned(states: Tensor, by: Tensor) -> Tensor:
    return torch.view_as_real(as_complex(states) * by).flatten(-2).to(states.dtype)


def attend(query: Tensor, key: Tensor, value: Tensor, gated: bool) -> Tensor:
    """The gate doubles an amplitude whose terms add up in phase, and leaves alone one whose terms cancel."""
    mixed = functional.scaled_dot_product_attention(query, key, value, is_causal=query.shape[-2] > 1)
    if not gated:
        return mixed
    real, imaginary = mixed.unflatten(-1, (-1, 2)).unbind(-1)
    gate = 2 * torch.sigmoid(real * real + imaginary * imaginary)
    return torch.stack([real * gate, imaginary * gate], -1).flatten(-2)


class TransformerBlock(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config, width = config, config.width
        self.attention_norm, self.feedforward_norm = (nn.LayerNorm(width, bias=False) for _ in range(2))
        self.qkv, self.out = nn.Linear(width, 3 * width, bias=False), nn.Linear(width, width, bias=False)
        self.up, self.down = (
            nn.Linear(width, config.feedforward, bias=False),
            nn.Linear(config.feedforward, width, bias=False),
        )
        self.dropout = nn.Dropout(config.dropout)

    def amplitudes(self, x: Tensor, by: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        query, key, value = self.qkv(self.attention_norm(x)).unflatten(-1, (3, self.config.heads, -1)).unbind(2)
        return (
            turned(query, by[:, None]).transpose(1, 2),
            turned(key, by[:, None]).transpose(1, 2),
            value.transpose(1, 2),
        )

    def forward(self, x: Tensor, by: Tensor, cache: Cache | None = None, layer: int = 0) -> Tensor:
        query, key, value = self.amplitudes(x, by)
        if cache is not None:
            if earlier := cache[layer]:  # it looks no further back than it was trained to
                key, value = (
                    torch.cat(both, 2)[:, :, -self.config.length :] for both in zip(earlier, (key, value), strict=True)
                )
            cache[layer] = key, value
        mixed = attend(query, key, value, self.config.attention == "quantum")
        x = x + self.dropout(self.out(mixed.transpose(1, 2).flatten(2)))
        output: Tensor = x + self.dropout(self.down(functional.gelu(self.up(self.feedforward_norm(x)))))
        return output


class QuantumLM(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.embedding, self.dropout = nn.Embedding(config.vocabulary, config.width), nn.Dropout(config.dropout)
        self.blocks = nn.ModuleList(TransformerBlock(config) for _ in range(config.layers))
        self.norm = nn.LayerNorm(config.width, bias=False)
        for name, weight in self.named_parameters():
            if weight.dim() == 2:
                into_stream = name.endswith(("out.weight", "down.weight"))
                nn.init.normal_(weight, std=(2.5 * config.width * (2 * config.layers if into_stream else 1)) ** -0.5)

    def phases(self, start: int, count: int) -> Tensor:
        return phases(start, count, self.config.width // self.config.heads // 2, self.embedding.weight.device)

    def forward(self, ids: Tensor, cache: Cache | None = None, start: int = 0) -> Tensor:
        """Logits. Once the cache holds something, give it one token at a time."""
        x, by = self.dropout(self.embedding(ids)), self.phases(start, ids.shape[1])
        for layer, block in enumerate(self.blocks):
            x = block(x, by, cache, layer)
        return functional.linear(self.norm(x), self.embedding.weight)

    @torch.no_grad()
    def generate(self, opening: list[int], most: int, temperature: float = 0.8, top_k: int = 40) -> Iterator[int]:
        cache: Cache = [None] * self.config.layers
        fresh, start = [END, *opening][-self.config.length :], 0
        for _ in range(most):
            logits = self(torch.tensor([fresh], device=self.embedding.weight.device), cache, start)[0, -1].float().cpu()
            best, tokens = logits.topk(min(top_k or len(logits), len(logits)) if temperature else 1)
            start, fresh = (
                start + len(fresh),
                [int(tokens[torch.multinomial((best / (temperature or 1)).softmax(0), 1)])],
            )
            if fresh == [END]:
                return
            yield fresh[0]


def load(folder: str | Path) -> tuple[QuantumLM, Any]:
    """An export's model and tokenizer."""
    folder = Path(folder)
    model = QuantumLM(Config(**json.loads((folder / "config.json").read_text("utf-8"))))
    model.load_state_dict(load_file(folder / "model.safetensors"))
    return model.eval(), Tokenizer.from_file(str(folder / "tokenizer.json"))
