"""Writes a chat LoRA as a peft folder or merged into its base, and reads it back with the stock loaders."""

import copy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import peft
import torch

from studio.errors import StudioError
from studio.models.adapters import detach, starts_at_zero
from studio.models.export_checks import check_prediction, distance, save_finite, verifying
from studio.models.language import facts, merging, ollama_import
from studio.models.language.adapted import Adapted
from studio.models.language.modelfile import USUAL_CONTEXT
from studio.models.language.modelfile import modelfile as modelfile  # it was released under this name
from studio.models.language.template import Template, open_template

Logits = Callable[[Any], torch.Tensor]
"""A model's, for one fixed conversation."""


def _rounding(*dtypes: torch.dtype) -> float:
    return max(torch.finfo(dtype).eps for dtype in dtypes)


def _check_template(folder: Path, template: Template, trust_code: bool) -> str:
    turns = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi."}]
    if open_template(folder, trust_code).encode(turns) != template.encode(turns):
        raise StudioError("its tokenizer or template differs from the one trained with")
    return "Its tokenizer and template give the tokens that were trained on"


def write_peft(
    adapted: Adapted, template: Template, base: str, dtype: torch.dtype, path: Path, logits: Logits
) -> list[str]:
    path.mkdir()
    weights = peft.get_peft_model_state_dict(adapted.wrapper, save_embedding_layers=False)
    checks = [save_finite(weights, dtype, path / "adapter_model.safetensors")]
    if not any(weight.to(dtype).any() for name, weight in weights.items() if starts_at_zero(name)):
        raise StudioError("The export was refused: the adapter is all zero. Train for longer, or raise 'lr'.")
    config = copy.copy(adapted.wrapper.peft_config["default"])
    config.base_model_name_or_path, config.inference_mode = base, True
    config.save_pretrained(path)
    template.save(path)
    trained = logits(adapted.model)
    rounding = _rounding(dtype, adapted.dtype)
    # The least change rounds every later value anew, and how far that moves a prediction depends on the model.
    for name, weight in adapted.model.named_parameters():
        if starts_at_zero(name):
            weight.mul_(1 + rounding)
    noise = distance(trained, logits(adapted.model))
    bare = logits(model := adapted.detach())
    stock = peft.PeftModel.from_pretrained(model, path).eval()
    loaded = logits(stock)
    detach(model)
    with verifying("peft"):
        checks.append(check_prediction(trained, bare, loaded, rounding, noise))
        return [*checks, _check_template(path, template, adapted.trust_code)]


def merged(adapted: Adapted, dtype: torch.dtype, overflow: str) -> tuple[Any, dict[str, merging.Expected]]:
    """The base with the adapter built in. `overflow` is the reason to give if a weight is not finite."""
    expected = merging.merge(adapted.model, dtype)
    model = adapted.detach()
    del adapted.model  # it is no longer the base, so the next use loads that again
    if not all(weight.isfinite().all() for weight in model.parameters()):
        raise StudioError(f"The export was refused: {overflow}")
    return model, expected


def write_merged(
    adapted: Adapted, template: Template, dtype: torch.dtype, path: Path, logits: Logits, system: str = ""
) -> list[str]:
    trained = logits(adapted.model)
    with adapted.wrapper.disable_adapter():
        bare = logits(adapted.model)
    model, expected = merged(adapted, dtype, "the merged model holds a NaN or an infinity. Export in bf16.")
    stated = model.generation_config.eos_token_id or []
    model.generation_config.eos_token_id = [
        *dict.fromkeys(template.stop_ids + ([stated] if isinstance(stated, int) else stated))
    ]
    model.save_pretrained(path)
    template.save(path)
    context = min(facts.reach(model.config.to_dict()), USUAL_CONTEXT)
    warning = ollama_import.prepare(path, template, context, system)
    merging.move_weights(model, adapted.device, adapted.dtype)
    stored = logits(model)
    merging.round_otherwise(model, expected, rounding := _rounding(dtype, adapted.dtype))
    noise = distance(stored, logits(model))
    del model  # two copies of a large model may not fit
    with verifying("merged"):
        loaded = adapted.read(path, dtype=dtype)
        weights = merging.check_weights(loaded, expected)
        merging.move_weights(loaded, adapted.device, adapted.dtype)
        if not set(template.stop_ids) <= set(loaded.generation_config.eos_token_id):
            raise StudioError("it has lost its stop tokens")
        checks = [
            "Every value is finite",
            weights,
            check_prediction(trained, bare, logits(loaded), rounding, noise),
            _check_template(path, template, adapted.trust_code),
            f"It stops at {' or '.join(template.stop_tokens)}",
        ]
    return [*checks, warning] if warning else checks
