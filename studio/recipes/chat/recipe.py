"""The torch-free half of the chat recipe."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from studio import card
from studio.data.chat.options import LogSettings
from studio.data.chat.sample import write_sample
from studio.data.source import Source
from studio.data.survey import Fit, Survey
from studio.engine import memory
from studio.engine.contract import Context, ExportFormat, Review, Score, Task, Welcome
from studio.engine.trial import Trial
from studio.errors import InputError
from studio.progress import Progress
from studio.recipes.chat.base import review_base
from studio.recipes.chat.estimate import merging_ram_needed, peak_memory
from studio.recipes.chat.formats import formats, loads_in, merging_precision, why_not_as
from studio.recipes.chat.report import ChatReport, inspect_chat
from studio.recipes.chat.settings import ChatOptions, ChatSettings
from studio.recipes.chat.tokenising import UNWRITTEN, UNWRITTEN_CALLS, UNWRITTEN_TOOLS
from studio.recipes.common import ListingRecipe

if TYPE_CHECKING:
    from studio.engine.devices import DeviceInfo

# Packed, more rows at once are quicker up to about this many tokens; after that they only take memory.
_TOKENS_AT_ONCE = {"cpu": 1024, "mps": 2048, card.CUDA: 8192}


class Chat(ListingRecipe[ChatSettings, ChatReport]):
    name = "chat"
    title = "Conversations"
    settings = ChatSettings
    apply_options = ChatOptions
    frozen_settings = ("columns", "held_out", *LogSettings.model_fields)
    inspected_settings = ("base", "max_length", "system", "trust_remote_code", "add_tools", *frozen_settings)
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
        "Drop questions and answers, or a support log",
        "Alpaca, ShareGPT, messages or plain text, as JSON, JSONL, CSV, XLSX or Parquet, or a WhatsApp export.",
        "My conversations",
    )
    scores: ClassVar[Mapping[str, Score]] = {
        "val_loss": Score("Held-out loss", higher=False),
        "perplexity": Score("Perplexity", higher=False),
        "answers_stopped": Score("Answers that stop", "of 1"),
    }

    def suits(self, survey: Survey) -> Fit:
        if survey.has_logs:
            return Fit.POSSIBLY if survey.pictures else Fit.SURELY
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
        return peak_memory(report, settings, device)

    def merging_ram(self, settings: ChatSettings, device: DeviceInfo) -> int:
        return merging_ram_needed(settings)

    def review(self, report: ChatReport | None, settings: ChatSettings, device: DeviceInfo | None) -> Review:
        review = self.reviewed(report, settings.held_out)
        unwritten = [finding for finding in report.findings if finding.kind in UNWRITTEN] if report else []
        review.warnings += [one.message for one in unwritten if not any(one.message in e for e in review.errors)]
        if not settings.add_tools and any(one.kind in (UNWRITTEN_CALLS, UNWRITTEN_TOOLS) for one in unwritten):
            review.offers["Add tools to the template"] = {"add_tools": True}
        try:
            review_base(review, settings)
        except InputError as error:
            review.errors += error.problems
            return review
        if device:
            memory.note_memory(review, self.memory(report, settings, device), settings, device, "max_length")
        return review

    def loads_in(self, settings: ChatSettings) -> str:
        return loads_in(settings)

    def formats(self, settings: ChatSettings) -> list[ExportFormat]:
        return formats(settings)

    def merging_precision(self, settings: ChatSettings) -> str:
        return merging_precision(settings)

    def why_not_as(self, format: str, settings: ChatSettings) -> str:
        return why_not_as(format, settings)

    def build(self, context: Context[ChatSettings]) -> Task:
        from studio.recipes.chat.task import ChatTask

        return ChatTask(context)
