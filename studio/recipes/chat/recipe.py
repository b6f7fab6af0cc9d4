"""The torch-free half of the chat recipe."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from studio import card
from studio.data.chat.sample import write_sample
from studio.data.source import Source
from studio.data.survey import Fit, Survey
from studio.engine import memory
from studio.engine.contract import Context, ExportFormat, Review, Score, Task, Welcome
from studio.engine.trial import Trial
from studio.errors import InputError
from studio.models.adapter_spec import AdapterSpec
from studio.models.language import facts
from studio.models.language.template import shared_template
from studio.models.pretrained import GLANCING, look_up
from studio.progress import Progress
from studio.recipes.chat.report import ChatReport, inspect_chat
from studio.recipes.chat.settings import ChatOptions, ChatSettings
from studio.recipes.common import ListingRecipe, note_download

if TYPE_CHECKING:
    from studio.engine.devices import DeviceInfo

# Packed, more rows at once are quicker up to about this many tokens; after that they only take memory.
_TOKENS_AT_ONCE = {"cpu": 1024, "mps": 2048, card.CUDA: 8192}
_RUNTIME_BYTES = int(0.75e9)


class Chat(ListingRecipe[ChatSettings, ChatReport]):
    name = "chat"
    title = "Conversations"
    settings = ChatSettings
    apply_options = ChatOptions
    inspected_settings = ("base", "max_length", "system", "columns", "held_out", "trust_remote_code")
    frozen_settings = ("columns", "held_out")
    reads_one_file = True
    trial = Trial(
        "conversation",
        ("text",),
        label="Message",
        button="Send",
        hint="Ask something. Then turn the adapter off and ask again, to see what it changed.",
    )
    welcome = Welcome(
        "Teach a chat model your way of answering",
        "Drop a table of questions and answers",
        "Alpaca, ShareGPT, messages or plain text, as JSON, JSONL, CSV, XLSX or Parquet.",
        "My conversations",
    )
    scores: ClassVar[Mapping[str, Score]] = {
        "val_loss": Score("Held-out loss", higher=False),
        "perplexity": Score("Perplexity", higher=False),
        "answers_stopped": Score("Answers that stop", "of 1"),
    }

    def suits(self, survey: Survey) -> Fit:
        return Fit.POSSIBLY if survey.tables and not (survey.pictures or survey.has_pictures_in_tables) else Fit.NOT

    def pretrained(self, settings: ChatSettings, training: bool = True) -> dict[str, str]:
        return {"base": settings.base}

    def write_sample(self, folder: Path, progress: Progress) -> None:
        write_sample(folder)

    def inspect(self, source: Source, settings: ChatSettings, progress: Progress) -> ChatReport:
        return inspect_chat(source, settings, progress)

    def fastest(self, report: ChatReport | None, settings: ChatSettings, device: DeviceInfo) -> ChatSettings:
        if not report or settings.micro_batch or not settings.packing:
            return settings
        sizes = range(settings.batch_size * settings.grad_accum, settings.batch_size, -settings.batch_size)
        size = next((size for size in sizes if sum(report.longest[:size]) <= _TOKENS_AT_ONCE[device.kind]), None)
        return settings.model_copy(update={"micro_batch": size})

    def memory(self, report: ChatReport | None, settings: ChatSettings, device: DeviceInfo) -> int | None:
        try:
            shape = facts.shape_of(look_up(settings.base))
        except InputError:
            return None
        if not shape:
            return None
        width = memory.bytes_a_value(settings, device)
        linear = memory.QUANTISED_BYTES.get(settings.frozen_weights, width)
        weights = shape.embeddings * width + (shape.parameters - shape.embeddings) * linear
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

    def _review_base(self, review: Review, settings: ChatSettings) -> None:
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

    def review(self, report: ChatReport | None, settings: ChatSettings, device: DeviceInfo | None) -> Review:
        review = self.reviewed(report, settings.held_out)
        try:
            self._review_base(review, settings)
        except InputError as error:
            review.errors += error.problems
            return review
        if device:
            memory.note_memory(review, self.memory(report, settings, device), settings, device, "max_length")
        return review

    def loads_in(self, settings: ChatSettings) -> str:
        return "transformers and Ollama"

    def formats(self, settings: ChatSettings) -> list[ExportFormat]:
        return [
            ExportFormat("peft", "PEFT folder", "For PeftModel.from_pretrained(base, folder).", automatic=True),
            ExportFormat(
                "merged",
                "Merged model",
                "The base with the LoRA built in, for transformers. For Ollama: 'ollama create NAME' in its folder.",
                merges=True,
            ),
        ]

    def build(self, context: Context[ChatSettings]) -> Task:
        from studio.recipes.chat.task import ChatTask

        return ChatTask(context)
