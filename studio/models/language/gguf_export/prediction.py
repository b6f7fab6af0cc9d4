"""Predicts from a GGUF file alone, with llama.cpp's arithmetic and its defaults for whatever the file leaves out.

Loading the tensors back into their own model would pass a file whose sizes, positions or multipliers are wrong.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from studio.models.language.gguf_export.decoder import ROTATES_NEIGHBOURS
from studio.models.language.gguf_export.file import Stored, spans
from studio.progress import Progress


class _Model:
    def __init__(self, stored: Stored) -> None:
        self.stored, self.architecture = stored, stored.metadata["general.architecture"]
        self.heads = self.stated("attention.head_count")
        self.head_size = self.stated("attention.key_length", self.stated("embedding_length") // self.heads)

    def stated(self, key: str, default: Any = None) -> Any:
        return self.stored.metadata.get(f"{self.architecture}.{key}", default)

    def has(self, name: str) -> bool:
        return f"{name}.weight" in self.stored.shapes

    def linear(self, name: str, x: Tensor) -> Tensor:
        weight, bias = f"{name}.weight", f"{name}.bias"
        y = torch.cat([x @ self.stored.read(weight, span).T for span in spans(self.stored.shapes[weight])], -1)
        return y + self.stored.read(bias) if bias in self.stored.shapes else y

    def norm(self, name: str, x: Tensor) -> Tensor:
        epsilon = self.stated("attention.layer_norm_rms_epsilon")
        return functional.rms_norm(x, x.shape[-1:], self.stored.read(f"{name}.weight"), epsilon)

    def frequencies(self) -> tuple[Tensor, float]:
        """Of the rotation by position, and by how much that lengthens a query or a key."""
        size, base = self.stated("rope.dimension_count", self.head_size), self.stated("rope.freq_base", 10000.0)
        plain, factor = base ** -(torch.arange(0, size, 2) / size), self.stated("rope.scaling.factor", 1.0)
        gain = self.stated("rope.scaling.attn_factor", 1.0)
        for divisors in ("rope_freqs", "rope_factors_short"):
            if self.has(divisors):
                plain = plain / self.stored.read(f"{divisors}.weight")
        if self.stated("rope.scaling.type") != "yarn":
            return plain / factor, gain
        # YaRN slows the pairs that turn less than once in the original context, and spares those that turn 32 times.
        context = self.stated("rope.scaling.original_context_length")
        fast, slow = (size / 2 * math.log(context / (2 * math.pi * turns), base) for turns in (32, 1))
        first, last = max(math.floor(fast), 0), min(math.ceil(slow), size - 1)
        slowed = ((torch.arange(size // 2) - first) / max(last - first, 0.001)).clamp(0, 1)
        return torch.lerp(plain, plain / factor, slowed), gain * (1 + 0.1 * math.log(factor))

    def rotated(self, x: Tensor) -> Tensor:
        """Queries and keys only meet in a dot product, so the order in which their values come out does not matter."""
        frequencies, gain = self.frequencies()
        angles = torch.arange(len(x))[:, None, None] * frequencies
        turned, rest = x[..., : 2 * len(frequencies)], x[..., 2 * len(frequencies) :]
        a, b = (turned[..., ::2], turned[..., 1::2]) if self.architecture in ROTATES_NEIGHBOURS else turned.chunk(2, -1)
        cos, sin = gain * angles.cos(), gain * angles.sin()
        return torch.cat([a * cos - b * sin, a * sin + b * cos, rest], -1)

    def attention(self, block: str, x: Tensor) -> Tensor:
        k, v = (self.linear(f"{block}.attn_{one}", x).reshape(len(x), -1, self.head_size) for one in "kv")
        # In Qwen3.5, each query is followed by a gate.
        q, *gates = self.linear(f"{block}.attn_q", x).reshape(len(x), self.heads, -1).split(self.head_size, -1)
        if self.has(f"{block}.attn_q_norm"):
            q, k = self.norm(f"{block}.attn_q_norm", q), self.norm(f"{block}.attn_k_norm", k)
        q, k, v = (one.transpose(0, 1) for one in (self.rotated(q), self.rotated(k), v))
        scale = self.stated("attention.scale")
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True, scale=scale, enable_gqa=True)
        mixed = mixed.transpose(0, 1) * (gates[0].sigmoid() if gates else 1)
        return self.linear(f"{block}.attn_output", mixed.flatten(1))

    def delta_rule(self, block: str, x: Tensor) -> Tensor:
        """Each head keeps a fading matrix from keys to values, which every token corrects towards its own value."""
        heads, size = self.stated("ssm.time_step_rank"), self.stated("ssm.state_size")
        kernel = self.stored.read(f"{block}.ssm_conv1d.weight")
        padded = functional.pad(self.linear(f"{block}.attn_qkv", x).T, (self.stated("ssm.conv_kernel") - 1, 0))
        smoothed = functional.silu(functional.conv1d(padded, kernel[:, None], groups=len(kernel))).T
        q, k, v = smoothed.reshape(len(x), 3, heads, 1, size).unbind(1)
        q, k = functional.normalize(q, dim=-1) / math.sqrt(size), functional.normalize(k, dim=-1)
        time = functional.softplus(self.linear(f"{block}.ssm_alpha", x) + self.stored.read(f"{block}.ssm_dt.bias"))
        kept = (self.stored.read(f"{block}.ssm_a") * time).exp()[..., None, None]
        rate = self.linear(f"{block}.ssm_beta", x).sigmoid()[..., None, None]
        state, recalled = torch.zeros(heads, size, size), []
        for at in range(len(x)):
            state = state * kept[at]
            state = state + k[at].mT @ (rate[at] * (v[at] - k[at] @ state))
            recalled.append(q[at] @ state)
        gate = functional.silu(self.linear(f"{block}.attn_gate", x))
        return self.linear(f"{block}.ssm_out", gate * self.norm(f"{block}.ssm_norm", torch.stack(recalled)).flatten(1))

    def feed_forward(self, block: str, x: Tensor) -> Tensor:
        gate = functional.silu(self.linear(f"{block}.ffn_gate", x))
        return self.linear(f"{block}.ffn_down", gate * self.linear(f"{block}.ffn_up", x))


def logits(stored: Stored, ids: list[int], progress: Progress) -> Tensor:
    model = _Model(stored)
    x = torch.cat([stored.read("token_embd.weight", slice(id, id + 1)) for id in ids])
    x, share = x * model.stated("embedding_scale", 1.0), model.stated("residual_scale", 1.0)
    for index in progress.each("Running the GGUF", range(model.stated("block_count"))):
        block = f"blk.{index}"
        mix = model.delta_rule if (index + 1) % model.stated("full_attention_interval", 1) else model.attention
        x = x + share * mix(block, model.norm(f"{block}.attn_norm", x))
        norm = f"{block}.ffn_norm" if model.has(f"{block}.ffn_norm") else f"{block}.post_attention_norm"
        x = x + share * model.feed_forward(block, model.norm(norm, x))
    scores = model.linear("output" if model.has("output") else "token_embd", model.norm("output_norm", x))
    return scores[None] / float(model.stated("logit_scale", 1.0))
