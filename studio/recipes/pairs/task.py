"""What `pairs` adds: the input picture, and the proof that the model uses it."""

from collections.abc import Hashable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cache, cached_property, partial
from itertools import product
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from studio.data.memo import Memo
from studio.data.named import name_of
from studio.data.pictures.buckets import fit
from studio.data.pictures.decode import decode
from studio.data.pictures.finishing import Finisher
from studio.data.pictures.measure import Measurer
from studio.data.pictures.model import Item, Picture
from studio.data.snapshot import read_snapshot
from studio.engine.contract import Context, Draw, ExportFormat, Loss
from studio.engine.schedule import derive_seed
from studio.errors import InputError
from studio.files import digest_of, just_used, read_json, safe_name, write_json
from studio.models.diffusion.family import InputMethod, Request, Sampling
from studio.models.diffusion.steering import Steering
from studio.progress import Progress
from studio.recipes.diffusion import scores
from studio.recipes.diffusion.batches import Example
from studio.recipes.diffusion.redraw import Redraw
from studio.recipes.diffusion.settings import TryOptions
from studio.recipes.diffusion.task import DiffusionTask
from studio.recipes.pairs.choosing import preparation
from studio.recipes.pairs.direct import Direct, DirectBatch, colourings
from studio.recipes.pairs.full_size import Drawing, Painter, best_finish, score_finishes
from studio.recipes.pairs.settings import PairsSettings, PairsTryOptions
from studio.runs.outputs import Made
from studio.runs.previews import Shown

_VALIDATION_CROPS = 2
_LATENT_STEP_COST = 0.5  # as a share of a step that decodes


def _preparation(context: Context[PairsSettings]) -> str:
    """A new run has settled it already. A clone can be given auto, and has only its copy of the data to go by."""
    if context.settings.control_preparation != "auto":
        return context.settings.control_preparation
    snapshot = read_snapshot(context.run.data)
    with closing(Memo(None)) as memo:
        inputs = (item.input for item in (*snapshot.training, *snapshot.held_out) if item.input)
        return preparation(context.settings, Measurer(memo, context.progress).lines(inputs))


class PairsTask(DiffusionTask[PairsSettings]):
    def __init__(self, context: Context[PairsSettings], formats: list[ExportFormat]) -> None:
        s = context.settings
        input_method = (
            InputMethod(True, s.controlnet, _preparation(context), s.control_strength)
            if s.controlnet
            else InputMethod(True)
        )
        sampling = Sampling(1, 1.0) if s.direct else Sampling(s.preview_steps, s.guidance, s.image_guidance)
        super().__init__(context, formats, input_method, sampling)
        self.input_lr_scale = s.input_lr_scale
        self.direct: Direct | None = None
        self._round_trips: dict[str, Image.Image] = {}

    def prepare(self) -> Sequence[Hashable]:
        keys = super().prepare()
        if self.settings.direct:
            self.direct = Direct(self.context, self.family, self.encoded, [*map(self.example, self.training)])
        return keys

    def notes(self) -> list[str]:
        return self.direct.notes if self.direct else []

    def effort(self, steps: int) -> float:
        cheap = min(steps, self.settings.latent_steps) if self.direct else 0
        return steps - (1 - _LATENT_STEP_COST) * cheap

    def example(self, item: Item, level: float = 0.5, seed: int = 0) -> Example:
        return replace(super().example(item, level, seed), direct=self.settings.direct)

    def dropped(self, chance: float) -> tuple[bool, bool]:
        if self.settings.direct:  # it is never run with guidance, which is what dropout prepares for
            return False, False
        share = self.settings.conditioning_dropout
        # Only concatenation is ever run without its input, for guidance.
        return chance < 2 * share, self.family.concatenates and share <= chance < 3 * share

    def batch(self, draws: Sequence[Draw]) -> Any:
        if not self.direct:
            return super().batch(draws)
        step = draws[0].step
        return self.direct.batch(self.drawn_examples(draws), step is None or step >= self.settings.latent_steps)

    def loss(self, batch: Any) -> Loss:
        if not (self.direct and isinstance(batch, DirectBatch)):
            return super().loss(batch)
        parts = {name: each.sum() for name, each in self.direct.losses(batch).items()}
        return Loss(torch.stack([*parts.values()]).sum(), len(batch.noise), parts)

    def held_out_losses(self, examples: Sequence[Example]) -> torch.Tensor:
        if not self.direct:
            return super().held_out_losses(examples)
        return torch.stack([*self.direct.losses(self.direct.batch(examples)).values()]).sum(0)

    def _wrong_pair(self, item: Item, shown: Sequence[Item]) -> Item | None:
        """The next pair that is no duplicate of this one."""
        ring = shown if item in shown else self.held_out
        at = ring.index(item)
        others = (*ring[at + 1 :], *ring[:at], *self.held_out, *self.training)
        return next((other for other in others if other.group != item.group), None)

    def _wrong_input(self, item: Item) -> Picture | None:
        return other.input if (other := self._wrong_pair(item, self.shown)) else None

    def validation_examples(self) -> dict[str, list[Example]]:
        sets = super().validation_examples()
        if self.settings.direct and sets:  # it has no noise levels to go through, and whole pictures would be slow
            sets["val_loss"] = [
                self.cropped_example(item, seed=derive_seed("validation", item.target.identity, index))
                for item in self.held_out
                for index in range(_VALIDATION_CROPS if self.settings.crop else 1)
            ]
        wrong = [replace(example, input=self._wrong_input(example.item)) for example in sets.get("val_loss", [])]
        return sets | ({"val_loss_wrong_input": wrong} if wrong and all(example.input for example in wrong) else {})

    def _request(self, item: Item, input: Picture | None) -> Request:
        size = self.example(item).size
        return Request(item.caption, size, self.settings.seed, input.fitted(size) if input else None)

    def requests(self) -> list[Request]:
        return [self._request(item, item.input) for item in self.shown]

    @cached_property
    def _baselines(self) -> scores.Baselines:
        return scores.Baselines.of(self.training)

    def _wrong_outputs(self, shown: list[Item], outputs: list[Image.Image]) -> dict[int, Image.Image]:
        """By position: what the model draws, for the same caption, from another pair's input."""
        found, wanted = {}, {}
        for position, item in enumerate(shown):
            other = self._wrong_pair(item, shown)
            if other and other in shown and other.caption == item.caption:  # that is the other's own preview
                found[position] = fit(outputs[shown.index(other)], outputs[position].size)
            elif other:
                wanted[position] = self._request(item, other.input)
        return found | dict(zip(wanted, self.generate([*wanted.values()]), strict=True))

    def _with_detail(self, item: Item, input: Image.Image, output: Image.Image) -> Image.Image:
        """A gentle edit loses more to the VAE's blur than it gains by training, until the finish undoes that."""
        if item.key not in self._round_trips:
            self._round_trips[item.key] = self.family.round_trip(input)
        return Finisher(input, output, Progress()).detailed((0, 0, *input.size), self._round_trips[item.key])

    def preview(self, folder: Path) -> dict[str, float]:
        return self.preview_first(self.preview_count(), folder)

    def preview_first(self, count: int, folder: Path) -> dict[str, float]:
        items = self.shown[:count]
        requests = [self._request(item, item.input) for item in items]
        outputs, shown = self.generate(requests), []
        for item, request, output in zip(items, requests, outputs, strict=True):
            target = item.target.fitted(request.size)
            shown.append(Shown(item.id, item.caption, output, request.input, target, scores.own_scores(output, target)))
        self.save_previews(folder, shown)
        if not self.held_out or not shown:
            return {}
        wrong = self._wrong_outputs(items, outputs)
        pairs = [
            scores.DrawnPair(s.input, s.output, s.target, wrong.get(i), self._with_detail(item, s.input, s.output))
            for i, (item, s) in enumerate(zip(items, shown, strict=True))
            if s.input and s.target
        ]
        return scores.pair_scores(pairs, self._baselines)

    def sampling_for(self, options: TryOptions) -> Sampling:
        """A direct model has seen nothing but pure noise, and a second step would cover its picture in blotches."""
        sampling = super().sampling_for(options)
        return replace(sampling, steps=1) if self.settings.direct else sampling

    @cached_property
    def _colourings(self) -> list[torch.Tensor]:
        return colourings([*map(self.example, self.training)], self.encoded, self.family.patch)

    def _noise_offset(self, colouring: int | None) -> torch.Tensor | None:
        return self._colourings[(colouring - 1) % len(self._colourings)] if colouring and self._colourings else None

    def _with_colouring(self, options: PairsTryOptions) -> PairsTryOptions:
        """A redrawn part starts from its original's colouring, so that it matches."""
        is_hinted = self.settings.direct and self.settings.colour_hint
        if options.colouring and not (is_hinted and self._colourings):
            raise InputError(
                "This run has learnt no colourings. They take the direct objective, 'colour_hint' and several pairs "
                "that share a caption. Leave Colouring empty."
            )
        first = options.colouring
        if first is None and options.original:
            first = self.options_of_original(options).colouring
        # In this order, because finding the colourings may have to encode pictures.
        is_varied = is_hinted and (first or options.variations > 1) and self._colourings
        return options.model_copy(update={"colouring": (first or 0) if is_varied else None})

    def _painter(self, options: PairsTryOptions, redraw: Redraw | None = None) -> Painter:
        seed = self.settings.seed if options.seed is None else options.seed
        steering = Steering(follow=options.follow, noise_offset=self._noise_offset(options.colouring))

        def draw(input: Image.Image, within: Redraw | None = None) -> Image.Image:
            kept = within.kept(input.size) if within else None
            return self.try_request(
                Request(options.prompt, input.size, seed, input), options, replace(steering, kept=kept)
            )

        return Painter(draw, self.family.round_trip, self.settings.resolution, partial(draw, within=redraw))

    @cached_property
    def _trained_weights(self) -> list[torch.nn.Parameter]:
        """Looking through the model for them at each try would take as long as its pass."""
        return [weight for weight in self.model().parameters() if weight.requires_grad]

    def _finish_scores(self) -> dict[str, float]:
        """Of the weights that are loaded. They cost several pictures, so they are kept."""
        weights = [float(weight.detach().cpu().double().sum()) for weight in self._trained_weights]
        key = digest_of(self.context.run.fingerprints(), self.settings.model_dump(mode="json"), weights)
        if not (path := self.context.workspace.cache / "finishes" / f"{key[:32]}.json").exists():
            items = (self.held_out or self.training)[: 8 if self.sampling.steps == 1 else 4]
            plain = PairsTryOptions()
            found = score_finishes(
                items, lambda item: self._painter(plain.model_copy(update={"prompt": item.caption})), self.progress
            )
            write_json(path, found)
        return dict(read_json(just_used(path)))

    def apply(self, inputs: Sequence[str], options: TryOptions, folder: Path) -> list[Path]:
        asked, finish_scores = PairsTryOptions().model_copy(update=vars(options)), cache(self._finish_scores)
        redraw = Redraw.of(asked, steps := self.sampling_for(asked).steps)
        variations, outputs = self.variations(self._with_colouring(asked)), []
        for path, ending in self.progress.each("Drawing", [*product(inputs, variations)]):
            one, input = variations[ending], decode(Path(path))[0]
            input = redraw.fitted(input, name_of(path)) if redraw else input
            drawing = Drawing(input, self._painter(one, redraw), self.progress)
            scored = finish_scores() if one.finish == "auto" and drawing.is_large else {}
            finish = best_finish(scored) if one.finish == "auto" else one.finish
            if finish == "tiles" and not drawing.is_large:  # one tile would only draw it again, with fewer pixels
                finish = "stretch"
            made = Made(input.size, drawing.drawn.size, finish, scored, bool(self.held_out), (one.steps or 1) > steps)
            result = redraw.blended(drawing.finished(finish)) if redraw else drawing.finished(finish)
            outputs.append(self.save_result(result, made, one, folder, f"{safe_name(Path(path).stem)}_output{ending}"))
            del input, drawing, result  # before the next one is decoded
        return outputs
