"""Saves the families' tiny random pipelines, and ControlNets for them."""

import functools
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import diffusers
import torch

from studio.models.diffusion.catalog import FAMILIES
from studio.models.diffusion.family import family_class

BUILDERS = {traits.name: family_class(traits).miniature for traits in FAMILIES}


def in_miniature(base: str | None) -> AbstractContextManager[object]:
    """What to train and draw under, if this names a family."""
    return next((family_class(traits).in_miniature() for traits in FAMILIES if traits.name == base), nullcontext())


class Bases:
    """Each is saved under `root` when it is first asked for."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.folder = functools.cache(self._folder)
        self.controlnet = functools.cache(self._controlnet)

    def _folder(self, family: str) -> Path:
        torch.manual_seed(0)
        BUILDERS[family]().save_pretrained(self.root / f"tiny-{family}")
        return self.root / f"tiny-{family}"

    def _controlnet(self, family: str) -> Path:
        torch.manual_seed(0)
        unet = diffusers.UNet2DConditionModel.from_pretrained(self.folder(family) / "unet")
        model = diffusers.ControlNetModel.from_unet(unet, conditioning_embedding_out_channels=(4, 4, 4, 4))
        for weight in model.parameters():
            if not weight.any():  # a new ControlNet starts with no effect at all
                torch.nn.init.normal_(weight, std=0.2)
        model.save_pretrained(self.root / f"controlnet-{family}")
        return self.root / f"controlnet-{family}"
