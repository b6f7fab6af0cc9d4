"""The torch-free half of the detect recipe."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Any, ClassVar

from studio.data.objects.inspect import ObjectReport, inspect_objects
from studio.data.objects.sample import write_sample
from studio.data.report import some
from studio.data.snapshot import write_examples
from studio.data.source import Source
from studio.data.survey import Fit, Survey
from studio.engine import memory
from studio.engine.contract import Context, ExportFormat, Recommendation, Review, Score, Task, Welcome
from studio.engine.trial import Trial
from studio.errors import InputError
from studio.home import Workspace
from studio.models.adapter_spec import AdapterSpec
from studio.models.pretrained import ModelInfo, look_up
from studio.progress import Progress
from studio.recipes.common import ListingRecipe, epoch_plot, epochs_of, note_download
from studio.recipes.detect.regions import is_narrow, merged, reach_of
from studio.recipes.detect.settings import CUSTOM, CUSTOM_DETECTORS, DENSE, DetectOptions, DetectSettings
from studio.runs.choice import Criterion
from studio.runs.curves import Plot, series
from studio.runs.folder import Run
from studio.runs.verdict import Verdict
from studio.text import plural

if TYPE_CHECKING:
    from studio.engine.devices import DeviceInfo

FEW_PRESET, _FEW_PHOTOS = "detect-few", 15
_OBJECT_PIXELS = 22  # nearly three of the head's cells
_RUNTIME_BYTES = int(0.55e9)
_USUAL_SIDE = 800  # of a pretrained layer, for a rough count of an adapter
_BYTES_A_COORDINATE = 250  # outlines are held as Python lists, in several copies
# For each pixel of a batch in fp32, as measured on a CPU.
_BYTES_A_PIXEL = {"cached": 250, "frozen": 700, "trained": 2300}


def _labelled(report: ObjectReport) -> int:
    return len(report.training) + len(report.held_out)


def _smallest(report: ObjectReport, settings: DetectSettings) -> float:
    """The report passes over the rare classes, which pasting lets the model learn too."""
    if not settings.pastes:
        return report.smallest
    sizes = defaultdict(list)
    for photo in report.training:
        for instance in photo.finished_objects:
            sizes[instance.label].append(math.sqrt(instance.area) / max(photo.picture.size))
    return min((median(each) for each in sizes.values() if len(each) > 1), default=report.smallest)


def resolution_for(report: ObjectReport | None, settings: DetectSettings) -> int:
    if settings.resolution or not (report and report.training):
        return settings.resolution or settings.tile
    native = max(max(photo.picture.size) for photo in report.training)
    return math.ceil(min(max(_OBJECT_PIXELS / _smallest(report, settings), 320), native, 2048) / 32) * 32


def _shape(report: ObjectReport | None) -> float:
    """The squarest photo's shorter side over its longer."""
    return max((min(p.picture.size) / max(p.picture.size) for p in report.training), default=1) if report else 1


def _cached_bytes(report: ObjectReport, settings: DetectSettings) -> int:
    side, tile = resolution_for(report, settings), settings.tile
    sides = side, side * _shape(report)
    counts = [math.ceil((s / tile - 0.25) / 0.75) if s > tile else 1 for s in sides]  # tiles overlap by a quarter
    photo = math.prod(count * min(s, tile) for count, s in zip(counts, sides, strict=True))
    photos = len(report.training)
    views = max(photos, settings.total_views) if settings.total_views else settings.views * photos * math.prod(counts)
    view = math.prod(min(s, settings.training_tile) for s in sides)
    # Every photo is also seen plainly: to be scored, or to have its labels checked.
    return int(12 * (views * view + (_labelled(report) + len(report.test)) * photo))


def _narrow_regions(report: ObjectReport) -> list[str]:
    """The photos with a region that shows the model little but its labelled objects."""
    if not (partly := [photo for photo in report.training if not photo.finished]):
        return []
    reach = reach_of((photo.finished_instances, photo.picture.size) for photo in report.training)
    return [
        photo.key
        for photo in partly
        if any(is_narrow(region, photo.picture.size, reach) for region in merged(photo.regions))
    ]


def _pretrained(settings: DetectSettings) -> ModelInfo:
    return look_up(settings.backbone, "backbone") if settings.model == DENSE else look_up(settings.model, "model")


def _trainable(model: ModelInfo, settings: DetectSettings, classes: int, outlines: bool) -> int | None:
    """Exact for a dense head on a frozen backbone; a pretrained part is counted roughly."""
    total = model.parameters or 0
    spec = AdapterSpec(settings.rank, settings.rank, 0.0, settings.adapter, settings.lokr_factor)
    adapter = spec.parameters({(_USUAL_SIDE, _USUAL_SIDE, 1): total}) // _USUAL_SIDE**2
    adapted = {"frozen": 0, "lora": adapter, "full": total}[settings.adapt]
    if settings.model != DENSE:
        return adapted or None
    width, channels = settings.width, sum(model.config.get("hidden_sizes", (256, 512, 1024))[1:3])
    head = (channels + 6) * width + 4 * (9 * width + 2) * width + (width + 1) * (classes + 4)
    if outlines:
        head += (16 * width + 1 + 257) * 256
    return head + int(adapted * 0.34)


class Detect(ListingRecipe[DetectSettings, ObjectReport]):
    name = "detect"
    title = "Objects to count"
    settings = DetectSettings
    apply_options = DetectOptions
    criterion = Criterion("map", lower_is_better=False, label="The held-out mAP", margin=0)
    inspected_settings = frozen_settings = ("held_out", "hold_out_from")
    trial = Trial(
        "picture", ("picture", "table"), label="Photo", button="Count", hint="Drop photos here, or a folder or a ZIP."
    )
    welcome = Welcome(
        "Teach a model to find and count things",
        "Drop photos, as a folder or a ZIP",
        "Label them here, or bring their labels: COCO, YOLO, Pascal VOC, LabelMe, CVAT or Label Studio.",
        "My photos",
    )
    scores: ClassVar[Mapping[str, Score]] = {
        "map50": Score("mAP50"),
        "map": Score("mAP"),
        "mask_map50": Score("Mask mAP50"),
        "count_error": Score("Count error", "per object", higher=False),
    }
    baselines: ClassVar[Mapping[str, str]] = {"test_{}": "on the test set"}

    def suits(self, survey: Survey) -> Fit:
        if survey.has_boxes and survey.pictures:
            return Fit.SURELY
        # Bare photos can be labelled here. Those with a text each are captioned, and meant for another recipe.
        return Fit.POSSIBLY if len(survey.pictures) > 2 * len(survey.texts) else Fit.NOT

    def pretrained(self, settings: DetectSettings, training: bool = True) -> dict[str, str]:
        if settings.model.startswith(CUSTOM):
            return {}
        return {"backbone": settings.backbone} if settings.model == DENSE else {"model": settings.model}

    def write_sample(self, folder: Path, progress: Progress) -> None:
        write_sample(folder, progress)

    def inspect(self, source: Source, settings: DetectSettings, progress: Progress) -> ObjectReport:
        report = inspect_objects(source, settings.held_out, progress)
        if settings.held_out is None and report.held_out and _labelled(report) < settings.hold_out_from:
            return inspect_objects(source, 0, progress)
        return report

    def split_sizes(self, report: ObjectReport, settings: DetectSettings) -> tuple[int, int]:
        photos = len(report.training)
        return photos and max(photos, settings.total_views or 0), len(report.held_out)

    def recommend(self, report: ObjectReport | None, fitting: Collection[str]) -> Recommendation | None:
        if report and 0 < _labelled(report) <= _FEW_PHOTOS and FEW_PRESET in fitting:
            return Recommendation(FEW_PRESET, "Only a few photos are labelled, and this preset makes the most of them.")
        return None

    def verdict(self, run: Run) -> Verdict:
        verdict, scores = super().verdict(run), self.evaluations(run)
        if verdict.kind != "unproven" or scores.get(0):
            return verdict
        if tested := [row["test_map50"] for row in scores.values() if "test_map50" in row]:
            said = f"Its mAP50 there is {tested[-1]:.2f}. No other photo was held out to compare before and after."
            return replace(verdict, title="Scored only on the test set", message=said)
        return replace(verdict, message="Check its counts on photos that it has not seen.")

    def savings(self, settings: DetectSettings) -> list[dict[str, Any]]:
        return memory.smaller_batches(settings) if settings.caches else super().savings(settings)

    def memory(self, report: ObjectReport | None, settings: DetectSettings, device: DeviceInfo) -> int | None:
        try:
            model = None if settings.model.startswith(CUSTOM) else _pretrained(settings)
        except InputError:
            return None
        if not (model and model.parameters):
            return None
        side, shape = resolution_for(report, settings), _shape(report)
        view, tile = (min(side, most) * min(side * shape, most) for most in (settings.training_tile, settings.tile))
        through_backbone = settings.adapt == "full" or (settings.adapt, settings.model) == ("lora", DENSE)
        each = _BYTES_A_PIXEL["cached" if settings.caches else "trained" if through_backbone else "frozen"]
        points = sum(len(ring) for p in report.entries for t in p.instances for ring in t.outline) if report else 0
        passing = max(settings.at_once * view * each, tile * _BYTES_A_PIXEL["frozen"])  # a step, or a tile being scored
        activations = passing * memory.bytes_a_value(settings, device) / 4 * (1 - 0.6 * settings.checkpointed)
        trained = memory.trainable_bytes(settings, _trainable(model, settings, 1, False) or 0)
        return int(_RUNTIME_BYTES + 4 * model.parameters + trained + activations + _BYTES_A_COORDINATE * points)

    def _review_model(self, review: Review, report: ObjectReport | None, settings: DetectSettings) -> None:
        if settings.model.startswith(CUSTOM):
            if settings.model not in CUSTOM_DETECTORS or settings.processes > 1:
                raise InputError(
                    f"The model {settings.model} trains only in the process that called register_detector."
                )
            return
        note_download(review, model := _pretrained(settings))
        config, photos = model.config, report.training if report else []
        if config and settings.model == DENSE and config.get("model_type") != "resnet":
            raise InputError(f"The setting 'backbone' is {model.name}, which is not a ResNet.")
        if config and settings.model != DENSE and "ObjectDetection" not in str(config.get("architectures")):
            raise InputError(f"The setting 'model' is {model.name}, which is not an object detector.")
        outlines = settings.masks and any(instance.outline for photo in photos for instance in photo.objects)
        review.trainable_parameters = _trainable(model, settings, len(report.classes) if report else 1, outlines)
        cap, most = (
            config.get("num_queries") or config.get("num_detection_tokens"),
            max((len(p.objects) for p in photos), default=0),
        )
        if cap and most > cap:
            review.warnings.append(
                f"{model.name} finds at most {cap} objects, and a photo has {most}. Use detect-quick."
            )

    def review(self, report: ObjectReport | None, settings: DetectSettings, device: DeviceInfo | None) -> Review:
        review = self.reviewed(report, settings.held_out)
        if settings.adapter != "lora" and settings.adapt != "lora":
            review.warnings.append(f"The setting 'adapter' has no effect while 'adapt' is {settings.adapt}, not lora.")
        if report and report.training:
            for part, photos in (("training", report.training), ("held-out", report.held_out)):
                if photos and not any(photo.finished_objects for photo in photos):
                    review.errors.append(f"No {part} photo has a labelled object. Add photos, or hold out others.")
            if narrow := _narrow_regions(report):
                review.warnings.append(
                    f"A finished region is only a few objects wide in {some(narrow)}. The strip along its edge is not "
                    "learnt as background, so finish a larger one."
                )
            if settings.total_views:
                review.facts["Examples"] = f"varied views of {plural(len(report.training), 'photo')}"
        try:
            self._review_model(review, report, settings)
        except InputError as error:
            review.errors += error.problems
        if report and settings.caches:
            review.disk_bytes = _cached_bytes(report, settings)
        if device:
            memory.note_memory(review, self.memory(report, settings, device), settings, device, "tile")
        return review

    def freeze(
        self, report: ObjectReport, settings: DetectSettings, run: Run, workspace: Workspace, progress: Progress
    ) -> DetectSettings:
        write_examples(report.parts(), run.data, workspace.originals, progress, classes=report.classes)
        return self.anchored(settings).model_copy(update={"resolution": resolution_for(report, settings)})

    def loads_in(self, settings: DetectSettings) -> str:
        if settings.model.startswith(CUSTOM):
            return "your own module"
        return f"{'PyTorch' if settings.model == DENSE else 'transformers'} and onnxruntime"

    def formats(self, settings: DetectSettings) -> list[ExportFormat]:
        loader = "the PyTorch code that comes with it" if settings.model == DENSE else "AutoModelForObjectDetection"
        custom = settings.model.startswith(CUSTOM)
        about = f"With its configuration and class names, for {'your own module' if custom else loader}."
        how = "For onnxruntime, without PyTorch. Pixels go in, and boxes come out."
        onnx = ExportFormat("onnx", "ONNX file", how, precisions=("fp32",))
        weights = ExportFormat("safetensors", "Weights folder", about, automatic=True)
        return [weights] if custom else [weights, onnx]

    def plots(self, run: Run) -> list[Plot]:
        epoch, scores = epochs_of(self, run), run.metrics.evaluations()
        parts = [key.removeprefix("val_") for key in scores.get(0, {}) if key.startswith("val_")]
        plots = [epoch_plot(self, run, part, f"Loss: {part.replace('loss', 'total')}") for part in parts]
        times = [row for row in run.metrics.rows("time") if row["step"]]
        spent = [series(k.capitalize(), {epoch(r["step"]): r[k] for r in times}) for k in ("training", "validation")]
        shown = [name for name in ("map50", "map", "mask_map50", "mask_map") if name in scores.get(0, {})]
        precision = [series(name, {epoch(step): row.get(name) for step, row in scores.items()}) for name in shown]
        others = [("Held-out mAP", "", precision), ("Time", "Seconds", spent)] if shown else []
        if plots and run.record().in_force.get("model", DENSE) == DENSE:
            plots[0]["about"] = (
                "The better a box fits, the more this loss asks of it, so it may not fall. Go by the mAP."
            )
        return plots + [Plot(title=title, axes=["Epoch", unit], series=lines) for title, unit, lines in others]

    def build(self, context: Context[DetectSettings]) -> Task:
        from studio.recipes.detect.task import DetectTask

        return DetectTask(context)
