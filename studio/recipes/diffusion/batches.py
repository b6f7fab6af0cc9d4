"""Builds a batch from cached encodings, and scores the model on it."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from studio.data.pictures.buckets import crop_box
from studio.data.pictures.model import Item, Picture
from studio.models.blocks import to_device
from studio.models.family import Conditioning, Family, Noised
from studio.recipes.diffusion.encoded import Encoded, View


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

    def views(self) -> dict[str, View]:
        pictures = {"target": self.item.target, "input": self.input, "mask": self.item.mask if self.masked else None}
        return {role: View(role, picture, self.size, self.flipped) for role, picture in pictures.items() if picture}

    def geometry(self) -> list[int]:
        (width, height), (left, top, right, _) = self.item.target.size, crop_box(self.item.target.size, self.size)
        scale = self.size[0] / (right - left)
        return [height, width, round(top * scale), round(left * scale), self.size[1], self.size[0]]


@dataclass(frozen=True)
class Batch:
    noised: Noised
    conditioning: Conditioning
    mask: torch.Tensor


def build_batch(examples: Sequence[Example], family: Family, encoded: Encoded) -> Batch:
    clean, noise, inputs, masks = [], [], [], []
    for example in examples:
        loaded = {role: encoded.picture(view) for role, view in example.views().items()}
        clean.append(latents := loaded["target"])
        # Drawn on the CPU, for each example alone, so it is the same on any device and in any batch.
        noise.append(torch.randn(latents.shape, generator=torch.Generator().manual_seed(example.seed)))
        if "input" in loaded:
            inputs.append(torch.zeros_like(loaded["input"]) if example.hide_input else loaded["input"])
        mask = loaded["mask"] / 255 if "mask" in loaded else torch.ones(1, 1, 1)
        masks.append(torch.nn.functional.adaptive_avg_pool2d(mask, (latents.shape[1], latents.shape[2])))

    def stack(tensors: list[torch.Tensor]) -> torch.Tensor:
        return to_device(torch.stack(tensors), family.device)

    texts = [encoded[example.caption] for example in examples]
    text = {name: stack([one[name] for one in texts]) for name in texts[0]}
    geometry = stack([torch.tensor(example.geometry(), dtype=torch.float32) for example in examples])
    noised = family.add_noise(stack(clean), stack(noise), stack([torch.tensor(e.level) for e in examples]))
    return Batch(noised, Conditioning(text, stack(inputs) if inputs else None, geometry), stack(masks))


def losses(batch: Batch, family: Family, min_snr_gamma: float = 0.0) -> torch.Tensor:
    """One for each example."""
    squared = (family.predict(batch.noised, batch.conditioning) - batch.noised.target) ** 2
    # Divided by the mask's area, within reason, so that a small subject is not learnt more slowly.
    loss = (squared * batch.mask).mean(dim=(1, 2, 3)) / batch.mask.mean(dim=(1, 2, 3)).clamp(min=0.05)
    if min_snr_gamma:
        loss = loss * batch.noised.snr.clamp(max=min_snr_gamma) / batch.noised.clean_weight.clamp(min=1e-8)
    return loss
