"""What `images` adds: previews and tries from a prompt alone."""

from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from studio.data.pictures.buckets import bucket_for
from studio.data.pictures.finishing import letterboxed
from studio.data.pictures.model import Item
from studio.engine.contract import Context, ExportFormat
from studio.files import safe_name
from studio.models.diffusion.family import InputMethod, Request, Sampling
from studio.models.diffusion.steering import Steering
from studio.recipes.diffusion import scores
from studio.recipes.diffusion.redraw import Redraw
from studio.recipes.diffusion.settings import TryOptions
from studio.recipes.diffusion.task import DiffusionTask
from studio.recipes.images.settings import ImagesSettings
from studio.runs.previews import Shown


class ImagesTask(DiffusionTask[ImagesSettings]):
    def __init__(self, context: Context[ImagesSettings], formats: list[ExportFormat]) -> None:
        super().__init__(
            context, formats, InputMethod(), Sampling(context.settings.preview_steps, context.settings.guidance)
        )
        self.square = (self.settings.resolution, self.settings.resolution)

    def dropped(self, chance: float) -> tuple[bool, bool]:
        return chance < self.settings.caption_dropout, False

    def requests(self) -> list[Request]:
        wanted = [(self.prompt_for(text), self.square) for text in self.settings.preview_prompts]
        wanted = wanted or [(item.caption, self.example(item).size) for item in self.shown]
        # A seed each, or pictures that share a caption would get the same preview.
        return [Request(prompt, size, self.settings.seed + index) for index, (prompt, size) in enumerate(wanted)]

    def preview_count(self) -> int:
        return len(self.requests())

    def preview(self, folder: Path) -> dict[str, float]:
        return self.preview_first(self.preview_count(), folder)

    def preview_first(self, count: int, folder: Path) -> dict[str, float]:
        requests = self.requests()[:count]
        outputs = self.generate(requests)
        items: Sequence[Item | None] = [None] * len(requests) if self.settings.preview_prompts else self.shown[:count]
        shown = [
            Shown(
                item.id if item else str(index + 1),
                request.prompt,
                output,
                None,
                item.target.fitted(request.size) if item else None,
            )
            for index, (item, request, output) in enumerate(zip(items, requests, outputs, strict=True))
        ]
        self.save_previews(folder, shown)
        if not self.held_out or not outputs:
            return {}
        return {"palette_match": scores.palette_match(outputs, [item.target.load(64) for item in self.held_out])}

    def _draw(self, options: TryOptions, redraw: Redraw | None) -> Image.Image:
        size = bucket_for(redraw.original.size, self.settings.resolution) if redraw else self.square
        request = Request(options.prompt, size, options.seed or 0)
        if not redraw:
            return self.try_request(request, options)
        drawn = self.try_request(request, options, Steering(kept=redraw.kept(size)))
        drawn = drawn.crop(letterboxed(redraw.original, size)[1])
        return redraw.blended(drawn.resize(redraw.original.size, Image.Resampling.LANCZOS))

    def apply(self, inputs: Sequence[str], options: TryOptions, folder: Path) -> list[Path]:
        redraw = Redraw.of(options, self.sampling_for(options).steps)
        wanted = [
            (safe_name(text, "output") + ending, one)
            for text in inputs
            for ending, one in self.variations(options, text.strip()).items()
        ]
        return [
            self.save_result(self._draw(one, redraw), None, one, folder, stem)
            for stem, one in self.progress.each("Drawing", wanted)
        ]
