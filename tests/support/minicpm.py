"""A tiny random MiniCPM 4 in its published format. It needs no transformers, so the published code can read it too."""

import json
import zlib
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file

CONFIG: dict[str, Any] = {
    "architectures": ["MiniCPMForCausalLM"],
    "auto_map": {
        "AutoConfig": "configuration_minicpm.MiniCPMConfig",
        "AutoModelForCausalLM": "modeling_minicpm.MiniCPMForCausalLM",
    },
    "model_type": "minicpm",
    "vocab_size": 258,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 3,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "bos_token_id": 256,
    "eos_token_id": [256, 257],
    "rms_norm_eps": 1e-6,
    "rope_theta": 10000.0,
    "rope_scaling": {
        "rope_type": "longrope",
        "short_factor": [0.99, 1.5, 4.0, 20.0],
        "long_factor": [1.3, 3.0, 9.0, 60.0],
        "original_max_position_embeddings": 512,
    },
    "scale_emb": 12,
    "scale_depth": 1.4,
    "mup_denominator": 32,
    "dim_model_base": 16,
    "tie_word_embeddings": False,
}
VARIANTS = {
    "as MiniCPM4.1": CONFIG,
    "beyond its first reach": CONFIG
    | {"rope_scaling": CONFIG["rope_scaling"] | {"original_max_position_embeddings": 16}},
    "tied, with plain positions": {
        key: value for key, value in CONFIG.items() if key not in ("rope_scaling", "tie_word_embeddings")
    },
}
IDS = torch.arange(40)[None] * 37 % 256


def weights(config: dict[str, Any]) -> dict[str, torch.Tensor]:
    shapes: dict[str, tuple[int, ...]] = {"model.embed_tokens": (258, 64), "model.norm": (64,)}
    if not config.get("tie_word_embeddings", True):
        shapes["lm_head"] = (258, 64)
    layer: dict[str, tuple[int, ...]] = {"input_layernorm": (64,), "post_attention_layernorm": (64,)}
    layer |= {f"self_attn.{name}_proj": (16 if name in "kv" else 64, 64) for name in "qkvo"}
    layer |= {"mlp.gate_proj": (128, 64), "mlp.up_proj": (128, 64), "mlp.down_proj": (64, 128)}
    shapes |= {f"model.layers.{number}.{name}": shape for number in range(3) for name, shape in layer.items()}

    def drawn(name: str, shape: tuple[int, ...]) -> torch.Tensor:
        values = torch.rand(shape, generator=torch.Generator().manual_seed(zlib.crc32(name.encode()))) - 0.5
        return values + 1 if len(shape) == 1 else values * (0.2 if "embed" in name else 1)

    return {f"{name}.weight": drawn(name, shape) for name, shape in shapes.items()}


def write_minicpm(folder: Path, config: dict[str, Any] = CONFIG) -> Path:
    """Its own code fails if it is run."""
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    for name in ("configuration", "modeling"):
        (folder / f"{name}_minicpm.py").write_text("raise AssertionError('The code was run.')")
    save_file(weights(config), folder / "model.safetensors", {"format": "pt"})
    return folder
