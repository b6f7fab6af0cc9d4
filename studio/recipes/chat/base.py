"""What the plan says of a chat run's base model: whether it can be trained, and what has to be fetched."""

from studio.engine.contract import Review
from studio.models.adapter_spec import AdapterSpec
from studio.models.language import facts
from studio.models.language.template import shared_template
from studio.models.pretrained import GLANCING, look_up
from studio.recipes.chat.settings import ChatSettings
from studio.recipes.common import note_download


def review_base(review: Review, settings: ChatSettings) -> None:
    model = look_up(settings.base)
    facts.check_is_chat_model(model)
    if facts.needs_remote_code(model) and not settings.trust_remote_code:
        review.errors.append(
            f"{model.name} runs its own Python code, which could do anything on this computer. "
            "If you trust its publisher, turn on the setting 'trust_remote_code'."
        )
    elif model.folder and not (model.download_bytes or GLANCING.get()):
        shared_template(model.folder, settings.trust_remote_code, settings.add_tools)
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
