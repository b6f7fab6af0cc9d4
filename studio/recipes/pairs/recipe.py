"""The torch-free half of the pairs recipe."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, ClassVar

from studio.data.pictures.model import PictureReport
from studio.data.survey import Fit, Survey
from studio.engine.contract import Context, Recommendation, Review, Score, Task, Welcome
from studio.engine.trial import Trial
from studio.home import Workspace
from studio.models.diffusion.bases import STARTER
from studio.progress import Progress
from studio.recipes.diffusion.recipe import DiffusionRecipe
from studio.recipes.diffusion.review import review_perceptual
from studio.recipes.pairs import choosing
from studio.recipes.pairs.settings import PairsSettings, PairsTryOptions
from studio.runs.curves import Plot, loss_parts
from studio.runs.folder import Run
from studio.runs.shortfalls import shares_edges

if TYPE_CHECKING:
    from studio.engine.devices import DeviceInfo

_LOSS_PARTS = {
    "loss_latents": "Layout",
    "loss_pixels": "Pixels",
    "loss_edges": "Edges",
    "loss_contrast": "Contrast",
    "loss_features": "Shapes",
    "loss_texture": "Texture",
}


class Pairs(DiffusionRecipe[PairsSettings]):
    name = "pairs"
    title = "Input/target pairs"
    settings = PairsSettings
    apply_options = PairsTryOptions
    paired = True
    frozen_settings = (*DiffusionRecipe.frozen_settings, "inputs")
    trial = Trial("picture", ("drawing",), label="Input", hint="Draw on the pad, or drop a new input here.")
    cpu_preset = "pairs-quick"
    # A grid's cells are small, and what it compares is what the model draws.
    grid_options: ClassVar[Mapping[str, str]] = {"finish": "stretch"}
    scores: ClassVar[Mapping[str, Score]] = {
        "structure": Score("Lines in place", "of 1", "structure_wrong_input"),
        "psnr": DiffusionRecipe.scores["psnr"],
        "sharpness": Score("Crispness", "times the target's"),
        "ssim": Score("Fine detail", "SSIM"),
        "palette_match": DiffusionRecipe.scores["palette_match"],
        "shared_edges": Score("Lines that inputs share with their targets", "of 1"),
        "val_loss": DiffusionRecipe.scores["val_loss"],
    }
    baselines: ClassVar[Mapping[str, str]] = {
        "{}_input": "input as it is",
        "{}_mean": "average target",
        "{}_detail": "with input's detail",
    }
    welcome = Welcome(
        "Teach a model to turn this into that",
        "Drop pictures, a folder or a ZIP",
        "Name them alike, such as 12_input.png and 12_target.jpg, or keep them in two folders.",
        "My pictures",
    )
    input_methods = (
        (
            "Extra channels (SDXL, SD1.5)",
            "Any kind of input, followed closely",
            "About a thousand pairs or more",
            "ComfyUI and diffusers, on a widened base",
        ),
        (
            "ControlNet (SDXL)",
            "A look on top of lines or depth",
            "A ControlNet that suits the input",
            "ComfyUI, Forge and diffusers",
        ),
        (
            "Edit model (FLUX, Qwen)",
            "Edits that move or add things",
            "Tens of pairs, and the most memory",
            "ComfyUI and diffusers",
        ),
    )

    def suits(self, survey: Survey) -> Fit:
        if survey.has_boxes:
            return Fit.NOT
        if "input" in survey.sides:
            return Fit.SURELY
        return Fit.POSSIBLY if survey.sides or survey.has_pictures_in_tables else Fit.NOT

    def controlnet(self, settings: PairsSettings) -> str:
        return settings.controlnet

    def inputs(self, report: PictureReport | None, settings: PairsSettings) -> int:
        # Not `report.count`, which walks every pair: this is asked for each saving of each preset.
        if report and any(not item.excluded for item in report.items):
            return min(report.input_count, settings.inputs or report.input_count)
        return settings.inputs or 1

    def settled(self, report: PictureReport | None, settings: PairsSettings) -> PairsSettings:
        inputs = self.inputs(report, settings)
        return settings.model_copy(update={"inputs": inputs}) if inputs > 1 or settings.inputs else settings

    def pretrained(self, settings: PairsSettings, training: bool = True) -> dict[str, str]:
        models = super().pretrained(settings, training)
        if settings.controlnet:
            models["controlnet"] = settings.controlnet
        if settings.perceptual and training:
            models["perceptual_model"] = settings.perceptual_model
        return models

    def review(self, report: PictureReport | None, settings: PairsSettings, device: DeviceInfo | None) -> Review:
        review = super().review(report, settings, device)
        if settings.perceptual:
            review_perceptual(review, settings.perceptual_model)
        if report and report.count and settings.controlnet:
            choosing.review_preparation(review, report, settings)
        if report and report.count:
            choosing.review_inputs(review, report, self.inputs(report, settings), self.needs_widened_base(settings))
        is_full_size = settings.base != STARTER and review.memory_bytes
        if report and report.count and is_full_size and self.needs_widened_base(settings):
            choosing.review_extra_channels(review, report, settings)
        if settings.direct and report and report.count:
            steps = settings.total_steps(self.split_sizes(report, settings)[0])
            if steps <= settings.latent_steps:
                review.warnings.append(
                    f"All {steps:,} steps are layout steps, so the pictures will be blurry. "
                    f"Raise Steps above {settings.latent_steps:,}, or lower 'latent_steps' (Layout steps, among the "
                    "other settings)."
                )
        return review

    def recommend(self, report: PictureReport | None, fitting: Collection[str]) -> Recommendation:
        return choosing.recommend(report, fitting)

    def freeze(
        self, report: PictureReport, settings: PairsSettings, run: Run, workspace: Workspace, progress: Progress
    ) -> PairsSettings:
        settings = self.settled(report, settings)
        settled = {"control_preparation": choosing.preparation(settings, report.input_lines)}
        return super().freeze(report, settings, run, workspace, progress).model_copy(update=settled)

    def evaluations(self, run: Run) -> dict[int, dict[str, float]]:
        found = super().evaluations(run)
        if any("psnr" in row and "shared_edges" not in row for row in found.values()):
            from studio.recipes.pairs.rescoring import with_baselines  # slow to import

            return with_baselines(run, found)
        return found

    def telling_scores(self, figures: Mapping[str, float]) -> Mapping[str, Score]:
        first = ["structure"] if shares_edges(figures) else []
        return {name: self.scores[name] for name in (*first, "psnr", "sharpness", "val_loss")}

    def advice(self, settings: PairsSettings) -> str:
        if settings.base != STARTER:
            return "Train for longer or on more pairs, or try a preset that reads the input another way."
        if not settings.direct:
            return "The practice preset suits only simple drawings. Try pairs-quick or, with a GPU, a full-size model."
        return "Train for longer or on more pairs. If that does not help, it takes a full-size model and a GPU."

    def milestones(self, run: Run) -> dict[int, str]:
        settings = self.settings.parse_stored(run.record().settings)
        return {settings.latent_steps: "full loss"} if settings.direct and settings.latent_steps else {}

    def plots(self, run: Run) -> list[Plot]:
        if not (parts := loss_parts(run.metrics.rows("train"), _LOSS_PARTS)):
            return []
        about = "They add up to the loss. Any first steps learn the layout alone, which is quick."
        return [Plot(title="Parts of the loss", axes=["Step", ""], series=parts, about=about)]

    def build(self, context: Context[PairsSettings]) -> Task:
        from studio.recipes.pairs.task import PairsTask

        return PairsTask(context, self.formats(context.settings))
