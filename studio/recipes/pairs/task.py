"""What `pairs` adds: the input pictures, and the proof that the model uses each."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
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
from studio.data.pictures.buckets import bucket_for, cropped_share, fit
from studio.data.pictures.decode import decode
from studio.data.pictures.finishing import Finisher
from studio.data.pictures.measure import Measurer
from studio.data.pictures.model import Item
from studio.data.snapshot import read_snapshot
from studio.engine.contract import Context, Draw, ExportFormat, Loss
from studio.engine.schedule import derive_seed
from studio.engine.trial import all_inputs_of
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
from studio.recipes.pairs.wrong_inputs import WrongInputs
from studio.runs.numbering import COUNT, numbered
from studio.runs.outputs import Made
from studio.runs.previews import Shown

_VALIDATION_CROPS = 2
_NOTICED_CROP = 0.02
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
        self._wrong_inputs = WrongInputs(self.held_out, self.training)

    def prepare(self) -> Sequence[Hashable]:
        keys = super().prepare()
        if self.settings.direct:
            self.direct = Direct(self.context, self.family, self.encoded, [*map(self.example, self.trained_items)])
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
        parts = {name: (each * batch.weights).sum() for name, each in self.direct.losses(batch).items()}
        return Loss(torch.stack([*parts.values()]).sum(), len(batch.noise), parts)

    def held_out_losses(self, examples: Sequence[Example]) -> torch.Tensor:
        if not self.direct:
            return super().held_out_losses(examples)
        return torch.stack([*self.direct.losses(self.direct.batch(examples)).values()]).sum(0)

    def validation_examples(self) -> dict[str, list[Example]]:
        sets = super().validation_examples()
        if self.settings.direct and sets:  # it has no noise levels to go through, and whole pictures would be slow
            sets["val_loss"] = [
                self.cropped_example(item, seed=derive_seed("validation", item.target.identity, index))
                for item in self.held_out
                for index in range(_VALIDATION_CROPS if self.settings.crop else 1)
            ]
        for position in range(len(self.references)):
            wrong = [self._with_wrong_input(example, position, self.shown) for example in sets.get("val_loss", [])]
            if wrong and all(wrong):
                sets[numbered("val_loss_wrong_input", position + 1)] = [*filter(None, wrong)]
        return sets

    def _with_wrong_input(self, example: Example, position: int, shown: Sequence[Item]) -> Example | None:
        donor = self._wrong_inputs.donor(example.item, position, shown)
        return example.with_input(position, donor.inputs[position]) if donor else None

    def evaluate(self) -> dict[str, float]:
        figures = super().evaluate()
        return figures | {COUNT: len(self.references)} if figures and len(self.references) > 1 else figures

    def _request(self, example: Example) -> Request:
        return self.request(example, self.settings.seed)

    def requests(self) -> list[Request]:
        return [self._request(self.example(item)) for item in self.shown]

    def other_requests(self) -> Iterable[Request]:
        """A step that is short of time draws only the first few examples, and those exchange inputs among them."""
        wanted = {
            (one.item.key, *(input.identity for input in one.inputs)): one
            for count, position in product(range(1, len(self.shown) + 1), range(len(self.references)))
            for one in self._controls(self.shown[:count], position).values()
            if self.held_out and isinstance(one, Example)
        }
        return map(self._request, wanted.values())

    @cached_property
    def _baselines(self) -> scores.Baselines:
        return scores.Baselines.of(self.training)

    def _controls(self, shown: list[Item], position: int) -> dict[int, Example | int]:
        """By index: the example with a wrong input, or the index of the preview that is that very example."""
        found: dict[int, Example | int] = {}
        for index, item in enumerate(shown):
            if donor := self._wrong_inputs.donor(item, position, shown):
                wrong = self.example(item).with_input(position, donor.inputs[position])
                is_alike = all(a.identity == b.identity for a, b in zip(wrong.inputs, donor.inputs, strict=True))
                is_drawn = is_alike and donor in shown and donor.caption == item.caption
                found[index] = shown.index(donor) if is_drawn else wrong
        return found

    def _wrong_outputs(self, shown: list[Item], outputs: list[Image.Image], position: int) -> dict[int, Image.Image]:
        """By index: what the model draws, for the same caption, from another pair's input at this position."""
        found, wanted = {}, {}
        for index, control in self._controls(shown, position).items():
            if isinstance(control, Example):
                wanted[index] = self._request(control)
            else:
                found[index] = fit(outputs[control], outputs[index].size)
        return found | dict(zip(wanted, self.generate([*wanted.values()]), strict=True))

    def _with_detail(self, item: Item, input: Image.Image, output: Image.Image) -> Image.Image:
        """A gentle edit loses more to the VAE's blur than it gains by training, until the finish undoes that."""
        if item.key not in self._round_trips:
            self._round_trips[item.key] = self.family.round_trip(input)
        return Finisher(input, output, Progress()).detailed((0, 0, *input.size), self._round_trips[item.key])

    def preview(self, folder: Path) -> dict[str, float]:
        return self.preview_first(self.preview_count(), folder)

    def _shown(self, item: Item, request: Request, output: Image.Image) -> Shown:
        """A reference is shown in its own shape, even where the model reads it in the target's."""
        first, *more = (
            picture.fitted(bucket_for(picture.size, self.settings.resolution)) if picture.reference else read
            for picture, read in zip(item.inputs, request.inputs, strict=True)
        )
        target = item.target.fitted(request.size)
        return Shown(item.id, item.caption, output, first, target, scores.own_scores(output, target), more)

    def _drawn_pair(self, item: Item, shown: Shown, wrong: Sequence[Image.Image | None]) -> scores.DrawnPair:
        given = zip((shown.input, *shown.more_inputs), self.references, strict=True)
        inputs = [None if is_reference else input for input, is_reference in given]
        closest = None if self._baselines.closest is None else inputs[self._baselines.closest]
        detailed = self._with_detail(item, closest, shown.output) if closest else None
        target = shown.target or item.target.fitted(shown.output.size)
        return scores.DrawnPair(inputs[0], shown.output, target, wrong[0], detailed, inputs[1:], wrong[1:])

    def preview_first(self, count: int, folder: Path) -> dict[str, float]:
        items = self.shown[:count]
        outputs = self.generate(requests := [self._request(self.example(item)) for item in items])
        self.save_previews(folder, shown := [*map(self._shown, items, requests, outputs)])
        if not self.held_out or not shown:
            return {}
        wrong = [self._wrong_outputs(items, outputs, position) for position in range(len(self.references))]
        pairs = [self._drawn_pair(items[i], one, [each.get(i) for each in wrong]) for i, one in enumerate(shown)]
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

    def _painter(
        self, options: PairsTryOptions, references: Mapping[int, Image.Image], redraw: Redraw | None = None
    ) -> Painter:
        """`references` has the inputs that do not line up, by position. Each tile is drawn with the whole of them."""
        seed = self.settings.seed if options.seed is None else options.seed
        steering = Steering(follow=options.follow, noise_offset=self._noise_offset(options.colouring))
        aligned = [position for position in range(len(self.references)) if position not in references]
        as_read = cache(lambda position, size: self.as_read(references[position], position, size))

        def draw(*pictures: Image.Image, within: Redraw | None = None) -> Image.Image:
            size, given = pictures[0].size, dict(zip(aligned, pictures, strict=False))  # or only a blank canvas
            first, *more = (given.get(position) or as_read(position, size) for position in range(len(self.references)))
            request = Request(options.prompt, size, seed, first, tuple(more))
            return self.try_request(request, options, replace(steering, kept=within.kept(size) if within else None))

        def closest() -> int:
            return aligned.index(self._baselines.closest or 0) if len(aligned) > 1 else 0

        return Painter(draw, self.family.round_trip, self.settings.resolution, partial(draw, within=redraw), closest)

    def _plain_painter(self, item: Item) -> Painter:
        references = {position: one.load() for position, one in enumerate(item.inputs) if one.reference}
        return self._painter(PairsTryOptions().model_copy(update={"prompt": item.caption}), references)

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
            write_json(path, score_finishes(items, self._plain_painter, self.progress))
        return dict(read_json(just_used(path)))

    def _canvas(self, first: Image.Image) -> Image.Image:
        """Where no input lines up, a blank picture of the shape that the run's targets would have."""
        bucket = partial(bucket_for, resolution=self.settings.resolution)
        sizes = [(bucket(item.inputs[0].size), bucket(item.target.size)) for item in self.training]
        usual = Counter(target for _, target in sizes).most_common(1)[0]
        follows_the_first = sum(input == target for input, target in sizes) >= usual[1]
        return Image.new("RGB", bucket(first.size) if follows_the_first else usual[0])

    def _drawing(self, path: str, options: PairsTryOptions, redraw: Redraw | None) -> Drawing:
        pictures = [decode(Path(one))[0] for one in all_inputs_of(path, len(self.references))]
        references = {at: picture for at, picture in enumerate(pictures) if self.references[at]}
        if aligned := [picture for at, picture in enumerate(pictures) if at not in references]:
            input = redraw.fitted(aligned[0], name_of(path)) if redraw else aligned[0]
        else:
            input = redraw.original if redraw else self._canvas(pictures[0])
        return Drawing(input, self._painter(options, references, redraw), self.progress, aligned[1:])

    def _cropped(self, drawing: Drawing) -> tuple[int, ...]:
        """The numbers of the inputs that lost a noticeable part, to line up with the first that does."""
        numbers = [number for number, is_reference in enumerate(self.references, 1) if not is_reference][1:]
        shares = (cropped_share(other.size, drawing.input.size) for other in drawing.others)
        return tuple(number for number, share in zip(numbers, shares, strict=True) if share > _NOTICED_CROP)

    def _with_finish(self, options: PairsTryOptions) -> PairsTryOptions:
        if not all(self.references):
            return options
        if options.finish in ("detail", "tiles"):
            raise InputError(
                f"The finish '{options.finish}' takes an input that lines up with the result, and all of this run's "
                "are references. Leave Finish at auto."
            )
        return options.model_copy(update={"finish": "stretch"})

    def apply(self, inputs: Sequence[str], options: TryOptions, folder: Path) -> list[Path]:
        asked = self._with_finish(PairsTryOptions().model_copy(update=vars(options)))
        redraw, finish_scores = Redraw.of(asked, steps := self.sampling_for(asked).steps), cache(self._finish_scores)
        variations, outputs = self.variations(self._with_colouring(asked)), []
        for path, ending in self.progress.each("Drawing", [*product(inputs, variations)]):
            drawing = self._drawing(path, one := variations[ending], redraw)
            scored = finish_scores() if one.finish == "auto" and drawing.is_large else {}
            finish = best_finish(scored) if one.finish == "auto" else one.finish
            if finish == "tiles" and not drawing.is_large:  # one tile would only draw it again, with fewer pixels
                finish = "stretch"
            sizes, steps_unused = (drawing.input.size, drawing.drawn.size), (one.steps or 1) > steps
            made = Made(*sizes, finish, scored, bool(self.held_out), steps_unused, self._cropped(drawing))
            result = redraw.blended(drawing.finished(finish)) if redraw else drawing.finished(finish)
            outputs.append(self.save_result(result, made, one, folder, f"{safe_name(Path(path).stem)}_output{ending}"))
            del drawing, result  # before the next one is decoded
        return outputs
