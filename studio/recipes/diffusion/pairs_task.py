"""What `pairs` adds: the input picture, and the proof that the model uses it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np
from PIL import Image

from studio.data.pictures.buckets import bucket_for
from studio.data.pictures.decode import decode
from studio.data.pictures.model import Item, Picture
from studio.engine.contract import Context, ExportFormat
from studio.files import safe_name, unused_path
from studio.models.family import Request, Route, Sampling
from studio.recipes.diffusion import scores
from studio.recipes.diffusion.batches import Example
from studio.recipes.diffusion.settings import TryOptions
from studio.recipes.diffusion.task import DiffusionTask
from studio.recipes.pairs import PairsSettings
from studio.runs.previews import Shown, write_previews


def _letterboxed(image: Image.Image, size: tuple[int, int]) -> tuple[Image.Image, tuple[int, int, int, int]]:
    """Padded rather than cropped, so that the result can be laid over the whole input."""
    scale = min(size[0] / image.width, size[1] / image.height)
    width, height = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    left, top = (size[0] - width) // 2, (size[1] - height) // 2
    margins = ((top, size[1] - height - top), (left, size[0] - width - left), (0, 0))
    resized = image.resize((width, height), Image.Resampling.LANCZOS, reducing_gap=4)
    return Image.fromarray(np.pad(np.asarray(resized), margins, mode="edge")), (left, top, left + width, top + height)


class PairsTask(DiffusionTask[PairsSettings]):
    def __init__(self, context: Context[PairsSettings], formats: list[ExportFormat]) -> None:
        s = context.settings
        route = Route(True, s.controlnet, s.control_preparation, s.control_strength) if s.controlnet else Route(True)
        super().__init__(context, formats, route, Sampling(s.preview_steps, s.guidance, s.image_guidance))
        self.input_lr_scale = s.input_lr_scale

    def dropped(self, chance: float) -> tuple[bool, bool]:
        share = self.settings.conditioning_dropout
        # Only concatenation is ever run without its input, for guidance.
        return chance < 2 * share, self.family.concatenates and share <= chance < 3 * share

    def _wrong_input(self, item: Item) -> Picture | None:
        """The input of the next pair that is no duplicate of this one."""
        ring = self.shown if item in self.shown else self.held_out
        at = ring.index(item)
        others = (*ring[at + 1 :], *ring[:at], *self.held_out, *self.training)
        return next((other.input for other in others if other.group != item.group), None)

    def validation_examples(self) -> dict[str, list[Example]]:
        sets = super().validation_examples()
        wrong = [replace(example, input=self._wrong_input(example.item)) for example in sets.get("val_loss", [])]
        return sets | ({"val_loss_wrong_input": wrong} if wrong and all(example.input for example in wrong) else {})

    def _request(self, item: Item, input: Picture | None) -> Request:
        size = self.example(item).size
        return Request(item.caption, size, self.settings.seed, input.fitted(size) if input else None)

    def requests(self) -> list[Request]:
        return [self._request(item, item.input) for item in self.shown]

    def preview(self, folder: Path) -> dict[str, float]:
        own = [(item, item.input) for item in self.shown]
        wrong = [(item, input) for item in self.shown if self.held_out and (input := self._wrong_input(item))]

        def key(item: Item, input: Picture | None) -> tuple[object, ...]:
            # With equal captions and sizes, the output for a wrong input is another pair's preview.
            return item.caption, self.example(item).size, input

        wanted = {key(*pair): self._request(*pair) for pair in own + wrong}
        made = dict(zip(wanted, self.generate(list(wanted.values())), strict=True))
        shown, targets = [], {item.key: item.target.fitted(self.example(item).size) for item in self.shown}
        for item, input in own:
            output, target = made[key(item, input)], targets[item.key]
            figures = {"psnr": scores.psnr(output, target), "ssim": scores.ssim(output, target)}
            shown.append(Shown(item.id, item.caption, output, wanted[key(item, input)].input, target, figures))
        write_previews(
            self.context.run, folder, shown, bool(self.held_out), {"seed": self.settings.seed, **vars(self.sampling)}
        )
        if not self.held_out or not shown:
            return {}
        means = {name: fmean(one.scores[name] for one in shown) for name in ("psnr", "ssim")}
        if wrong:
            means["psnr_wrong_input"] = fmean(scores.psnr(made[key(*pair)], targets[pair[0].key]) for pair in wrong)
        return means

    def apply(self, inputs: Sequence[str], options: TryOptions, folder: Path) -> list[Path]:
        seed, outputs = self.settings.seed if options.seed is None else options.seed, []
        folder.mkdir(parents=True, exist_ok=True)
        for path in map(Path, self.progress.each("Drawing", inputs)):
            image, _ = decode(path)
            padded, box = _letterboxed(image, bucket_for(image.size, self.settings.resolution))
            result = self.try_request(Request(self.prompt_for(options.prompt), padded.size, seed, padded), options)
            outputs.append(unused_path(folder, f"{safe_name(path.stem)}_output", ".png"))
            result.crop(box).resize(image.size, Image.Resampling.LANCZOS).save(outputs[-1])
        return outputs
