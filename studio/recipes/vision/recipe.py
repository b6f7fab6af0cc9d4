"""The torch-free half of the vision recipe."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from studio.data.chat.picture_sample import write_sample
from studio.data.source import Source
from studio.data.survey import Fit, Survey
from studio.engine.contract import Context, Review, Score, Task, Welcome
from studio.errors import InputError
from studio.models.language import facts
from studio.models.language.template import shared_template
from studio.models.pretrained import GLANCING, look_up
from studio.progress import Progress
from studio.recipes.chat.estimate import peak_memory
from studio.recipes.chat.recipe import Chat
from studio.recipes.chat.report import ChatReport
from studio.recipes.vision.report import VisionReport, inspect_vision, pictures_of
from studio.recipes.vision.settings import VisionOptions, VisionSettings
from studio.runs.choice import Criterion

if TYPE_CHECKING:
    from studio.engine.devices import DeviceInfo


def _check_sees(settings: VisionSettings) -> None:
    model = look_up(settings.base)
    if model.config and not facts.sees(model.config):
        raise InputError(f"{model.name} reads only text. Choose a vision-language model, such as chat-vision's.")
    if model.folder and not GLANCING.get():
        from studio.models.language.sight import Sight

        template = shared_template(model.folder, settings.trust_remote_code, settings.add_tools)
        Sight(model.name, model.folder, template, settings.picture_size)


class Vision(Chat):
    name = "vision"
    title = "Questions about pictures"
    settings = VisionSettings
    apply_options = VisionOptions
    inspected_settings = (*Chat.inspected_settings, "picture_size")
    reads_one_file = False
    trial = replace(Chat.trial, hint="Add a picture and ask about it. Then turn the adapter off and ask again.")
    criterion = Criterion(
        twin_advice="It answers as well with another row's picture. Check on the Data tab that the answers depend on "
        "their pictures. If they do, train for longer, or raise 'picture_size'."
    )
    welcome = Welcome(
        "Teach a chat model to answer about your pictures",
        "Drop pictures with a table of questions and answers",
        "Each row names its picture, or holds it, as in LLaVA's, OpenAI's and Hugging Face's datasets.",
        "My picture questions",
    )
    scores: ClassVar[Mapping[str, Score]] = {
        **Chat.scores,
        "val_loss": Score("Held-out loss", twin="val_loss_wrong_input", higher=False),
    }

    def suits(self, survey: Survey) -> Fit:
        if not survey.has_questions_about_pictures:
            return Fit.NOT
        return Fit.SURELY if survey.has_pictures_anywhere else Fit.POSSIBLY

    def write_sample(self, folder: Path, progress: Progress) -> None:
        write_sample(folder, progress)

    def inspect(self, source: Source, settings: Any, progress: Progress) -> VisionReport:
        return inspect_vision(source, settings, progress)

    def fastest(self, report: ChatReport | None, settings: Any, device: DeviceInfo) -> Any:
        """Rows with pictures go through the model one by one, so more at once would only take memory."""
        return settings

    def memory(self, report: ChatReport | None, settings: Any, device: DeviceInfo) -> int | None:
        return peak_memory(report, settings, device, settings.picture_size)

    def review(self, report: ChatReport | None, settings: Any, device: DeviceInfo | None) -> Review:
        review = super().review(report, settings, device)
        if report and report.count and not any(map(pictures_of, report.usable)):
            review.errors.append(
                "No row has a picture. Name each row's file in a column 'image', or use a chat preset."
            )
        try:
            _check_sees(settings)
        except InputError as error:
            review.errors += [problem for problem in error.problems if problem not in review.errors]
        return review

    def build(self, context: Context[Any]) -> Task:
        from studio.recipes.vision.task import VisionTask

        return VisionTask(context)
