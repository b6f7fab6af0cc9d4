"""Trains, scores, previews and exports a detector."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from studio.data.listing import read_parts
from studio.data.named import name_of
from studio.data.objects.draw import drawn
from studio.data.objects.model import Box, Instance
from studio.data.pictures.decode import decode
from studio.data.pictures.model import Picture
from studio.engine.contract import Context, Draw, Loss, ParameterGroup, Task
from studio.engine.devices import DTYPES
from studio.errors import StudioError
from studio.files import safe_name, staged, unused_path
from studio.models.blocks import checkpoint_blocks, repeated_blocks, to_device
from studio.models.detection import exports
from studio.models.detection.detector import Detector, Found, Target
from studio.models.detection.standalone.counting import Tile, joined, scaled_to
from studio.models.pretrained import weights_fingerprint, with_weights
from studio.recipes.common import adapter_groups
from studio.recipes.detect import counting, examples, showing
from studio.recipes.detect.augmenting import TrainingViews
from studio.recipes.detect.building import build_detector
from studio.recipes.detect.disputes import Compared, find_disputes
from studio.recipes.detect.features import Features, as_input
from studio.recipes.detect.photos import Photo, read_photos
from studio.recipes.detect.scoring import Confidence, Judged, Scored, by_class, instances_of, score
from studio.recipes.detect.settings import DENSE, USUAL_CONFIDENCE, DetectOptions, DetectSettings
from studio.recipes.detect.trained_on import write_trained_on
from studio.recipes.detect.views import View, tiles
from studio.runs.disputes import write_disputes

Batch = tuple[list[Tensor], list[Target]]


def _joined(pieces: Sequence[tuple[View, Box, Found]]) -> Found:
    """A photo's objects from those of its tiles."""
    seen = []
    for view, own, found in pieces:
        arrays = (part.numpy(force=True) for part in (found.boxes.float(), found.scores.float(), found.labels))
        seen.append(Tile((-view.corner[0], -view.corner[1]), own, *arrays))
    boxes, kept = map(torch.from_numpy, joined(seen, pieces[0][0].scaled))
    parts = zip(*(found for *_, found in pieces), strict=True)
    whole = Found(*(torch.cat(each).cpu() for each in parts if each[0] is not None)).only(kept)
    return whole._replace(boxes=boxes, scores=whole.scores.float())


class DetectTask(Task):
    prefetches = True

    def __init__(self, context: Context[DetectSettings]) -> None:
        self.context, self.settings, self.progress = context, context.settings, context.progress
        data, self.resolution = read_parts(context.run.data), self.settings.resolution or self.settings.tile
        self.classes: list[str] = data["classes"]
        self.training, self.held_out, self.test = read_photos(data, context.run.data, self.resolution)
        self.views = TrainingViews(self.training, self.settings)
        self.outlines = self.settings.masks and any(
            instance.outline and not instance.crowd for photo in self.training for instance in photo.instances
        )
        self._targets: dict[tuple[Photo, View], Target] = {}
        self._judged: tuple[list[Judged], Scored] | None = None
        self._unscored: dict[int | None, dict[str, float]] = {}
        """The confidences of checkpoints at which the run was not scored."""

    @cached_property
    def detector(self) -> Detector:
        counts = Counter(one.label for photo in self.training for one in photo.instances if not one.crowd)
        return build_detector(self.settings, self.classes, counts, self.outlines, self.progress).to(
            self.context.device.kind
        )

    @cached_property
    def features(self) -> Features:
        backbone = weights_fingerprint(with_weights(self.settings.backbone, self.progress))
        return Features(self.context.workspace.cache / "features" / backbone)

    @cached_property
    def _usual_scale(self) -> float:
        return self.resolution / median(max(photo.picture.size) for photo in self.training)

    def _tiles(self, photos: Sequence[Photo]) -> list[tuple[Photo, View]]:
        return [(photo, view) for photo in photos for view, _ in photo.tiles(self.settings.tile)]

    def _cache(self, views: Sequence[tuple[Photo, View]]) -> None:
        if not self.settings.caches:
            return
        # All at once: made one by one between large batches, these small tensors would pin gigabytes of freed memory.
        self._targets |= {pair: self._target(*pair) for pair in views}
        wanted = [(photo.picture, view) for photo, view in views]
        backbone: Any = self.detector.pretrained()
        with self.context.device.autocast():
            made = self.features.fill(wanted, lambda x: backbone(x.to(self.context.device.kind)), self.progress)
        self.context.run.write_log(f"Computed the features of {made:,} views; the rest were cached")

    def prepare(self) -> Sequence[Hashable]:
        examples = self.views.examples
        if self.settings.caches:
            views = [(photo, view) for index, photo in enumerate(examples) for view in self.views.cached(index)]
            self._cache(views + self._tiles(self.held_out))
        checkpoint_blocks(self.blocks(), self.settings.checkpointed)
        return [self.views.canvas(photo) for photo in examples]

    def cost(self, index: int) -> float:
        return math.prod((photo := self.views.examples[index]).scaled) + len(photo.instances)

    @cached_property
    def usual_count(self) -> float:
        return max(1, median(len(photo.instances) for photo in self.training)) if self.settings.model == DENSE else 1

    def model(self) -> torch.nn.Module:
        return self.detector

    def blocks(self) -> list[torch.nn.Module]:
        return [] if self.settings.caches else repeated_blocks(self.detector)

    def buffers(self) -> dict[str, Tensor]:
        norms = [(n, m) for n, m in self.detector.named_modules() if "Frozen" not in type(m).__name__]
        stored = self.detector.state_dict().keys()
        return {k: b for n, m in norms for own, b in m.named_buffers(recurse=False) if (k := f"{n}.{own}") in stored}

    def parameter_groups(self) -> list[ParameterGroup]:
        weights = {name: p for name, p in self.detector.named_parameters() if p.requires_grad}
        pretrained = self.detector.pretrained()
        old = {id(p) for p in pretrained.parameters()} if pretrained else set()
        gentle = {name: weights.pop(name) for name in list(weights) if id(weights[name]) in old}
        return [*adapter_groups(weights), *adapter_groups(gentle, self.settings.backbone_lr_scale)]

    def _target(self, photo: Photo, view: View) -> Target:
        return view.target(photo.instances, photo.picture.size, self.classes, self.outlines)

    def _batch(self, wanted: Sequence[tuple[Photo, View]]) -> Batch:
        if self.settings.caches:
            inputs = self.features.read([(photo.picture, view) for photo, view in wanted])
        else:
            inputs = [as_input([view.pixels(photo.picture.load(2 * max(view.scaled))) for photo, view in wanted])]
        targets, device = [], self.context.device.kind
        for photo, view in wanted:
            target = self._targets.get((photo, view)) or self._target(photo, view)
            targets.append(Target(*(to_device(part, device) for part in target._replace(masks=target.masks.float()))))
        return [to_device(tensor, device) for tensor in inputs], targets

    def batch(self, draws: Sequence[Draw]) -> Batch:
        return self._batch([self.views.drawn(draw) for draw in draws])

    def loss(self, batch: Batch) -> Loss:
        result = self.detector.run(*batch, find=False)
        return Loss(result.losses.pop("loss"), result.count, result.losses)

    def _judge(self, photos: Sequence[Photo]) -> tuple[list[Judged], dict[str, float]]:
        """A photo whose loss is not finite counts as one in which nothing was found."""
        sums: dict[str, float] = defaultdict(float)
        judged, count = [], 0.0
        for photo in self.progress.each("Scoring held-out photos" if self.held_out else "Counting", photos):
            pieces = []
            for view, own in photo.tiles(self.settings.tile):
                result = self.detector.run(*self._batch([(photo, view)]), find=True)
                if result.losses["loss"].isfinite():
                    pieces.append((view, own, result.found[0]))
                    count += result.count
                    for name, value in result.losses.items():
                        sums[name] += float(value)
            masks = torch.zeros(0, 1, 1) if self.detector.outlines else None
            nothing = Found(torch.zeros(0, 4), torch.zeros(0), torch.zeros(0, dtype=torch.long), masks)
            scales = (new / old for new, old in zip(photo.scaled, photo.picture.size, strict=True))
            across, down = scales
            truth = [instance.moved(across, down) for instance in photo.instances]
            judged.append(Judged(photo.scaled, truth, _joined(pieces) if pieces else nothing))
        if not count:
            raise StudioError("Validation gave a NaN for every held-out photo. Lower 'lr'.")
        return judged, {f"val_{name}": total / count for name, total in sums.items()}

    def evaluate(self) -> dict[str, float]:
        if not self.held_out:  # figures of the training photos would pass for proof
            return {}
        judged, losses = self._judge(self.held_out)
        chosen = {} if self.settings.confidence else counting.choose_confidences(judged, self.classes)
        self._judged = judged, score(judged, self.classes, self.settings.confidence or chosen)
        return self._judged[1].figures | counting.as_figures(chosen) | losses

    def confidences(self) -> dict[str, float]:
        """Those of the loaded checkpoint."""
        if self.settings.confidence:
            return by_class(self.settings.confidence, self.classes)
        step, scores = self.loaded_step, self.context.run.metrics.evaluations()
        if step is not None and (recorded := counting.from_figures(scores.get(step, {}), self.classes)):
            return recorded
        if step is None or step not in self._unscored:  # None stands for weights that are still training
            # Not on varied views of the training photos: those are harder, and the confidences would be far too low.
            self._cache(self._tiles(photos := self.held_out or self.training))
            self._unscored[step] = counting.choose_confidences(self._judge(photos)[0], self.classes)
        return self._unscored[step]

    def search(
        self, pictures: Sequence[Picture], least: Confidence, phase: str, outlines: bool = True
    ) -> Iterator[list[Instance]]:
        """What it finds in the whole of each, in the picture's own pixels. A second search reuses cached features."""
        photos = [Photo(picture, [], scaled_to(picture.size, self.resolution)) for picture in pictures]
        self._cache(self._tiles(photos))
        for photo in self.progress.each(phase, photos):
            pieces = [
                (view, own, found)
                for view, own in photo.tiles(self.settings.tile)
                for found in self.detector.run(self._batch([(photo, view)])[0], None, find=True).found
            ]
            across, down = (old / new for old, new in zip(photo.picture.size, photo.scaled, strict=True))
            instances = instances_of(_joined(pieces), self.classes, least, outlines) if pieces else []
            yield [instance.moved(across, down) for instance in instances]

    def _list_disputes(self) -> None:
        confidences, pictures = self.confidences(), [photo.picture for photo in self.training]
        least = {name: value / 4 for name, value in confidences.items()}  # below this it has all but seen nothing
        found = self.search(pictures, least, "Checking the labels", outlines=False)
        photos = [
            Compared(photo.picture.identity, photo.instances, each, max(photo.picture.size))
            for photo, each in zip(self.training, found, strict=True)
        ]
        write_disputes(self.context.run, find_disputes(photos, confidences))

    def conclude(self) -> dict[str, float]:
        self._judged = None
        self._list_disputes()
        if not any(not instance.crowd for photo in self.test for instance in photo.instances):
            return {}
        self._cache(self._tiles(self.test))
        figures = score(self._judge(self.test)[0], self.classes, self.confidences()).figures
        return {f"test_{name}": value for name, value in figures.items()}

    def preview(self, folder: Path) -> dict[str, float]:
        if not self.held_out:
            if photos_shown := self.training[: self.settings.preview_count]:
                found = self.search([photo.picture for photo in photos_shown], self.confidences(), "Drawing previews")
                write_trained_on(self.context.run, folder, self.classes, [*zip(photos_shown, found, strict=True)])
            return {}
        if not self._judged:
            self.evaluate()
        assert self._judged
        photos = [(photo.picture, one) for photo, one in zip(self.held_out, self._judged[0], strict=True)]
        showing.write_detections(self.context.run, folder, self.settings, self.classes, photos, self._judged[1])
        return {}

    def export(self, format: str, precision: str, step: int, folder: Path) -> tuple[str, list[str]]:
        photo, run = (self.held_out or self.training)[0], self.context.run
        probe = as_input([tiles(photo.scaled, self.settings.tile)[0][0].pixels(photo.picture.load())]).contiguous()
        facts: dict[str, Any] = {"classes": self.classes, "resolution": self.resolution}
        facts |= {"confidence": self.settings.confidence or USUAL_CONFIDENCE, "confidences": self.confidences()}
        facts["canvas"] = [probe.shape[3], probe.shape[2]]
        facts["scale"] = self._usual_scale
        if format == "onnx":
            checks = exports.write_onnx(self.detector, folder / (name := f"{run.name}.onnx"), facts, probe)
        else:
            name = f"{run.name}-detector"
            checks = exports.write_safetensors(self.detector, DTYPES[precision], folder / name, facts, probe)
        examples.write_example(self.context, step, folder, format, name, facts, checks)
        return name, checks

    def _found_in(self, image: Image.Image, name: str, options: DetectOptions) -> list[Instance]:
        scaled = scaled_to(
            image.size, max(self.resolution, self._usual_scale * max(image.size) if options.tiling else 0)
        )
        small, pieces = image.resize(scaled, reducing_gap=3, resample=2), []
        for view, own in self.progress.each(f"Looking at {name}", tiles(scaled, self.settings.tile)):
            pixels = as_input([view.pixels(small)]).to(self.context.device.kind)
            pieces.append((view, own, self.detector.run([pixels], None, find=True).found[0]))
        found = instances_of(_joined(pieces), self.classes, options.confidence or self.confidences())
        return [instance.moved(image.width / scaled[0], image.height / scaled[1]) for instance in found]

    def apply(self, inputs: Sequence[str], options: DetectOptions, folder: Path) -> list[Path]:
        results, pictures = [], []
        try:
            for given in inputs:
                image, _ = decode(path := Path(given), name := name_of(given))
                instances = self._found_in(image, name, options)
                outlined = drawn(image, instances, self.classes, min(max(*image.size, 1024), 4096))
                pictures.append(unused_path(folder, f"{safe_name(path.stem)}_output", ".jpg"))
                with staged(pictures[-1], durable=False) as stage:
                    outlined.save(stage, quality=92)
                results.append((name, image.size, instances))
        except BaseException:
            if results:  # a batch that ends early keeps its counts
                showing.write_results(folder, results, self.classes)
            raise
        return pictures + showing.write_results(folder, results, self.classes)
