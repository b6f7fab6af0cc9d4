"""The exports that a chat run can have."""

from studio.engine.contract import ExportFormat
from studio.errors import InputError
from studio.models.language.gguf_export import support
from studio.models.pretrained import glancing, look_up
from studio.recipes.chat.settings import ChatSettings


def _gguf_problem(settings: ChatSettings) -> str:
    """A base that is lost or not yet fetched is given the benefit of the doubt. The export itself asks again."""
    try:
        with glancing():
            config = look_up(settings.base).config
    except InputError:
        return ""
    return support.problem(config) if config else ""


def formats(settings: ChatSettings) -> list[ExportFormat]:
    known = [
        ExportFormat("peft", "PEFT folder", "For PeftModel.from_pretrained(base, folder).", automatic=True),
        ExportFormat(
            "merged",
            "Merged model",
            "The base with the LoRA built in, for transformers. For Ollama: 'ollama create NAME' in its folder.",
            merges=True,
        ),
        ExportFormat(
            "gguf",
            "GGUF",
            "One file for LM Studio and llama.cpp. For Ollama: 'ollama create NAME' beside its Modelfile.",
            merges=True,
            precisions=tuple(support.LABELS),
        ),
    ]
    return [format for format in known if not why_not_as(format.name, settings)]


def why_not_as(format: str, settings: ChatSettings) -> str:
    return _gguf_problem(settings) if format == "gguf" else ""


def loads_in(settings: ChatSettings) -> str:
    return "transformers" if _gguf_problem(settings) else "Ollama, LM Studio and transformers"
