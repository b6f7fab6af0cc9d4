"""A language model's sizes and tensors, under llama.cpp's names."""

import math
from typing import Any

import torch

from studio.errors import InputError
from studio.models.language.gguf_export import delta_net
from studio.models.language.gguf_export.file import Contents, Entry
from studio.models.language.gguf_export.support import ARCHITECTURES, refusal

_OUTSIDE_BLOCKS = {"embed_tokens": "token_embd", "norm": "output_norm"}
_IN_A_BLOCK = {
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.q_norm": "attn_q_norm",
    "self_attn.k_norm": "attn_k_norm",
    "self_attn.o_proj": "attn_output",
    "post_attention_layernorm": "ffn_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}
ROTATES_NEIGHBOURS = ("llama", "granite", "minicpm")
"""In these, llama.cpp rotates each value of a head with the next one, and transformers with the one half a head on."""


def _head_size(config: Any) -> int:
    return int(getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads)


def _sizes(config: Any) -> dict[str, Any]:
    sizes = {
        "vocab_size": config.vocab_size,
        "context_length": config.max_position_embeddings,
        "embedding_length": config.hidden_size,
        "block_count": config.num_hidden_layers,
        "feed_forward_length": config.intermediate_size,
        "attention.head_count": config.num_attention_heads,
        "attention.head_count_kv": config.num_key_value_heads,
        # Left out, these are taken to be the width over the heads, which they are not in MiniCPM5 or Qwen3.
        "attention.key_length": _head_size(config),
        "attention.value_length": _head_size(config),
        "attention.layer_norm_rms_epsilon": float(config.rms_norm_eps),
    }
    if ARCHITECTURES[config.model_type] == "granite":
        sizes["embedding_scale"] = float(config.embedding_multiplier)
        sizes["residual_scale"] = float(config.residual_multiplier)
        sizes["attention.scale"] = float(config.attention_multiplier)
        sizes["logit_scale"] = float(config.logits_scaling)
    return sizes


def _positions(config: Any, rotary: Any) -> tuple[dict[str, Any], dict[str, Entry]]:
    rope, size = config.rope_parameters, 2 * len(rotary.inv_freq)
    kind, base = rope["rope_type"], float(rope["rope_theta"])
    metadata: dict[str, Any] = {"rope.dimension_count": size, "rope.freq_base": base}
    divisors = {}
    if kind in ("linear", "yarn", "longrope"):
        metadata["rope.scaling.type"] = kind
    if kind in ("linear", "yarn"):
        metadata["rope.scaling.factor"] = float(rope["factor"])
    if kind in ("yarn", "longrope"):
        metadata["rope.scaling.original_context_length"] = rope["original_max_position_embeddings"]
    if kind == "longrope":
        metadata["rope.scaling.attn_factor"] = float(rotary.attention_scaling)
        divisors = {f"rope_factors_{one}": torch.tensor(rope[f"{one}_factor"]) for one in ("long", "short")}
    if kind == "llama3":
        divisors = {"rope_freqs": base ** -(torch.arange(0, size, 2) / size) / rotary.inv_freq.cpu()}
    return metadata, {f"{name}.weight": Entry(values.float()) for name, values in divisors.items()}


def _name(parameter: str, architecture: str) -> str:
    module, _, part = parameter.rpartition(".")
    if module in _OUTSIDE_BLOCKS:
        return f"{_OUTSIDE_BLOCKS[module]}.{part}"
    block, _, inner = module.removeprefix("layers.").partition(".")
    if f"{inner}.{part}" in delta_net.BARE_WEIGHTS:
        return f"blk.{block}.{delta_net.BARE_WEIGHTS[f'{inner}.{part}']}"
    names = _IN_A_BLOCK | delta_net.IN_A_BLOCK if architecture == delta_net.ARCHITECTURE else _IN_A_BLOCK
    if inner not in names:
        raise InputError(refusal(f"a model with the weight {parameter}"))
    return f"blk.{block}.{names[inner]}.{part}"


def _entry(name: str, weight: torch.Tensor, config: Any) -> Entry:
    architecture = ARCHITECTURES[config.model_type]
    if architecture in ROTATES_NEIGHBOURS and name.split(".")[-2] in ("attn_q", "attn_k"):
        halves = torch.arange(len(weight)).reshape(-1, 2, _head_size(config) // 2)
        return Entry(weight, order=halves.transpose(1, 2).flatten())
    if architecture == delta_net.ARCHITECTURE and (recast := delta_net.recast(name, weight)) is not None:
        return Entry(recast, exact=True)
    return Entry(weight)


def contents(model: Any) -> Contents:
    """The entries share the model's memory."""
    decoder = model.get_decoder()
    config, head = decoder.config, model.get_output_embeddings().weight
    architecture = ARCHITECTURES[config.model_type]
    sizes, tensors = _positions(config, decoder.rotary_emb)
    sizes |= _sizes(config)
    if architecture == delta_net.ARCHITECTURE:
        sizes |= delta_net.sizes(config, decoder.rotary_emb)
    for parameter, weight in decoder.named_parameters():
        name = _name(parameter, architecture)
        tensors[name] = _entry(name, weight.data, config)
    if head is not model.get_input_embeddings().weight:  # without it, llama.cpp uses the embeddings
        tensors["output.weight"] = Entry(head.data)
    # Ollama loads the factors of longrope only under MiniCPM's name, which is Granite with attention's usual scale.
    usual = math.isclose(sizes.get("attention.scale", 0), _head_size(config) ** -0.5)
    if architecture == "granite" and usual and sizes.get("rope.scaling.type") == "longrope":
        architecture = "minicpm"
    return Contents(architecture, {f"{architecture}.{key}": value for key, value in sizes.items()}, tensors)
