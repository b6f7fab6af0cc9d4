"""The exports that a chat run can have."""

from typing import Any

from studio.engine.contract import ExportFormat
from studio.errors import InputError
from studio.models.language.gguf_export import support
from studio.models.pretrained import glancing, look_up
from studio.recipes.chat.settings import ChatSettings


def _config(settings: ChatSettings) -> dict[str, Any]:
    """Empty for a base that is lost or not yet fetched."""
    try:
        with glancing():
            return look_up(settings.base).config
    except InputError:
        return {}


def _gguf_problem(settings: ChatSettings) -> str:
    """An unknown base is given the benefit of the doubt, as the export itself asks again."""
    config = _config(settings)
    return support.problem(config) if config else ""


def merging_precision(settings: ChatSettings) -> str:
    """A base that was published in bf16 loses nothing in it, and in fp32 would take the room of two."""
    config = _config(settings)
    return "bf16" if "bfloat16" in (config.get("dtype"), config.get("torch_dtype")) else "auto"


def formats(settings: ChatSettings) -> list[ExportFormat]:
    known = [
        ExportFormat("peft", "PEFT folder", "For PeftModel.from_pretrained(base, folder).", automatic=True),
        ExportFormat(
            "merged",
            "Merged model",
            "The base with the LoRA built in, for transformers. For Ollama, a GGUF is the surer way.",
            merges=True,
        ),
        ExportFormat(
            "gguf",
            "GGUF",
            "For LM Studio and llama.cpp. For Ollama: 'ollama create NAME' beside its Modelfile.",
            merges=True,
            precisions=tuple(support.LABELS),
        ),
    ]
    return [format for format in known if not why_not_as(format.name, settings)]


def why_not_as(format: str, settings: ChatSettings) -> str:
    return _gguf_problem(settings) if format == "gguf" else ""


def loads_in(settings: ChatSettings) -> str:
    if _gguf_problem(settings):
        return "transformers"
    if support.is_too_new_for_ollama(_config(settings)) or "MiniCPM-V" in settings.base:  # also before it is fetched
        return "llama.cpp and transformers"
    return "Ollama, LM Studio and transformers"
