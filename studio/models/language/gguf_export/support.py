"""Which models can be written as a GGUF, by their configuration alone. It needs no torch."""

from typing import Any

from studio.models.language.minicpm import granite_options

# llama.cpp's architecture for each of transformers' model types.
ARCHITECTURES = {
    "llama": "llama",
    "mistral": "llama",
    "qwen2": "qwen2",
    "qwen3": "qwen3",
    "granite": "granite",
    "qwen3_5_text": "qwen35",
}
PROJECTORS = {"idefics3": "idefics3", "smolvlm": "idefics3", "minicpmv4_6": "minicpmv4_6"}
"""The same for the vision part of a model that sees."""
LABELS = {"q8_0": "Q8_0", "fp16": "F16"}
"""The precisions, the most exact last, with the names by which programs recognise them in a file's name."""
CONVERTER = "Export 'merged' instead, and give that folder to llama.cpp's convert_hf_to_gguf.py."

_PLAIN_YARN = {"type", "rope_type", "rope_theta", "factor", "original_max_position_embeddings"}


def _scaling_problem(config: dict[str, Any], architecture: str) -> str:
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    kind = rope.get("rope_type") or rope.get("type") or "default"
    if kind in ("default", "linear") or (kind == "yarn" and rope.keys() <= _PLAIN_YARN):
        return ""
    if kind in ("llama3", "longrope") and architecture in ("llama", "granite"):
        return ""
    return f"this model's way of scaling positions ({kind})"


def _language_obstacle(config: dict[str, Any], kind: str | None) -> str:
    if kind not in ARCHITECTURES:
        return f"the architecture '{kind}'"
    if config.get("hidden_act", "silu") != "silu":
        return f"a model whose activation is {config['hidden_act']}"
    if config.get("sliding_window") and config.get("use_sliding_window", kind == "mistral"):
        return "a model that attends within a sliding window"
    if config.get("linear_num_key_heads") != config.get("linear_num_value_heads"):
        return "a model whose recurrent layers share keys between heads"
    return _scaling_problem(config, ARCHITECTURES[kind])


def _obstacle(config: dict[str, Any]) -> str:
    kind = config.get("model_type")
    if options := granite_options(config):
        return _language_obstacle(options, "granite")
    if kind not in PROJECTORS:
        return _language_obstacle(config, kind)
    if config.get("downsample_mode", "16x") != "16x" or config.get("merger_times", 1) != 1:
        return "this model's way of merging a picture's patches"
    text = config.get("text_config") or {}
    return _language_obstacle(text, text.get("model_type", "llama"))


def is_too_new_for_ollama(config: dict[str, Any]) -> bool:
    """Ollama 0.24 loads its language part, but not with its vision part."""
    return config.get("model_type") == "minicpmv4_6"


def refusal(obstacle: str) -> str:
    return f"Diptych writes no GGUF for {obstacle}. {CONVERTER}"


def problem(config: dict[str, Any]) -> str:
    """Why a model with this configuration has no GGUF. Empty if it has one."""
    obstacle = _obstacle(config)
    return refusal(obstacle) if obstacle else ""
