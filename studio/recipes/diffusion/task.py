"""The training that both picture recipes share."""

import math
from abc import abstractmethod
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from random import Random
from typing import Any, Generic, TypeVar

import torch
from PIL import Image

from studio.data.pictures.buckets import Size, bucket_for, fit
from studio.data.pictures.model import Item, with_trigger, without_trigger
from studio.data.snapshot import read_snapshot
from studio.engine.contract import Context, Draw, ExportFormat, Loss, ParameterGroup, Task
from studio.engine.schedule import derive_seed
from studio.errors import InputError
from studio.files import unused_path, write_json
from studio.models import adapters
from studio.models.blocks import repeated_blocks
from studio.models.diffusion import bases, concat, lora
from studio.models.diffusion.family import InputMethod, Request, Sampling, Text, open_family
from studio.models.diffusion.parts import Parts
from studio.models.diffusion.steering import Steering
from studio.recipes.diffusion import adapting, publish, tags
from studio.recipes.diffusion.batches import Example, build_batch, losses
from studio.recipes.diffusion.encoded import Encoded
from studio.recipes.diffusion.epoch import Turn, turns
from studio.recipes.diffusion.settings import DiffusionSettings, TryOptions
from studio.runs.outputs import Made, Origin, read_settings, save_output
from studio.runs.previews import Shown, write_previews
from studio.text import plural

S = TypeVar("S", bound=DiffusionSettings)
T = TypeVar("T", bound=TryOptions)

# The same noise at the same levels every time: a random draw would swamp what training changes.
VALIDATION_LEVELS = (0.125, 0.375, 0.625, 0.875)
CAPTIONS_RECORD = "captions.json"


class DiffusionTask(Task, Generic[S]):
    input_lr_scale = 1.0
    prefetches = True
    loaded_step: int | None = None
    """Of the checkpoint that is being tried, for the pictures to name."""

    def __init__(
        self, context: Context[S], formats: list[ExportFormat], input_method: InputMethod, sampling: Sampling
    ) -> None:
        self.context, self.settings, self.progress = context, context.settings, context.progress
        self.formats, self.sampling = formats, sampling
        snapshot = read_snapshot(context.run.data)
        self.references = tuple(input.reference for input in snapshot.training[0].inputs)
        """For each input, whether it is not meant to line up with the target."""
        input_method = replace(input_method, inputs=len(self.references) or 1)
        base = bases.identify(self.settings.base)
        parts = Parts(base, self.settings.base_config, self.progress, self.settings.part_files)
        self.family = open_family(parts, input_method, context.device.kind, context.device.dtype)
        self.family.frozen_weights, self.family.tiled_vae = self.settings.frozen_weights, self.settings.tiled_vae
        self.family.offload_share = self.settings.offload_share
        self.family.keeps_text_encoders, self.family.trains_text = True, self.settings.text_encoder_lr > 0
        # A run that an earlier release began keeps to the captions that it began with.
        self._captions_record = context.run.folder / CAPTIONS_RECORD
        self.family.truncates_prompts = not self._captions_record.exists() and bool(context.run.checkpoints())
        self.encoded = Encoded(self.family, context.workspace.cache / "encoded", self.progress)
        self.held_out = snapshot.held_out
        self.training = [item for item in snapshot.training if not item.regularisation]
        self._turns = turns(snapshot.training, self.settings)
        self._turn_at = [turn for turn in self._turns for _ in range(turn.times)]
        self.epoch = [turn.items[0] for turn in self._turn_at]
        self.shown = (self.held_out or self.training)[: self.settings.preview_count]

    @abstractmethod
    def dropped(self, chance: float) -> tuple[bool, bool]:
        """Whether an example loses its caption and its input, for a uniform draw."""

    @abstractmethod
    def requests(self) -> list[Request]:
        """What the previews draw."""

    def example(self, item: Item, level: float = 0.5, seed: int = 0) -> Example:
        size = bucket_for(item.target.size, self.settings.resolution)
        plain = Example(item, size, level, seed, item.caption, item.input, masked=self.settings.masks)
        return replace(plain, more_inputs=item.more_inputs, reference_side=self._reference_side)

    @cached_property
    def trained_items(self) -> list[Item]:
        """With the regularisation pictures, which `training` lacks."""
        return [*{item.key: item for turn in self._turns for item in turn.items}.values()]

    @cached_property
    def _wordings(self) -> dict[tuple[str, ...], list[str]]:
        captions = dict.fromkeys(item.captions for item in self.trained_items)
        variants = tags.variant_count(self.settings, len(captions))
        return {own: tags.wordings(own, self.settings, variants) for own in captions}

    @property
    def _reference_side(self) -> int | None:
        """Extra channels and a ControlNet lie over the target, so only tokens can have a shape of their own."""
        return self.settings.resolution if self.family.traits.reads_input_by == "reference" else None

    def request(self, example: Example, seed: int) -> Request:
        inputs = [view.image() for view in example.input_views()]
        return Request(example.caption or "", example.size, seed, next(iter(inputs), None), tuple(inputs[1:]))

    def as_read(self, image: Image.Image, position: int, size: Size) -> Image.Image:
        """A user's picture as training would show it to the model, as the input at `position` of a result of `size`."""
        if not self.references[position]:
            return fit(image, size)
        if side := self._reference_side:
            return fit(image, bucket_for(image.size, side))
        return image.resize(size, Image.Resampling.LANCZOS)

    def other_requests(self) -> Iterable[Request]:
        """What else is drawn while it trains, when the text encoder is gone. Only asked if that sees the inputs."""
        return ()

    def validation_examples(self) -> dict[str, list[Example]]:
        """For each held-out figure, the examples that it is the mean loss of."""
        examples = [
            self.example(item, level, derive_seed("validation", item.target.identity, index))
            for item in self.held_out
            for index, level in enumerate(VALIDATION_LEVELS)
        ]
        return {"val_loss": examples} if examples else {}

    def encode(self, examples: Sequence[Example], prompts: Sequence[Text] = ()) -> None:
        texts = self.encoded.encode_prompts([*(example.text(self.family) for example in examples), *prompts])
        pictures = self.encoded.encode_pictures(view for example in examples for view in example.views().values())
        self.context.run.write_log(
            f"Encoded {plural(pictures, 'picture')} and {plural(texts, 'caption')}; the rest were cached"
        )

    def prepare(self) -> Sequence[Hashable]:
        self.family.keeps_text_encoders = False  # a training's plan has no room for them
        if not self.family.truncates_prompts:
            write_json(self._captions_record, {"whole": True})
        examples = [
            replace(self.example(item).at(turn.resolution), caption=caption)
            for turn in self._turns
            for item in {item.key: item for item in turn.items}.values()
            for caption in dict.fromkeys(self._wordings[item.captions])
        ]
        if self.settings.flip:
            examples += [replace(example, flipped=True) for example in examples]
        examples += [example for group in self.validation_examples().values() for example in group]
        requests = [*self.requests(), *(self.other_requests() if self.family.traits.text_sees_inputs else ())]
        self.encode(examples, [self.family.texts_of(request)[0] for request in requests])
        return [key for turn in self._turns for key in [self._batch_key(self._first_of(turn))] * turn.times]

    def _first_of(self, turn: Turn) -> Example:
        return self.cropped_example(turn.items[0]).at(turn.resolution)

    def _batch_key(self, example: Example) -> Hashable:
        # Crops of pictures of any shape can share a batch, unless the model may shrink a large input.
        if self.family.traits.reads_input_by != "reference":
            return example.trained_size
        return example.shapes if any(self.references) else example.size

    def cropped_example(self, item: Item, level: float = 0.5, seed: int = 0) -> Example:
        return replace(self.example(item, level, seed), crop=self.settings.crop)

    def model(self) -> torch.nn.Module:
        denoiser: torch.nn.Module = self.family.denoiser
        if not lora.lora_layers(denoiser):
            adapting.adapt(self.family, self.settings, self.context.run)
        if encoders := self.family.text_encoders:  # which the engine must put in and out of training mode too
            return torch.nn.ModuleDict({self.family.traits.denoiser: denoiser, **encoders})
        return denoiser

    def blocks(self) -> list[torch.nn.Module]:
        return repeated_blocks(self.family.denoiser)

    def cost(self, index: int) -> float:
        return math.prod(self._first_of(self._turn_at[index]).trained_size)

    def parameter_groups(self) -> list[ParameterGroup]:
        self.model()
        return adapting.parameter_groups(self.family, self.settings, self.input_lr_scale)

    def drawn_examples(self, draws: Sequence[Draw]) -> list[Example]:
        examples, shift = [], self.settings.noise_shift
        for draw in draws:
            random = Random(draw.seed)
            level, (no_caption, no_input), flipped = (
                random.random(),
                self.dropped(random.random()),
                random.random() < 0.5,
            )
            item = random.choice((turn := self._turn_at[draw.index]).items)
            example = self.cropped_example(item, shift * level / (1 + (shift - 1) * level), draw.seed)
            examples.append(
                replace(
                    example.at(turn.resolution),
                    caption=None if no_caption else random.choice(self._wordings[item.captions]),
                    hide_input=no_input,
                    flipped=flipped and self.settings.flip,
                    weight=self.settings.regularisation_weight if item.regularisation else 1.0,
                )
            )
        return examples

    def batch(self, draws: Sequence[Draw]) -> Any:
        return build_batch(self.drawn_examples(draws), self.family, self.encoded)

    def loss(self, batch: Any) -> Loss:
        each = losses(batch, self.family, self.settings.min_snr_gamma)
        return Loss(each.sum(), len(each))

    def _in_batches(self, examples: Sequence[Any]) -> list[list[int]]:
        """Positions of examples that share their shapes, no more at once than training takes."""
        alike, most = defaultdict(list), self.settings.at_once
        for position, example in enumerate(examples):
            alike[example.shapes].append(position)
        return [group[start : start + most] for group in alike.values() for start in range(0, len(group), most)]

    def evaluate(self) -> dict[str, float]:
        figures = {}
        for name, examples in self.validation_examples().items():
            batches = self.progress.each("Scoring held-out examples", self._in_batches(examples))
            total = sum(float(self.held_out_losses([examples[i] for i in batch]).sum()) for batch in batches)
            figures[name] = total / len(examples)
        return figures

    def held_out_losses(self, examples: Sequence[Example]) -> torch.Tensor:
        return losses(build_batch(examples, self.family, self.encoded), self.family)

    def preview_count(self) -> int:
        return len(self.shown)

    def save_previews(self, folder: Path, shown: Sequence[Shown]) -> None:
        extras = {}
        if len(shown) < self.preview_count():
            extras["note"] = f"To save time, this step drew {len(shown)} of the {self.preview_count()} examples."
        sampling = {"seed": self.settings.seed, **vars(self.sampling)}
        write_previews(self.context.run, folder, shown, bool(self.held_out), sampling, **extras)

    def generate(self, requests: Sequence[Request]) -> list[Image.Image]:
        made: dict[int, Image.Image] = {}
        for batch in self.progress.each("Drawing previews", self._in_batches(requests)):
            images = self.family.generate([requests[i] for i in batch], self.encoded, self.sampling)
            made |= dict(zip(batch, images, strict=True))
        return [made[position] for position in range(len(requests))]

    def usual_prompt(self) -> str:
        return Counter(item.caption for item in self.training).most_common(1)[0][0]

    def prompt_for(self, text: str) -> str:
        return with_trigger(text, self.settings.trigger) if text else self.usual_prompt()

    def sampling_for(self, options: TryOptions) -> Sampling:
        steps, guidance = options.steps or self.sampling.steps, options.guidance or self.sampling.guidance
        if options.negative and not self.family.takes_guidance:
            raise InputError("This run's base is distilled, so it cannot use a negative prompt. Leave that empty.")
        if options.negative and guidance == 1:
            raise InputError(
                "A negative prompt acts through guidance, which is off at 1. Set Guidance above 1, or leave the "
                "negative prompt empty."
            )
        return replace(self.sampling, steps=steps, guidance=guidance)

    def variations(self, options: T, text: str = "") -> dict[str, T]:
        """The options of each picture to draw of one input, by what its file's name ends in."""
        seed = self.settings.seed if options.seed is None else options.seed
        if options.seed is None and options.original:  # the original's own seed would draw the same again
            earlier = self.options_of_original(options).seed
            seed = (seed if earlier is None else earlier) + 1
        found = {}
        for number, prompt in enumerate((text or options.prompt, *options.prompts), 1):
            plain = prompt or without_trigger(self.usual_prompt(), self.settings.trigger)
            for index in range(options.variations):
                one = options.variation(index, self.prompt_for(prompt) if options.add_trigger else plain, seed)
                ending = f"_prompt{number}" if options.prompts else ""
                found[f"{ending}_seed{one.seed}" if options.variations > 1 else ending] = one
        return found

    def options_of_original(self, options: T) -> T:
        return options.parse_leniently(read_settings(Path(options.original).expanduser()))[0]

    def save_result(self, image: Image.Image, made: Made | None, options: TryOptions, folder: Path, stem: str) -> Path:
        settings = options.model_dump(mode="json", exclude={"prompts", *(i.key for i in options.infos() if i.path)})
        origin = Origin(settings, self.context.run.name, self.loaded_step, bool(options.mask))
        save_output(image, made, path := unused_path(folder, stem, ".png"), origin)
        return path

    def try_request(self, request: Request, options: TryOptions, steering: Steering | None = None) -> Image.Image:
        sampling, steering = self.sampling_for(options), replace(steering or Steering(), negative=options.negative)
        self.encoded.encode_prompts(self.family.texts_of(request, options.negative))
        with self._at_strength(options.strength):
            return self.family.generate([request], self.encoded, sampling, steering)[0]

    def _at_strength(self, strength: float) -> AbstractContextManager[None]:
        named = self.family.adapted_layers() if strength != 1 else {}
        # The input's channels are trained as a LoRA too, but they are no part of the look.
        layers = [layer for name, layer in named.items() if not (self.family.concatenates and name == concat.LAYER)]
        return adapters.at_strength(layers, strength)

    def _export_probe(self) -> Example:
        return self.example((self.held_out or self.training)[0], level=0.7)

    def prepare_export(self) -> None:
        self.family.keeps_text_encoders = False
        self.encoded.encode_prompts([self._export_probe().text(self.family)])

    def export(self, format: str, precision: str, step: int, folder: Path) -> tuple[str, list[str]]:
        self.encode([probe := self._export_probe()])
        batch = build_batch([probe], self.family, self.encoded)

        def predict() -> torch.Tensor:
            with self.context.device.autocast():
                return self.family.predict(batch.noised, batch.conditioning)

        request = next(iter(self.requests()), None) or self.request(probe, self.settings.seed)
        chosen = next(known for known in self.formats if known.name == format)
        beside = sum(item.regularisation for item in self.trained_items)
        job = publish.Job(self.context, chosen, precision, step, self.training, request, self.sampling, beside)
        return publish.publish(self.family, job, predict, folder)
