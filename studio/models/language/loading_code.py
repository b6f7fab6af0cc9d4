"""The lines of Python with which an export's card loads it."""

import textwrap
from typing import Any

from studio.models.language import facts
from studio.models.language.minicpm import granite_options
from studio.models.libraries import transformers
from studio.models.picture_processor import video_is_optional

PROCESSOR_CODE = "picture_processor"


def loading_code(config: dict[str, Any], export: str, base: str | None = None) -> list[str]:
    """They leave the model in `model`, and import `AutoTokenizer`.

    `config` is the base's. `base` is its public name if the export is an adapter, and None if it is a whole model.
    """
    kind = facts.auto_class(config)
    imports = f"from transformers import {kind}, AutoTokenizer"
    if base is None:
        return [imports, "", f"model = {kind}.from_pretrained({export!r})"]
    loading = [f"base = {kind}.from_pretrained({base!r})"]
    if options := granite_options(config):
        imports = "from transformers import AutoTokenizer, GraniteConfig, GraniteForCausalLM"
        arguments = ", ".join(f"{key}={value!r}" for key, value in options.items())
        loading = [
            "# MiniCPM's own code needs transformers 4. With these values, Granite's classes compute the same.",
            "config = GraniteConfig(",
            *textwrap.wrap(
                arguments,
                116,
                initial_indent="    ",
                subsequent_indent="    ",
                break_long_words=False,
                break_on_hyphens=False,
            ),
            ")",
            f"base = GraniteForCausalLM.from_pretrained({base!r}, config=config)",
        ]
    return [imports, "from peft import PeftModel", "", *loading, f"model = PeftModel.from_pretrained(base, {export!r})"]


def stock_class(processor: Any) -> Any:
    """Its own may be a subclass of the same name, without the half for videos."""
    return getattr(transformers, type(processor).__name__, type(processor))


def processor_code(processor: Any, export: str) -> list[str]:
    """They leave it in `processor`."""
    if not video_is_optional(kind := stock_class(processor)):
        return ["from transformers import AutoProcessor", "", f"processor = AutoProcessor.from_pretrained({export!r})"]
    return [
        f"from transformers import {kind.__name__}",
        f"from {PROCESSOR_CODE} import without_video  # the half for videos would need torchvision",
        "",
        f"processor = without_video({kind.__name__}).from_pretrained({export!r})",
    ]
