"""Builds a batch from cached encodings, and scores the model on it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from random import Random

import torch
from torch.nn.functional import adaptive_avg_pool2d
from torch.nn.utils.rnn import pad_sequence

from studio.data.pictures.buckets import Size, bucket_for, crop_box
from studio.data.pictures.model import Item, Picture
from studio.engine.schedule import derive_seed
from studio.files import digest_of
from studio.models.blocks import to_device
from studio.models.diffusion.family import Conditioning, Family, Noised, PromptWithInputs, Tensors, Text
from studio.recipes.diffusion.encoded import Encoded, View
from studio.runs.numbering import numbered


@dataclass(frozen=True)
class Example:
    """Everything about one use of an item, the random parts included."""

    item: Item
    size: tuple[int, int]
    level: float
    seed: int
    caption: str | None
    input: Picture | None
    hide_input: bool = False
    flipped: bool = False
    masked: bool = False
    crop: int | None = None
    """The side of the square that is cut from every one of its pictures, at a place that `seed` decides."""
    direct: bool = False
    more_inputs: tuple[Picture, ...] = ()
    reference_side: int | None = None
    """The resolution at which a reference is read, in its own shape. None where it must have the target's shape."""
    weight: float = 1.0
    """Of its loss."""

    def at(self, resolution: int) -> "Example":
        size = bucket_for(self.item.target.size, resolution)
        return replace(self, size=size, reference_side=self.reference_side and resolution)

    @property
    def inputs(self) -> tuple[Picture, ...]:
        return (self.input, *self.more_inputs) if self.input else ()

    def with_input(self, position: int, picture: Picture) -> "Example":
        first, *more = (picture if at == position else own for at, own in enumerate(self.inputs))
        return replace(self, input=first, more_inputs=tuple(more))

    @property
    def trained_size(self) -> tuple[int, int]:
        return (min(self.crop, self.size[0]), min(self.crop, self.size[1])) if self.crop else self.size

    @property
    def shapes(self) -> tuple[Size, ...]:
        """Examples that agree in these can share a batch."""
        return self.size, *(view.size for view in self.input_views())

    def input_views(self) -> list[View]:
        views = []
        for number, picture in enumerate(self.inputs, 1):
            view = View(numbered("input", number), picture, self.size, self.flipped, picture.reference)
            if picture.reference and self.reference_side:
                view = replace(view, size=bucket_for(picture.size, self.reference_side), stretched=False)
            views.append(view)
        return views

    def views(self) -> dict[str, View]:
        pictures = {"target": self.item.target, "mask": self.item.mask if self.masked else None}
        if self.direct:
            pictures["pixels"] = self.item.target
        others = [View(role, picture, self.size, self.flipped) for role, picture in pictures.items() if picture]
        return {view.role: view for view in (*others, *self.input_views())}

    def text(self, family: Family) -> Text:
        if not (family.traits.text_sees_inputs and (views := self.input_views())):
            return self.caption
        identity = digest_of([view.identity for view in views])
        return PromptWithInputs(self.caption, identity, lambda: [view.image() for view in views])

    def geometry(self) -> list[int]:
        """The whole picture's, even for a crop: whole pictures are what the model will be asked to draw."""
        if self.direct:  # it learns a single call, so that call is the pipeline's to the letter
            return [self.size[1], self.size[0], 0, 0, self.size[1], self.size[0]]
        (width, height), (left, top, right, _) = self.item.target.size, crop_box(self.item.target.size, self.size)
        scale = self.size[0] / (right - left)
        return [height, width, round(top * scale), round(left * scale), self.size[1], self.size[0]]


@dataclass(frozen=True)
class Loaded:
    """Examples as tensors on the device."""

    clean: torch.Tensor
    noise: torch.Tensor
    conditioning: Conditioning
    mask: torch.Tensor
    """At the size of the pixels where there are any, else of the latents."""
    pixels: torch.Tensor | None
    weights: torch.Tensor | float = 1.0


@dataclass(frozen=True)
class Batch:
    noised: Noised
    conditioning: Conditioning
    mask: torch.Tensor
    weights: torch.Tensor | float = 1.0


def _cropped(example: Example, pictures: Tensors) -> Tensors:
    """One window, on the grid of the latents, from pictures that are held as latents or as pixels."""
    (width, height), (across, down) = example.size, example.trained_size
    cell, random = width // pictures["target"].shape[2], Random(derive_seed("crop", example.seed))

    def start(room: int, side: int) -> int:
        # Drawn from a wider range and pushed back in, or the sky and the ground would hardly ever be seen.
        beyond = side // 4 // cell * cell
        return min(max(0, random.randrange(-beyond, room + beyond + 1, cell)), room)

    left, top = start(width - across, across), start(height - down, down)

    def window(values: torch.Tensor) -> torch.Tensor:
        # An edit model shrinks a large input, so its scale need not be a whole number.
        rows, columns = values.shape[1:]
        y, x = top * rows // height, left * columns // width
        return values[:, y : y + down * rows // height, x : x + across * columns // width]

    whole = {view.role for view in example.input_views() if view.picture.reference and not view.stretched}
    return {role: values if role in whole else window(values) for role, values in pictures.items()}


def _pictures(example: Example, encoded: Encoded) -> Tensors:
    pictures = {role: encoded.picture(view) for role, view in example.views().items()}
    if example.crop:
        pictures = _cropped(example, pictures)
    if example.hide_input:
        pictures |= {view.role: torch.zeros_like(pictures[view.role]) for view in example.input_views()}
    _, rows, columns = pictures.get("pixels", pictures["target"]).shape
    mask = pictures["mask"] / 255 if "mask" in pictures else torch.ones(1, 1, 1)
    pictures["mask"] = adaptive_avg_pool2d(mask, (rows, columns))
    # Drawn on the CPU, for each example alone, so it is the same on any device and in any batch.
    pictures["noise"] = torch.randn(pictures["target"].shape, generator=torch.Generator().manual_seed(example.seed))
    return pictures


def load_examples(examples: Sequence[Example], family: Family, encoded: Encoded) -> Loaded:
    def stacked(each: Sequence[Tensors], stack: Callable[[list[torch.Tensor]], torch.Tensor]) -> Tensors:
        return {name: to_device(stack([one[name] for one in each]), family.device) for name in each[0]}

    pictures = stacked([_pictures(example, encoded) for example in examples], torch.stack)
    texts = [encoded[example.text(family)] for example in examples]
    text = stacked(texts, partial(pad_sequence, batch_first=True))
    geometry = to_device(torch.tensor([example.geometry() for example in examples], dtype=torch.float32), family.device)
    more = tuple(pictures[view.role] for view in examples[0].input_views()[1:])
    lengths = tuple(map(family.text_length, texts))
    conditioning = Conditioning(text, pictures.get("input"), geometry, more, lengths)
    pixels = pictures["pixels"] / 127.5 - 1 if "pixels" in pictures else None
    weights = to_device(torch.tensor([example.weight for example in examples]), family.device)
    return Loaded(pictures["target"], pictures["noise"], conditioning, pictures["mask"], pixels, weights)


def build_batch(examples: Sequence[Example], family: Family, encoded: Encoded) -> Batch:
    loaded = load_examples(examples, family, encoded)
    levels = to_device(torch.tensor([example.level for example in examples]), family.device)
    return Batch(family.add_noise(loaded.clean, loaded.noise, levels), loaded.conditioning, loaded.mask, loaded.weights)


def masked_mean(errors: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """One for each example."""
    if mask.shape[2:] != errors.shape[2:]:
        mask = adaptive_avg_pool2d(mask, (errors.shape[2], errors.shape[3]))
    # Divided by the mask's area, within reason, so that a small subject is not learnt more slowly.
    return (errors * mask).mean(dim=(1, 2, 3)) / mask.mean(dim=(1, 2, 3)).clamp(min=0.05)


def losses(batch: Batch, family: Family, min_snr_gamma: float = 0.0) -> torch.Tensor:
    """One for each example."""
    loss = masked_mean((family.predict(batch.noised, batch.conditioning) - batch.noised.target) ** 2, batch.mask)
    if min_snr_gamma:
        loss = loss * batch.noised.snr.clamp(max=min_snr_gamma) / batch.noised.clean_weight.clamp(min=1e-8)
    return loss * batch.weights
