"""The torch-free half of the prior recipe."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from studio.data.described.sample import write_sample
from studio.data.source import Source
from studio.data.survey import Fit, Survey
from studio.engine import memory
from studio.engine.contract import Context, ExportFormat, Review, Score, Task, Welcome
from studio.engine.trial import Trial
from studio.errors import InputError
from studio.models.pretrained import ModelInfo, look_up
from studio.progress import Progress
from studio.recipes.common import ListingRecipe, note_download
from studio.recipes.prior.report import FEWEST_SLOTS, MOST_SLOTS, DescribedReport, inspect_described
from studio.recipes.prior.settings import CLIP, PriorSettings, SearchOptions
from studio.runs.choice import Criterion

if TYPE_CHECKING:
    from studio.engine.devices import DeviceInfo

_RUNTIME_BYTES, _CLIP_PARAMETERS = int(0.6e9), 151_277_313


def _encoders(settings: PriorSettings) -> dict[str, ModelInfo]:
    return {key: look_up(getattr(settings, key), key) for key in ("text_encoder", "image_encoder")}


def _slots(report: DescribedReport | None, settings: PriorSettings) -> int:
    longest = max(map(len, report.ends.values()), default=0) if report else 0
    return settings.windows or min(max(longest, FEWEST_SLOTS), MOST_SLOTS)


def _parameters(report: DescribedReport | None, settings: PriorSettings, encoders: Mapping[str, ModelInfo]) -> int:
    text, image = (e.config.get("projection_dim") or e.config.get("hidden_size") or 512 for e in encoders.values())
    width, others = settings.width, 2 * text + 2 * image + _slots(report, settings) + 12
    return int(settings.depth * (12 * width + 13) * width + (2 * width + others) * width + text + image)


def _contradictions(settings: PriorSettings) -> list[str]:
    errors = []
    if settings.width % settings.heads:
        errors.append(f"The setting 'width' is {settings.width}, which is not a multiple of 'heads'.")
    if settings.sampling_steps > settings.timesteps:
        errors.append("The setting 'sampling_steps' cannot be more than 'timesteps'.")
    return errors


class Prior(ListingRecipe[PriorSettings, DescribedReport]):
    name = "prior"
    title = "Described pictures"
    settings = PriorSettings
    apply_options = SearchOptions
    criterion = Criterion(
        "cosine",
        lower_is_better=False,
        label="The cosine to the true embedding",
        twin="shuffled",
        twin_advice="It does as well with another picture's text. Train for longer, or on more examples.",
    )
    inspected_settings = ("text_encoder", "windows", "held_out")
    frozen_settings = ("held_out",)
    trial = Trial(
        "text",
        ("picture", "table"),
        label="Description",
        button="Search",
        hint="Describe a picture, and the nearest ones in the dataset are retrieved.",
    )
    welcome = Welcome(
        "Train a prior from texts to image embeddings",
        "Drop pictures with their descriptions",
        "A data.json with text and image_path, or .txt, .xml or .xosc files beside the pictures.",
        "My scenes",
    )
    scores: ClassVar[Mapping[str, Score]] = {
        "cosine": Score("Cosine to the truth"),
        "recall_at_1": Score("Found first"),
        "recall_at_5": Score("Among the first 5"),
    }
    baselines: ClassVar[Mapping[str, str]] = {
        "{}_ridge": "ridge regression",
        "{}_shuffled": "shuffled texts",
        "{}_mean": "mean embedding",
    }

    def suits(self, survey: Survey) -> Fit:
        return Fit.SURELY if survey.has_scenarios and survey.pictures else Fit.NOT

    def pretrained(self, settings: PriorSettings, training: bool = True) -> dict[str, str]:
        return {"text_encoder": settings.text_encoder, "image_encoder": settings.image_encoder}

    def write_sample(self, folder: Path, progress: Progress) -> None:
        write_sample(folder, progress)

    def inspect(self, source: Source, settings: PriorSettings, progress: Progress) -> DescribedReport:
        return inspect_described(source, settings, progress)

    def memory(self, report: DescribedReport | None, settings: PriorSettings, device: DeviceInfo) -> int | None:
        try:
            encoders = _encoders(settings)
        except InputError:
            return None
        frozen = sum({e.name: e.parameters or _CLIP_PARAMETERS for e in encoders.values()}.values())
        values = settings.at_once * (_slots(report, settings) + 4) * settings.depth * settings.width * 24
        trained = memory.trainable_bytes(settings, _parameters(report, settings, encoders))
        return int(_RUNTIME_BYTES + 4 * frozen + 2 * trained + 4 * values * (1 - 0.8 * settings.checkpointed))

    def review(self, report: DescribedReport | None, settings: PriorSettings, device: DeviceInfo | None) -> Review:
        review = self.reviewed(report, settings.held_out, _contradictions(settings))
        try:
            encoders = _encoders(settings)
        except InputError as error:
            review.errors += error.problems
            return review
        for key, signs in (
            ("text_encoder", {"text_config", "vocab_size"}),
            ("image_encoder", {"vision_config", "patch_size", "num_channels"}),
        ):
            if (config := encoders[key].config) and not signs & config.keys():
                review.errors.append(
                    f"The setting '{key}' is {encoders[key].name}, which is no {key.replace('_', ' ')}."
                )
        for encoder in {encoder.name: encoder for encoder in encoders.values()}.values():
            note_download(review, encoder, 4 * _CLIP_PARAMETERS if encoder.name == CLIP else None)
        if report and 0 < len(report.held_out) < 20:
            review.warnings.append(f"With only {len(report.held_out)} held out, chance alone gives a high recall.")
        review.trainable_parameters = _parameters(report, settings, encoders)
        if device:
            memory.note_memory(review, self.memory(report, settings, device), settings, device, "batch_size or width")
        return review

    def loads_in(self, settings: PriorSettings) -> str:
        return "PyTorch"

    def formats(self, settings: PriorSettings) -> list[ExportFormat]:
        about = "The averaged weights, and a configuration that names both encoders. The model's code comes with it."
        return [ExportFormat("safetensors", "Prior folder", about, automatic=True)]

    def build(self, context: Context[PriorSettings]) -> Task:
        from studio.recipes.prior.task import PriorTask

        return PriorTask(context)
