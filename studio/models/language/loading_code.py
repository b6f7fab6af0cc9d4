"""The lines of Python with which an export's card loads it."""

from typing import Any

from studio.models.language import facts


def loading_code(config: dict[str, Any], export: str, base: str | None = None) -> list[str]:
    """They leave the model in `model`, and import `AutoTokenizer`.

    `config` is the base's. `base` is its public name if the export is an adapter, and None if it is a whole model.
    """
    kind = facts.auto_class(config)
    imports = f"from transformers import {kind}, AutoTokenizer"
    if base is None:
        return [imports, "", f"model = {kind}.from_pretrained({export!r})"]
    return [
        imports,
        "from peft import PeftModel",
        "",
        f"base = {kind}.from_pretrained({base!r})",
        f"model = PeftModel.from_pretrained(base, {export!r})",
    ]
