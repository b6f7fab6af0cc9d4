"""The exports that a chat run can have."""

from studio.engine.contract import ExportFormat
from studio.recipes.chat.settings import ChatSettings


def formats(settings: ChatSettings) -> list[ExportFormat]:
    return [
        ExportFormat("peft", "PEFT folder", "For PeftModel.from_pretrained(base, folder).", automatic=True),
        ExportFormat(
            "merged",
            "Merged model",
            "The base with the LoRA built in, for transformers. For Ollama: 'ollama create NAME' in its folder.",
            merges=True,
        ),
    ]


def why_not_as(format: str, settings: ChatSettings) -> str:
    return ""


def loads_in(settings: ChatSettings) -> str:
    return "transformers and Ollama"
