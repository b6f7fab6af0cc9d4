"""Merges a chat adapter into its base, writes the GGUF with its Modelfile, and verifies the file."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from studio.errors import InputError
from studio.models.export_checks import check_prediction, distance, verifying
from studio.models.language import exports, merging
from studio.models.language.adapted import Adapted
from studio.models.language.gguf_export import (
    chat_template,
    checks,
    decoder,
    file,
    prediction,
    projector,
    support,
    vocabulary,
)
from studio.models.language.modelfile import USUAL_CONTEXT, modelfile
from studio.models.language.template import Template
from studio.progress import Progress
from studio.runs.exports import PROJECTOR

_OVERFLOW = "in fp16, the merged model holds a NaN or an infinity. Export an earlier checkpoint, or 'merged' in bf16."


@dataclass(frozen=True)
class Probe:
    """The conversation on which the file's prediction is compared with the trained model's."""

    ids: list[int]
    logits: Callable[[Any], torch.Tensor]


def projector_path(path: Path) -> Path:
    return path.with_name(PROJECTOR + path.name)


def _write_projector(model: Any, template: Template, path: Path, progress: Progress) -> str:
    """Always in fp16: it is small, and the adapter was trained on what it made of a picture."""
    contents = projector.contents(model, template.processor)
    file.write(path, contents, "fp16", progress)
    with verifying("gguf"):
        return checks.take_tensors(file.Stored(path), contents.tensors, progress)


def _write_modelfile(path: Path, template: Template, system: str, metadata: dict[str, Any]) -> None:
    context = min(metadata[f"{metadata['general.architecture']}.context_length"], USUAL_CONTEXT)
    text = modelfile(template, context, system, f"./{path.name}", metadata["tokenizer.ggml.add_bos_token"])
    if (second := projector_path(path)).exists():
        text += f"FROM ./{second.name}\n"
    path.with_name("Modelfile").write_text(text, "utf-8", newline="\n")


def write_gguf(
    adapted: Adapted, template: Template, system: str, precision: str, path: Path, probe: Probe, progress: Progress
) -> list[str]:
    if problem := support.problem(adapted.config):
        raise InputError(problem)
    if adapted.sees and not template.processor:
        raise InputError(support.refusal("a model that sees but lacks the files of its processor"))
    # First, because a tokenizer may be refused and the rest takes minutes.
    described = vocabulary.metadata(template, len(adapted.model.get_input_embeddings().weight))
    described |= {"general.name": path.stem, "tokenizer.chat_template": chat_template.embedded(template, system)}
    trained = probe.logits(adapted.model)
    with adapted.wrapper.disable_adapter():
        bare = probe.logits(adapted.model)
    model, expected = exports.merged(adapted, torch.float16, _OVERFLOW)
    contents = decoder.contents(model)
    file.write(path, replace(contents, metadata=contents.metadata | described), precision, progress)
    sight = [_write_projector(model, template, projector_path(path), progress)] if adapted.sees else []
    with verifying("gguf"):
        stored = file.Stored(path)
        _write_modelfile(path, template, system, stored.metadata)
        merged = f"It was merged in fp16. {merging.check_weights(model, expected)}"
        tensors = checks.take_tensors(stored, contents.tensors, progress)
        del contents  # or its fp16 weights would stay beside the model's
        # The model now holds the file's weights, and so shows how far rounding alone moves a prediction.
        merging.move_weights(model, adapted.device, adapted.dtype)
        rounding = max(torch.finfo(dtype).eps for dtype in (torch.float16, adapted.dtype))
        merging.round_otherwise(model, expected, rounding)
        noise = distance(trained, probe.logits(model))
        del model
        predicted = prediction.logits(stored, probe.ids, progress)
        return [
            "Every value is finite",
            merged,
            tensors,
            *sight,
            check_prediction(trained, bare, predicted, rounding, noise, "and run from the file alone"),
            checks.check_tokenizer(stored.metadata, template),
            checks.check_template(stored.metadata, template, system),
            checks.check_stops(stored.metadata, template),
        ]
