"""A vision part and its connector, as the second file that llama.cpp calls `mmproj`."""

import re
from typing import Any

from studio.errors import InputError
from studio.models.language.gguf_export.file import Contents, Entry
from studio.models.language.gguf_export.support import PROJECTORS, refusal

_ATTENTION = {f"self_attn.{one}_proj": f"attn_{one}" for one in ("q", "k", "v", "out")}
_IN_A_BLOCK = _ATTENTION | {"layer_norm1": "ln1", "layer_norm2": "ln2", "mlp.fc1": "ffn_up", "mlp.fc2": "ffn_down"}
_IN_THE_MERGER = _ATTENTION | {
    "layer_norm1": "ln1",
    "pre_norm": "ds_ln",
    "linear_1": "ds_ffn_up",
    "linear_2": "ds_ffn_down",
}
_OUTSIDE_BLOCKS = {
    "embeddings.patch_embedding": "v.patch_embd",
    "embeddings.position_embedding": "v.position_embd",
    "post_layernorm": "v.post_ln",
    "connector.modality_projection.proj": "mm.model.fc",
    "merger.mlp.0.pre_norm": "mm.input_norm",
    "merger.mlp.0.linear_1": "mm.up",
    "merger.mlp.0.linear_2": "mm.down",
    **{f"vit_merger.{module}": f"v.vit_merger.{name}" for module, name in _IN_THE_MERGER.items()},
}


def _name(parameter: str) -> str:
    module, _, part = re.sub(r"^vision_(model|tower)\.", "", parameter).rpartition(".")
    if module in _OUTSIDE_BLOCKS:
        return f"{_OUTSIDE_BLOCKS[module]}.{part}"
    block, _, inner = module.removeprefix("encoder.layers.").partition(".")
    if inner not in _IN_A_BLOCK:
        raise InputError(refusal(f"a model with the weight {parameter}"))
    return f"v.blk.{block}.{_IN_A_BLOCK[inner]}.{part}"


def _idefics3(config: Any, pictures: Any) -> dict[str, Any]:
    tile, longest = config.vision_config.image_size, pictures.size["longest_edge"]
    found = {"image_size": tile, "projector.scale_factor": config.scale_factor}
    # Told any size, llama.cpp adds tiles to the whole picture, even a single one. Training had none within one tile.
    return found | {"preproc_image_size": longest} if pictures.do_image_splitting and longest > tile else found


def _minicpm(config: Any, pictures: Any) -> dict[str, Any]:
    return {
        "image_size": pictures.scale_resolution,
        "projector.scale_factor": 4,
        "wa_layer_indexes": [config.insert_layer_id],  # the block after which patches are merged
    }


def contents(model: Any, processor: Any) -> Contents:
    """The entries share the model's memory. `processor` prepares pictures as it did in training."""
    config, pictures = model.config, processor.image_processor
    vision, kind = config.vision_config, PROJECTORS[config.model_type]
    sizes = {
        "patch_size": vision.patch_size,
        "embedding_length": vision.hidden_size,
        "feed_forward_length": vision.intermediate_size,
        "block_count": vision.num_hidden_layers,
        "projection_dim": config.text_config.hidden_size,
        "attention.head_count": vision.num_attention_heads,
        "attention.layer_norm_epsilon": float(vision.layer_norm_eps),
        "image_mean": [float(one) for one in pictures.image_mean],
        "image_std": [float(one) for one in pictures.image_std],
    }
    sizes |= _idefics3(config, pictures) if kind == "idefics3" else _minicpm(config, pictures)
    metadata = {"general.type": "mmproj", "clip.has_vision_encoder": True, "clip.projector_type": kind}
    metadata |= {"clip.use_gelu": True} | {f"clip.vision.{key}": value for key, value in sizes.items()}
    language = set(model.get_decoder().parameters())
    tensors = {
        _name(name): Entry(weight.data, exact=".embeddings." in name)
        for name, weight in model.base_model.named_parameters()
        if weight not in language
    }
    return Contents("clip", metadata, tensors)
