"""The torch-free half of both picture recipes: data, the plan's checks and the list of formats."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from studio import card
from studio.data.drawing.sample import write_sample
from studio.data.pictures.inspect import inspect_pictures
from studio.data.pictures.model import Item, PictureReport
from studio.data.pictures.split import split
from studio.data.snapshot import Snapshot, write_snapshot
from studio.data.source import Source
from studio.engine import memory
from studio.engine.contract import ExportFormat, Review, Score
from studio.errors import InputError
from studio.home import Workspace
from studio.models.adapter_spec import TITLES
from studio.models.diffusion import bases
from studio.models.diffusion.catalog import Traits
from studio.models.diffusion.sources import sources
from studio.progress import Progress
from studio.recipes.common import ListingRecipe
from studio.recipes.diffusion.epoch import turns
from studio.recipes.diffusion.estimate import memory_needed, merging_ram_needed, ram_needed
from studio.recipes.diffusion.review import review_data, review_input_sizes, review_models
from studio.recipes.diffusion.settings import DiffusionSettings
from studio.recipes.diffusion.uncaptioned import review_captions
from studio.recipes.diffusion.variety import review_variants, review_variety
from studio.runs.folder import Run

if TYPE_CHECKING:
    from studio.engine.devices import DeviceInfo

S = TypeVar("S", bound=DiffusionSettings)


def _widening(inputs: int) -> str:
    command = f"diptych widen --inputs {inputs}" if inputs > 1 else "diptych widen"
    how = f"make one, once, with Widen base on the Use tab or '{command}'"
    return f" It needs a base with {4 + 4 * inputs} input channels: {how}."


def _traits(settings: DiffusionSettings) -> Traits | None:
    with suppress(InputError):
        return bases.identify(settings.base).traits
    return None


def _lender(settings: DiffusionSettings) -> str:
    """The published model, if it supplies weights that a single file lacks, such as klein's text encoder."""
    with suppress(InputError, OSError):  # a file that is lost is reported by itself
        found = sources(base := bases.identify(settings.base), "", settings.part_files)
        if base.traits and any(map(found.wants, base.traits.other_parts)):
            return found.rest
    return ""


def _as_trained(item: Item, trigger: str, settings: DiffusionSettings) -> Item:
    default = (item.regularisation and settings.regularisation_prompt) or settings.prompt
    caption, *alternatives = item.trained_captions(trigger, default)
    return replace(item, caption=caption, alternatives=tuple(alternatives))


class DiffusionRecipe(ListingRecipe[S, PictureReport]):
    paired: ClassVar[bool]
    inspected_settings = ("resolution", "resolutions", "held_out")
    frozen_settings: ClassVar[tuple[str, ...]] = (
        "held_out",
        "prompt",
        "regularisation_prompt",
        "trigger",
        "repeats",
        "init_lora",
    )
    scores: ClassVar[Mapping[str, Score]] = {
        "psnr": Score("Likeness to target", "dB PSNR", "psnr_wrong_input"),
        "ssim": Score("Structure", "SSIM"),
        "palette_match": Score("Colours match", "of 1"),
        "val_loss": Score("Held-out loss", "", "val_loss_wrong_input", higher=False),
    }

    def anchored(self, settings: S) -> S:
        return settings.with_absolute_paths(but=bases.STARTER)

    def pretrained(self, settings: S, training: bool = True) -> dict[str, str]:
        models = {"base": str(bases.STARTER_FOLDER) if settings.base == bases.STARTER else settings.base}
        if settings.base.lower().endswith(".safetensors") and (rest := settings.base_config or _lender(settings)):
            models["base_config"] = rest
        return models | {f"{part}_file": name for part, name in settings.part_files.items()}

    def controlnet(self, settings: S) -> str:
        return ""

    def inputs(self, report: PictureReport | None, settings: S) -> int:
        """How many inputs of each example the model reads."""
        return 0

    def write_sample(self, folder: Path, progress: Progress) -> None:
        write_sample(folder, progress, sketches=self.paired)

    def inspect(self, source: Source, settings: S, progress: Progress) -> PictureReport:
        largest = settings.all_resolutions[-1]
        return inspect_pictures(
            source, paired=self.paired, resolution=largest, progress=progress, held_out=settings.held_out
        )

    def split_sizes(self, report: PictureReport, settings: S) -> tuple[int, int]:
        training, held_out = split(report.usable, settings.held_out)
        return sum(turn.times for turn in turns(training, settings)), len(held_out)

    def review(self, report: PictureReport | None, settings: S, device: DeviceInfo | None) -> Review:
        review = Review()
        review_models(review, settings, self.paired, self.controlnet(settings), device, self.inputs(report, settings))
        if not report:
            return review
        review_data(review, report, settings)
        review_captions(review, report, settings)
        review_variety(review, report, settings)
        traits = _traits(settings)
        if traits and settings.base != bases.STARTER:
            caption_bytes = traits.caption_values * (memory.bytes_a_value(settings, device) if device else 2)
            review_variants(review, report, settings, caption_bytes)
        if traits and traits.least_input_side:
            review_input_sizes(review, report, traits, settings.all_resolutions[0], self.inputs(report, settings))
        return review

    def memory(self, report: PictureReport | None, settings: S, device: DeviceInfo) -> int | None:
        try:
            base, inputs = bases.identify(settings.base), self.inputs(report, settings)
            return memory_needed(base, settings, device, self.paired, self.controlnet(settings), inputs)
        except InputError:
            return None

    def savings(self, settings: S) -> list[dict[str, Any]]:
        if settings.tiled_vae or settings.all_resolutions[-1] <= 512:
            return memory.usual_savings(settings)
        return [{"tiled_vae": True}, *memory.usual_savings(settings)]

    def savings_on(self, device: str, settings: S) -> list[dict[str, Any]]:
        """Offloading is slow but exact, so it comes before 4 bits, which cost the most quality."""
        ladder = self.savings(settings)
        if not card.is_card(device):
            return ladder
        offloads = [{"offload_share": share} for share in (0.25, 0.5, 0.75, 1.0) if share > settings.offload_share]
        last = [change for change in ladder if change.get("frozen_weights") == "4bit"]
        return [*(change for change in ladder if change not in last), *offloads, *last]

    def reductions(self, settings: S) -> list[dict[str, Any]]:
        def at_most(side: int) -> dict[str, Any]:
            change: dict[str, Any] = {"resolution": side} if side < settings.resolution else {}
            if any(other > side for other in settings.resolutions):
                change["resolutions"] = sorted({min(other, side) for other in settings.resolutions})
            return change

        return [at_most(side) for side in (1024, 896, 768, 640, 512, 384) if side < settings.all_resolutions[-1]]

    def ram(self, report: PictureReport | None, settings: S, device: DeviceInfo) -> int | None:
        try:
            return ram_needed(bases.identify(settings.base), settings, device, self.paired, self.controlnet(settings))
        except InputError:
            return None

    def misfit(self, report: PictureReport | None, settings: S) -> str:
        most = 1 if self.controlnet(settings) else traits.most_inputs if (traits := _traits(settings)) else None
        return "Reads too few inputs" if most and self.inputs(report, settings) > most else ""

    def merging_ram(self, settings: S, device: DeviceInfo) -> int:
        try:
            return merging_ram_needed(bases.identify(settings.base), settings, device, self.controlnet(settings))
        except InputError:
            return 0

    def freeze(self, report: PictureReport, settings: S, run: Run, workspace: Workspace, progress: Progress) -> S:
        trigger = settings.trigger or report.trigger
        items = [_as_trained(item, trigger, settings) for item in report.usable]
        snapshot, inputs = Snapshot(*split(items, settings.held_out)), self.inputs(report, settings)
        write_snapshot(snapshot, run.data, workspace.originals, progress, inputs if report.input_count > 1 else 0)
        return self.anchored(settings).model_copy(update={"trigger": trigger})

    def needs_widened_base(self, settings: S) -> bool:
        if not self.paired or self.controlnet(settings):
            return False
        traits = _traits(settings)
        return traits is None or traits.reads_input_by == "concat"

    def _tools(self, settings: S) -> str:
        if settings.base == bases.STARTER:
            return "diffusers, on the starter base only"
        traits, widened = _traits(settings), self.needs_widened_base(settings)
        if widened and self.inputs(None, settings) > 1:  # ComfyUI's node for extra channels takes one picture
            return "diffusers"
        *others, last = traits.tools if traits and not widened else ("ComfyUI", "diffusers")
        return f"{', '.join(others)} and {last}" if others else last

    def _readers(self, settings: S) -> str:
        """Of the `lora` format."""
        tools = self._tools(settings)
        if settings.adapter == "lora":
            return f"for {tools}"
        return f"{'for ComfyUI, ' if 'ComfyUI' in tools else ''}with a copy for peft beside it"

    def loads_in(self, settings: S) -> str:
        widened = self.needs_widened_base(settings) and settings.base != bases.STARTER
        return self._tools(settings) + (", on a widened base" if widened else "")

    def formats(self, settings: S) -> list[ExportFormat]:
        widened = _widening(self.inputs(None, settings)) if self.needs_widened_base(settings) else ""
        tools, kind = self._tools(settings), TITLES[settings.adapter]
        if widened and settings.base == bases.STARTER:
            widened = " The Python example widens the base for it."
        formats = [
            ExportFormat(
                "lora",
                f"{kind} file",
                f"One small file in the usual (kohya) format, {self._readers(settings)}.{widened}",
                automatic=True,
            ),
            ExportFormat(
                "peft", "PEFT folder", f"For Python programmers who use the peft library.{widened}", automatic=True
            ),
            ExportFormat(
                "diffusers", f"Diffusers {kind}", f"One file with diffusers' own names, for load_lora_weights.{widened}"
            ),
            ExportFormat(
                "merged",
                "Merged folder",
                f"The base with the {kind} built in, for diffusers' from_pretrained.",
                merges=True,
            ),
            ExportFormat(
                "checkpoint",
                "Merged checkpoint",
                f"The base with the {kind} built in, as one file for {tools}.",
                merges=True,
            ),
        ]
        traits = _traits(settings)
        offered = (format for format in formats if not self.why_not_as(format.name, settings))
        return [format for format in offered if not traits or format.name in traits.exports]

    def why_not_as(self, format: str, settings: S) -> str:
        if (format, settings.adapter) == ("diffusers", "lokr"):
            return "diffusers' load_lora_weights takes a LoKr for few families. The peft format serves all of them."
        return ""
