"""Whether a model can be trained as a chat model, and how large it is."""

import copy
import functools
import json
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

from studio.errors import InputError
from studio.models.adapter_spec import TITLES, AdapterSpec, LayerShapes, layer_shape
from studio.models.language.minicpm import granite_options
from studio.models.pretrained import ModelInfo

_VISION = {"vision_config", "visual", "image_token_id", "num_channels"}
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
    vision: int = 0
    """How many of the parameters are in a vision part and its connector, which are never quantised."""
    values_a_pixel: int = 0
    """How many values one layer of the vision part works on, for each pixel of a picture."""
    cached: int = 0
    """The keys and values that all the layers keep of a token while the model writes."""
    recurrent: int = 0
    """The width of the values of Qwen3.5's recurrent layers, as a mean over all layers. These cannot be packed."""


def _llama(layers: int, width: int, queries: int, keys: int, feedforward: int, vocabulary: int, tied: bool) -> Shape:
    sides = [(queries, width), (width, queries), (width, feedforward), *[(keys, width), (feedforward, width)] * 2]
    embeddings = vocabulary * width * (1 if tied else 2)
    parameters = embeddings + width + layers * (2 * width + sum(a * b for a, b in sides))
    shapes = Counter(map(layer_shape, sides * layers))
    sizes = layers, width, feedforward, vocabulary
    return Shape(parameters, embeddings, layers * sum(map(sum, sides)), *sizes, shapes, cached=2 * keys * layers)


_MINICPM_V_LAYERS = {
    (3584, 1024, 1): 48,
    (1024, 3584, 1): 24,
    (1024, 2048, 1): 24,
    (6144, 1024, 1): 18,
    (2048, 1024, 1): 18,
    (16, 1024, 1): 36,
    (4096, 1024, 1): 6,
    (512, 1024, 1): 12,
}
# The shipped presets' models, for a plan made while the hub is out of reach.
KNOWN = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": _llama(30, 576, 576, 192, 1536, 49152, True),
    "HuggingFaceTB/SmolVLM-256M-Instruct": replace(
        _llama(30, 576, 576, 192, 1536, 49280, False), parameters=256_484_928, vision=93_510_912, values_a_pixel=48
    ),
    "openbmb/MiniCPM5-1B": _llama(24, 1536, 2048, 256, 4608, 130560, False),
    "openbmb/MiniCPM4.1-8B": _llama(32, 4096, 4096, 256, 16384, 73448, False),
    "ibm-granite/granite-4.2-3b": _llama(40, 2560, 2560, 512, 8192, 100352, False),
    "ibm-granite/granite-4.2-8b": _llama(40, 4096, 4096, 1024, 12800, 100352, False),
    "openbmb/MiniCPM-V-4.6": Shape(
        parameters=1_300_428_016,
        embeddings=248094 * 1024,
        lora_width=676_416,
        layers=24,
        width=1024,
        feedforward=3584,
        vocabulary=248094,
        layer_shapes=_MINICPM_V_LAYERS,
        vision=548_266_416,
        values_a_pixel=90,
        cached=6144,
        recurrent=1536,
    ),
}


def _auto_classes() -> Any:
    from studio.models.libraries import IMPORTING

    with IMPORTING:
        from transformers.models.auto import modeling_auto

    return modeling_auto


def sees(config: dict[str, Any]) -> bool:
    """Whether it is a vision-language model that transformers runs itself, and whose language part works alone."""
    text = config.get("text_config") or {}
    if "vision_config" not in config or config.get("is_encoder_decoder") or text.get("is_encoder_decoder"):
        return False
    return config.get("model_type") in _auto_classes().MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES


def auto_class(config: dict[str, Any]) -> str:
    """The name of the class of transformers that loads it."""
    return "AutoModelForImageTextToText" if sees(config) else "AutoModelForCausalLM"


def language_part(model: Any) -> Any:
    """The layers between the tokens and the head. Of a vision-language model, that leaves out what reads pictures."""
    return model.get_decoder() if hasattr(model.config, "vision_config") else model.base_model


def linear_layers(model: Any) -> dict[str, Any]:
    """Those that get an adapter, by their names in the whole model."""
    import torch

    inside = set(language_part(model).modules()) - {model.get_output_embeddings()}
    return {
        name: layer
        for name, layer in model.named_modules()
        if layer in inside and (isinstance(layer, torch.nn.Linear) or hasattr(layer, "nf"))
    }


def _text_config(config: dict[str, Any]) -> dict[str, Any]:
    return config | (config.get("text_config") or {})


def _native_class(config: dict[str, Any]) -> str | None:
    if granite_options(config):
        return "GraniteForCausalLM"
    auto = _auto_classes()
    names = auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES if sees(config) else auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    name: str | None = names.get(config.get("model_type"))
    return name


def needs_remote_code(model: ModelInfo) -> bool:
    return "AutoModelForCausalLM" in model.config.get("auto_map", {}) and not _native_class(model.config)


def check_remote_code(model: ModelInfo) -> None:
    """Runs it. Such code is often too old for transformers, which should show before the weights are fetched."""
    if needs_remote_code(model):
        from transformers.dynamic_module_utils import get_class_from_dynamic_module

        try:
            get_class_from_dynamic_module(model.config["auto_map"]["AutoModelForCausalLM"], model.name)
        except (ImportError, AttributeError) as error:
            raise InputError(
                f"{model.name}'s own code does not run with the installed transformers: {error}"
            ) from error


def reach(config: dict[str, Any]) -> int:
    """The most tokens that it reads."""
    text = _text_config(config)
    return int(text.get("max_position_embeddings") or text.get("n_positions") or 10**9)


def adapter_problem(model: ModelInfo, shape: Shape | None, spec: AdapterSpec) -> str:
    """Why peft cannot give this model this kind of adapter. Empty if it can."""
    if spec.kind != "lora" and any(_text_config(model.config).get(key) for key in _EXPERTS):
        why = "is a mixture of experts"
    elif spec.kind == "lokr" and shape and shape.is_transposed:
        why = "has layers of GPT-2's kind"
    else:
        return ""
    return f"{model.name} {why}, to which peft cannot attach a {TITLES[spec.kind]}. Set 'adapter' to lora."


def check_is_chat_model(model: ModelInfo) -> None:
    config = model.config
    if sees(config):
        return
    if _VISION & config.keys():
        raise InputError(
            f"{model.name} is a vision model, but not one that transformers can chat with by itself. "
            "Choose a causal language model, or a vision-language model that needs no code of its own."
        )
    stated = config.get("architectures") or []
    native = _native_class(config) if config else None
    causal = native and (not stated or any(one == native or one.endswith("CausalLM") for one in stated))
    if config and not causal and not needs_remote_code(model):
        what = stated[0] if stated else config.get("model_type")
        raise InputError(f"{model.name} is a {what}, not a causal language model that transformers knows.")


def skeleton(config: dict[str, Any]) -> Any:
    """A model that transformers runs itself, with shapes but no weights."""
    import torch

    from studio.models.libraries import IMPORTING, transformers

    with IMPORTING:
        kind = getattr(transformers, _native_class(config) or "")
    # Not through from_config, which changes the whole process's default dtype while a run may be training.
    with torch.device("meta"):
        return kind(kind.config_class.from_dict(copy.deepcopy(granite_options(config) or config)))


def _values_a_pixel(vision: Any) -> int:
    width, patch = getattr(vision, "hidden_size", 0), getattr(vision, "patch_size", None)
    values: int = 8 * width + 2 * getattr(vision, "intermediate_size", 4 * width)
    return values // (patch if isinstance(patch, int) else 14) ** 2


def _cached_and_recurrent(config: Any, width: int) -> tuple[int, int]:
    layers, heads = config.num_hidden_layers, getattr(config, "num_attention_heads", None) or 1
    recurrent = list(getattr(config, "layer_types", None) or ()).count("linear_attention")
    keys = (getattr(config, "num_key_value_heads", None) or heads) * (
        getattr(config, "head_dim", None) or width // heads
    )
    values = getattr(config, "linear_num_value_heads", 0) * getattr(config, "linear_value_head_dim", 0)
    return 2 * keys * (layers - recurrent), values * recurrent // layers


@functools.lru_cache(16)
def _built_shape(stated: str) -> Shape:
    model = skeleton(json.loads(stated))
    config = model.config
    head, table = model.get_output_embeddings(), model.get_input_embeddings()
    linear, language = linear_layers(model).values(), {*language_part(model).parameters(), *head.parameters()}
    vision = sum(p.numel() for p in model.parameters() if p not in language) if hasattr(config, "vision_config") else 0
    config = config.get_text_config()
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
        vision,
        _values_a_pixel(model.config.vision_config) if vision else 0,
        *_cached_and_recurrent(config, width),
    )


def shape_of(model: ModelInfo) -> Shape | None:
    """A model with its own code is taken to be shaped like Llama: the code is not run to find out."""
    if not (config := model.config):
        return KNOWN.get(model.name)
    try:
        if _native_class(config):
            return _built_shape(json.dumps(config))
        width, heads = config["hidden_size"], config["num_attention_heads"]
        keys = width // heads * config.get("num_key_value_heads", heads)
        rest = config["intermediate_size"], config["vocab_size"], config.get("tie_word_embeddings", False)
        return _llama(config["num_hidden_layers"], width, width, keys, *rest)
    except (KeyError, TypeError, ValueError, AttributeError):
        return None
