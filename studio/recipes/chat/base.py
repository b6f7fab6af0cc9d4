"""What the plan says of a chat run's base model: whether it can be trained, and in how much memory."""

from __future__ import annotations

from typing import TYPE_CHECKING

from studio.engine import memory
from studio.engine.contract import Review
from studio.errors import InputError
from studio.models.adapter_spec import AdapterSpec
from studio.models.language import facts
from studio.models.language.template import shared_template
from studio.models.pretrained import GLANCING, look_up
from studio.recipes.chat.report import ChatReport
from studio.recipes.chat.settings import ChatSettings
from studio.recipes.common import note_download

if TYPE_CHECKING:
    from studio.engine.devices import DeviceInfo

_RUNTIME_BYTES = int(0.75e9)


def peak_memory(report: ChatReport | None, settings: ChatSettings, device: DeviceInfo) -> int | None:
    try:
        shape = facts.shape_of(look_up(settings.base))
    except InputError:
        return None
    if not shape:
        return None
    width = memory.bytes_a_value(settings, device)
    linear = memory.QUANTISED_BYTES.get(settings.frozen_weights, width)
    unquantised = shape.embeddings + shape.vision
    weights = unquantised * width + (shape.parameters - unquantised) * linear
    rows = report.longest[: settings.at_once] if report else [settings.max_length] * settings.at_once
    tokens = sum(rows) if settings.packing else len(rows) * max(rows, default=0)
    # What one layer keeps of a token for the backward pass; checkpointed, it keeps only its input.
    kept, share = 9 * shape.width + 3 * shape.feedforward, settings.checkpointed
    if settings.adapter == "dora":  # which also keeps what each of its layers puts out
        kept += sum(outputs * count for (outputs, _, _), count in shape.layer_shapes.items()) // shape.layers
    activations = tokens * width * (shape.layers * ((1 - share) * kept + share * shape.width) + 2 * kept)
    logits = 10**8 if settings.packing else 10 * tokens * shape.vocabulary
    adapter = memory.trainable_bytes(settings, AdapterSpec.of(settings).parameters(shape.layer_shapes))
    return int(_RUNTIME_BYTES + weights + adapter + activations + logits)


def review_base(review: Review, settings: ChatSettings) -> None:
    model = look_up(settings.base)
    facts.check_is_chat_model(model)
    if facts.needs_remote_code(model) and not settings.trust_remote_code:
        review.errors.append(
            f"{model.name} runs its own Python code, which could do anything on this computer. "
            "If you trust its publisher, turn on the setting 'trust_remote_code'."
        )
    elif model.folder and not (model.download_bytes or GLANCING.get()):
        shared_template(model.folder, settings.trust_remote_code)
    shape = facts.shape_of(model)
    note_download(review, model, 2 * shape.parameters if shape else None)
    spec = AdapterSpec.of(settings)
    review.trainable_parameters = spec.parameters(shape.layer_shapes) if shape else None
    if problem := facts.adapter_problem(model, shape, spec):
        review.errors.append(problem)
    if (settings.adapter, settings.frozen_weights) == ("lokr", "4bit"):
        review.errors.append(
            "peft cannot run a LoKr on a chat model in 4 bits. Set 'frozen_weights' to fp8, or 'adapter' to lora."
        )
    if (reach := facts.reach(model.config)) < settings.max_length:
        review.errors.append(f"The setting 'max_length' is {settings.max_length}, but the base reads only {reach}.")
