"""Whether a model can be trained as a chat model, and how large it is."""

import functools
import json
import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from studio.errors import InputError
from studio.models.adapter_spec import TITLES, AdapterSpec, LayerShapes, layer_shape
from studio.models.pretrained import ModelInfo

_SEES = re.compile(r"[-_](v|vl|vlm|vision|omni)([-_]|$)|llava|vlm|minicpm-o", re.IGNORECASE)
_EXPERTS = ("num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts")


@dataclass(frozen=True)
class Shape:
    parameters: int
    embeddings: int
    lora_width: int
    """A LoRA's parameters for each unit of rank."""
    layers: int
    width: int
    feedforward: int
    vocabulary: int
    layer_shapes: LayerShapes = field(default_factory=dict, compare=False)
    """Of those that get an adapter."""
    is_transposed: bool = False
    """Like GPT-2, it keeps its weights in transformers' Conv1D layers."""


def _llama(layers: int, width: int, queries: int, keys: int, feedforward: int, vocabulary: int, tied: bool) -> Shape:
    sides = [(queries, width), (width, queries), (width, feedforward), *[(keys, width), (feedforward, width)] * 2]
    embeddings = vocabulary * width * (1 if tied else 2)
    parameters = embeddings + width + layers * (2 * width + sum(a * b for a, b in sides))
    shapes = Counter(map(layer_shape, sides * layers))
    return Shape(parameters, embeddings, layers * sum(map(sum, sides)), layers, width, feedforward, vocabulary, shapes)


# The shipped presets' models, for a plan made while the hub is out of reach.
KNOWN = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": _llama(30, 576, 576, 192, 1536, 49152, True),
    "openbmb/MiniCPM5-1B": _llama(24, 1536, 2048, 256, 4608, 130560, False),
    "openbmb/MiniCPM4.1-8B": _llama(32, 4096, 4096, 256, 16384, 73448, False),
}
_REMOTE_CODE = {"openbmb/MiniCPM4.1-8B"}


def _native_class(config: dict[str, Any]) -> str | None:
    from studio.models.libraries import IMPORTING

    with IMPORTING:
        from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

    name: str | None = MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.get(config.get("model_type"))
    return name


def needs_remote_code(model: ModelInfo) -> bool:
    if not model.folder:
        return model.name in _REMOTE_CODE
    return "AutoModelForCausalLM" in model.config.get("auto_map", {}) and not _native_class(model.config)


def check_remote_code(model: ModelInfo) -> None:
    """Runs it. Such code is often too old for transformers, which should show before the weights are fetched."""
    if model.folder and needs_remote_code(model):
        from transformers.dynamic_module_utils import get_class_from_dynamic_module

        try:
            get_class_from_dynamic_module(model.config["auto_map"]["AutoModelForCausalLM"], model.name)
        except (ImportError, AttributeError) as error:
            raise InputError(
                f"{model.name}'s own code does not run with the installed transformers: {error}"
            ) from error


def reach(config: dict[str, Any]) -> int:
    """The most tokens that it reads."""
    return int(config.get("max_position_embeddings") or config.get("n_positions") or 10**9)


def adapter_problem(model: ModelInfo, shape: Shape | None, spec: AdapterSpec) -> str:
    """Why peft cannot give this model this kind of adapter. Empty if it can."""
    if spec.kind != "lora" and any(model.config.get(key) for key in _EXPERTS):
        why = "is a mixture of experts"
    elif spec.kind == "lokr" and shape and shape.is_transposed:
        why = "has layers of GPT-2's kind"
    else:
        return ""
    return f"{model.name} {why}, to which peft cannot attach a {TITLES[spec.kind]}. Set 'adapter' to lora."


def check_is_chat_model(model: ModelInfo) -> None:
    config = model.config
    sees = {"vision_config", "visual", "image_token_id", "num_channels"} & config.keys()
    if sees or (not model.folder and _SEES.search(model.name)):
        raise InputError(
            f"{model.name} is a vision model: it expects pictures, and the chat recipe trains on text alone. "
            "Choose a text-only causal language model."
        )
    stated = config.get("architectures") or []
    native = _native_class(config) if config else None
    causal = native and (not stated or any(one == native or one.endswith("CausalLM") for one in stated))
    if config and not causal and not needs_remote_code(model):
        what = stated[0] if stated else config.get("model_type")
        raise InputError(f"{model.name} is a {what}, not a causal language model that transformers knows.")


@functools.lru_cache(16)
def _built_shape(name: str, stated: str) -> Shape:
    import torch

    from studio.models.libraries import IMPORTING, transformers

    with IMPORTING:
        kind = getattr(transformers, name)
    # Not through from_config, which changes the whole process's default dtype while a run may be training.
    with torch.device("meta"):
        model = kind(config := kind.config_class.from_dict(json.loads(stated)))
    head, table = model.get_output_embeddings(), model.get_input_embeddings()
    linear = [m for m in model.modules() if m is not head and (isinstance(m, torch.nn.Linear) or hasattr(m, "nf"))]
    vocabulary, width = table.weight.shape
    feedforward = getattr(config, "intermediate_size", None)
    return Shape(
        sum(p.numel() for p in model.parameters()),
        table.weight.numel() * (1 if head.weight is table.weight else 2),
        sum(sum(layer.weight.shape) for layer in linear),
        config.num_hidden_layers,
        width,
        feedforward if isinstance(feedforward, int) else 4 * width,
        vocabulary,
        Counter(layer_shape(layer.weight.shape[:: -1 if hasattr(layer, "nf") else 1]) for layer in linear),
        any(hasattr(layer, "nf") for layer in linear),
    )


def shape_of(model: ModelInfo) -> Shape | None:
    """A model with its own code is taken to be shaped like Llama: the code is not run to find out."""
    if not (config := model.config):
        return KNOWN.get(model.name)
    try:
        if native := _native_class(config):
            return _built_shape(native, json.dumps(config))
        width, heads = config["hidden_size"], config["num_attention_heads"]
        keys = width // heads * config.get("num_key_value_heads", heads)
        rest = config["intermediate_size"], config["vocab_size"], config.get("tie_word_embeddings", False)
        return _llama(config["num_hidden_layers"], width, width, keys, *rest)
    except (KeyError, TypeError, ValueError, AttributeError):
        return None
