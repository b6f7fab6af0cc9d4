"""The direct objective: the model draws the target in one step, and the decoded picture is what is scored."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import avg_pool2d

from studio.engine.contract import Context
from studio.errors import InputError, StudioError
from studio.files import read_json, write_json
from studio.models import pretrained
from studio.models.blocks import to_device
from studio.models.diffusion.family import Conditioning, Family
from studio.models.diffusion.perceptual import Perceptual
from studio.recipes.diffusion.batches import Example, load_examples, masked_mean
from studio.recipes.diffusion.encoded import Encoded, View
from studio.recipes.pairs.settings import PairsSettings

RECORD = "objective.json"
_SQUARED_WEIGHT = 3.0
_JUDGED_FOR_COLOURINGS = 64  # more where latents are folded into many channels, which would explain any few pairs
_CHANCE_FIT = 0.5  # a fit that leaves more of the variance than this has found nothing that holds for new pairs


@dataclass(frozen=True)
class DirectBatch:
    noise: torch.Tensor
    conditioning: Conditioning
    latents: torch.Tensor
    pixels: torch.Tensor | None
    """None while the run is still learning the layout from the latents alone."""
    mask: torch.Tensor
    weights: torch.Tensor | float = 1.0


def _perceptual_folder(context: Context[PairsSettings]) -> Path | None:
    """None if it cannot be had. A run that has begun keeps to the loss that it began with."""
    name, record = context.settings.perceptual_model, context.run.folder / RECORD
    if record.exists() and context.run.checkpoints():
        used = read_json(record)["perceptual"]
        return pretrained.with_weights(name, context.progress, "perceptual_model") if used else None
    try:
        folder = pretrained.with_weights(name, context.progress, "perceptual_model")
    except InputError:  # the setting is wrong, which going without would hide
        raise
    except StudioError as error:
        context.run.write_log(str(error))
        folder = None
    write_json(record, {"perceptual": folder is not None})
    return folder


def _edge_direction(pixels: torch.Tensor) -> torch.Tensor:
    """Positive on level edges and negative on upright ones, whichever side is the lighter.

    The input rarely tells whether a frame is lighter or darker than its wall, so the other losses average the two
    and draw no frame. Half the size forgives an edge that is a pixel out.
    """
    levels = avg_pool2d(pixels, 2) * 127.5
    down = levels[:, :, 2:, 1:-1] - levels[:, :, :-2, 1:-1]
    across = levels[:, :, 1:-1, 2:] - levels[:, :, 1:-1, :-2]
    # The root makes faint edges count too.
    level, upright = ((change.abs().amax(dim=1) / 2 + 2).sqrt() for change in (down, across))
    return level - upright


def _local_contrast(pixels: torch.Tensor) -> torch.Tensor:
    """How much neighbouring pixels differ, downwards and across, in each patch. Blur cannot match it."""
    steps = [pixels.diff(dim=axis)[:, :, : pixels.shape[2] - 1, : pixels.shape[3] - 1] for axis in (2, 3)]
    return avg_pool2d(torch.stack([step.abs().mean(dim=1) for step in steps], dim=1), 16, ceil_mode=True)


def _inputs_and_target(example: Example) -> list[View]:
    return [*example.input_views(), example.views()["target"]]


def colour_hints(training: Sequence[Example], encoded: Encoded) -> dict[str, torch.Tensor]:
    """By item: the part of its target's overall colour that neither its caption nor its inputs' colours explain.

    A drawing does not say whether a house is blue. Left to itself, the model learns each house's colour by heart and
    then guesses wildly for new ones. Told it through the noise, it need not, and plain noise gives the usual colour.
    """
    by_caption, hints = defaultdict(list), dict[str, torch.Tensor]()
    for example in training:
        by_caption[example.caption].append(example)
    for examples in by_caption.values():
        *inputs, targets = (
            np.stack([encoded.picture(view).numpy().mean(axis=(1, 2), dtype=float) for view in views])
            for views in zip(*map(_inputs_and_target, examples), strict=True)
        )
        known = np.column_stack([*inputs, np.ones(len(targets))])
        unexplained = targets - known @ np.linalg.lstsq(known, targets)[0]
        # A further input may be there to give the colour, and would be ignored if the hint gave that away.
        if len(inputs) == 1 and unexplained.var(axis=0).sum() > _CHANCE_FIT * targets.var(axis=0).sum():
            unexplained = targets - targets.mean(axis=0)
        hints |= {one.item.key: torch.tensor(rest).float() for one, rest in zip(examples, unexplained, strict=True)}
    return hints


def colourings(training: Sequence[Example], encoded: Encoded, patch: int) -> list[torch.Tensor]:
    """Hints that the model was trained with, each as unlike the usual colour and those before it as can be.

    Its noise hardly changes what a direct model draws, so these are what can make variations differ.
    """
    # A caption's only example has no hint, so those that share one come first.
    counts = Counter(example.caption for example in training)
    few = sorted(training, key=lambda example: -counts[example.caption])[: _JUDGED_FOR_COLOURINGS * patch**2]
    encoded.encode_pictures(view for example in few for view in _inputs_and_target(example))
    hints = torch.stack([*colour_hints(few, encoded).values()])
    apart, found = hints.norm(dim=1), []
    while apart.max() > 1e-3:
        found.append(hint := hints[apart.argmax()])
        apart = apart.minimum((hints - hint).norm(dim=1))
    return found


class Direct:
    def __init__(
        self, context: Context[PairsSettings], family: Family, encoded: Encoded, training: Sequence[Example]
    ) -> None:
        self.settings, self.family, self.encoded = context.settings, family, encoded
        self.perceptual: Perceptual | None = None
        self.notes: list[str] = []
        self.hints = colour_hints(training, encoded) if self.settings.colour_hint else {}
        family.keeps_vae = True
        if self.settings.perceptual:
            if folder := _perceptual_folder(context):
                self.perceptual = Perceptual(folder).to(family.device)
            else:
                self.notes.append(
                    f"The perceptual network {self.settings.perceptual_model} could not be downloaded, so this run "
                    "trains without it and its pictures will be poorer. For better ones, go online and start a new run."
                )

    def batch(self, examples: Sequence[Example], decoded: bool = True) -> DirectBatch:
        loaded = load_examples(examples, self.family, self.encoded)
        pixels = loaded.pixels if decoded else None
        noise = loaded.noise
        if examples[0].item.key in self.hints:  # which no held-out example is
            hints = torch.stack([self.hints[example.item.key] for example in examples])
            noise = noise + to_device(hints, self.family.device)[:, :, None, None]
        return DirectBatch(noise, loaded.conditioning, loaded.clean, pixels, loaded.mask, loaded.weights)

    def _decode(self, latents: torch.Tensor) -> torch.Tensor:
        with self.family.vae() as vae:
            # Previews turn slicing on. It rounds differently, and a resumed run may not have drawn one yet.
            vae.disable_slicing()
            if self.settings.checkpointed and not vae.is_gradient_checkpointing:
                vae.enable_gradient_checkpointing()
            return self.family.decode(vae, latents.contiguous(memory_format=torch.channels_last))

    def losses(self, batch: DirectBatch) -> dict[str, torch.Tensor]:
        """The weighted parts of the loss, each with a value for every example."""
        latents, settings = self.family.draw_in_one_step(batch.noise, batch.conditioning), self.settings
        if batch.pixels is None:
            return {"loss_latents": masked_mean((latents - batch.latents) ** 2, batch.mask)}
        drawn = self._decode(latents)
        # The plain error keeps a gentle edit exact. The squared one keeps a guessed colour near the likeliest.
        error = drawn - batch.pixels
        parts = {"loss_pixels": masked_mean(error.abs() + _SQUARED_WEIGHT * error**2, batch.mask)}
        # Outside the mask the target stands in, so that nothing is learnt there.
        drawn = batch.pixels + error * batch.mask
        for name, weight, measure in (
            ("loss_edges", settings.edge_weight, _edge_direction),
            ("loss_contrast", settings.contrast_weight, _local_contrast),
        ):
            parts[name] = weight * (measure(drawn) - measure(batch.pixels)).abs().flatten(1).mean(dim=1)
        if self.perceptual:
            with torch.autocast(self.family.device, enabled=False):  # a Gram matrix overflows in fp16
                features, texture = self.perceptual(drawn, batch.pixels)
            parts["loss_features"] = settings.feature_weight * features
            parts["loss_texture"] = settings.texture_weight * texture
        return parts
