"""Runs MiniCPM 1, 2 and 4 on transformers' Granite classes, because their own code needs transformers 4.

Both are Llama with constant factors on the embeddings, the residual branches and the logits, and their weights have the
same names. So only the configuration is translated.
"""

import math
from pathlib import Path
from typing import Any

from studio.models.model_files import read_config
from studio.models.pretrained import CONFIG

_SAME = (
    "vocab_size",
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
    "hidden_act",
    "max_position_embeddings",
    "rms_norm_eps",
    "attention_bias",
    "bos_token_id",
    "eos_token_id",
    "pad_token_id",
)
_NEEDED = {"hidden_size", "num_hidden_layers", "num_attention_heads", "scale_emb", "scale_depth", "dim_model_base"}
_BEYOND_GRANITE = ("num_experts", "sparse_config")


def granite_options(config: dict[str, Any]) -> dict[str, Any] | None:
    """The arguments of the `GraniteConfig` that computes the same. None for any other model."""
    if config.get("architectures") != ["MiniCPMForCausalLM"] or not config.keys() >= _NEEDED:
        return None
    if any(config.get(key) for key in _BEYOND_GRANITE):
        return None
    width = config["hidden_size"]
    rope = {"rope_type": "default", "rope_theta": config.get("rope_theta", 10000.0)}
    for key, value in (config.get("rope_scaling") or {}).items():
        rope["rope_type" if key == "type" else key] = value
    if rope["rope_type"] == "longrope":  # MiniCPM's code takes no stated factor, and transformers warns without one
        rope["factor"] = config["max_position_embeddings"] / rope["original_max_position_embeddings"]
    return {key: config[key] for key in _SAME if key in config} | {
        "tie_word_embeddings": config.get("tie_word_embeddings", True),
        "embedding_multiplier": float(config["scale_emb"]),
        "residual_multiplier": config["scale_depth"] / math.sqrt(config["num_hidden_layers"]),
        "attention_multiplier": 1 / math.sqrt(width // config["num_attention_heads"]),
        "logits_scaling": width / config["dim_model_base"],
        "rope_parameters": rope,
    }


def granite_config(folder: Path) -> dict[str, Any]:
    """For `from_pretrained`: the translated `config` of a MiniCPM, and nothing for any other model.

    Its tokenizer needs that too. `AutoTokenizer` fails on MiniCPM's own configuration, and `LlamaTokenizer`, which the
    files name, splits text otherwise than it did in transformers 4. A Granite's tokenizer.json is taken as it is.
    """
    from studio.models.libraries import IMPORTING, transformers

    if not (folder / CONFIG).is_file() or not (options := granite_options(read_config(folder / CONFIG))):
        return {}
    with IMPORTING:
        return {"config": transformers.GraniteConfig(**options)}
