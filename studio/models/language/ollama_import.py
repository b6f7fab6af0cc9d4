"""Readies a merged model's folder for `ollama create`, and says where Ollama would read it wrongly.

What is known here is from the package `convert` of Ollama 0.24.
"""

import hashlib
from pathlib import Path
from typing import Any

from studio.files import read_json, write_json
from studio.models.language.modelfile import modelfile
from studio.models.language.template import Template

# The architectures whose import has been compared with transformers, each with the scalings of rope that it keeps.
_SCALINGS = {"LlamaForCausalLM": ("linear", "llama3"), "Qwen2ForCausalLM": ()}
# Ollama knows a pre-tokenizer by the SHA-256 of its patterns, and cuts text by a general rule if it does not.
_PRE_TOKENIZERS = {
    "d98f9631be1e9607a9848c26c1f9eac1aa9fc21ac6ba82a2fc0741af9780a48f": "Llama 3",
    "03df5c5863ad70781dcfdef491ead25140f895fe8010964be0daefe27be32b02": "DeepSeek LLM",
    "21cde974d587f0d54dc8d56b183cc1e6239600172035c68fbd6d4b9f8da0576e": "DeepSeek Coder",
    "1ff7f41064896984db5d1bb6ff64fa4bc29007d08c1b439e505b7392777a319e": "Qwen 2",
    "00431aed57e696b747435f734d1e3b9b1bfd931a121fb5cac7129e97c181e9ba": "Qwen 3.5",
}


def _architecture(config: dict[str, Any]) -> str:
    return str((config.get("architectures") or [config.get("model_type")])[0])


def _older_rope_keys(config: dict[str, Any]) -> dict[str, Any]:
    """transformers 5 writes `rope_parameters` alone. Ollama reads the keys that it replaced, as transformers 4 does."""
    rope = dict(config.get("rope_parameters") or {})
    if "rope_theta" not in rope:  # no rope, or one for each kind of layer
        return {}
    keys = {"rope_theta": rope["rope_theta"]}
    # Only where it is understood: Ollama's server panics at a scaling that it does not know for Qwen 2.
    if rope.get("rope_type") in _SCALINGS.get(_architecture(config), ()):
        keys["rope_scaling"] = rope | {"type": rope["rope_type"]}
    return keys


def _model_problem(config: dict[str, Any]) -> str:
    if (architecture := _architecture(config)) not in _SCALINGS:
        return f"is known to be right only for Llama and Qwen 2 models, and this is a {architecture}"
    if (size := config.get("head_dim")) and size * config["num_attention_heads"] != config["hidden_size"]:
        return "takes a head's size to be the width over the heads, which in this model it is not"
    if (scaling := config["rope_parameters"].get("rope_type", "default")) not in ("default", *_SCALINGS[architecture]):
        return f"leaves out this model's scaling of positions, {scaling}"
    if config.get("attention_bias") or config.get("use_sliding_window") or config["hidden_act"] != "silu":
        return "assumes the usual attention and activation, which this model does not have"
    return ""


def _tokenizer_problem(folder: Path) -> str:
    tokenizer = read_json(path) if (path := folder / "tokenizer.json").is_file() else {}
    cutting = tokenizer.get("pre_tokenizer") or {}
    steps = cutting.get("pretokenizers", [])
    if not any(step.get("type") == "ByteLevel" for step in [cutting, *steps]):
        return "cannot read this kind of tokenizer from tokenizer.json"
    patterns = "".join(step["pattern"].get("Regex", "") for step in steps if step["type"] == "Split")
    if hashlib.sha256(patterns.encode()).hexdigest() not in _PRE_TOKENIZERS:
        return "does not know how this tokenizer cuts text, so the model gets some other tokens than it was trained on"
    return ""


def prepare(folder: Path, template: Template, context: int, system: str) -> str:
    """Adds the keys that Ollama reads, and the Modelfile. Gives a warning if the import will still not be right."""
    config = read_json(folder / "config.json")
    write_json(folder / "config.json", config | _older_rope_keys(config))
    problem = _model_problem(config) or _tokenizer_problem(folder)
    warning = problem and f"For Ollama, export the format gguf instead: its own import of a folder {problem}"
    # Ollama goes by this key alone, which transformers 5 seldom writes. Without it, the template keeps the token.
    adds_start = bool(read_json(folder / "tokenizer_config.json").get("add_bos_token"))
    text = modelfile(template, context, system, adds_start=adds_start)
    (folder / "Modelfile").write_text(f"# {warning}.\n{text}" if warning else text, "utf-8", newline="\n")
    return warning
