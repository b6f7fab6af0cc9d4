"""What a try can ask of a model beyond what a preview does."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from PIL import Image


@dataclass(frozen=True)
class Kept:
    """An earlier picture, of which only the mask's white parts are drawn anew. Both have the request's size."""

    picture: Image.Image
    mask: Image.Image


@dataclass(frozen=True)
class Steering:
    negative: str = ""
    follow: float = 1.0
    """How strongly the input is read."""
    noise_offset: torch.Tensor | None = None
    """A value for each latent channel, which is added to the starting noise."""
    kept: Kept | None = None


def blend_latents(scheduler: Any, mask: torch.Tensor, known: Callable[[torch.Tensor, float], torch.Tensor]) -> None:
    """After each step, puts `known(noise, sigma)` back outside the mask, so that the inside is drawn to fit it.

    This is blended latent diffusion (Avrahami, Fried and Lischinski). It goes into the scheduler's step because not
    every pipeline has a callback that may change the latents.
    """
    step, noise = scheduler.step, None

    @functools.wraps(step)  # pipelines read its signature
    def blended(prediction: torch.Tensor, timestep: Any, latents: torch.Tensor, **options: Any) -> tuple[torch.Tensor]:
        nonlocal noise
        if noise is None:
            noise = latents.float() / float(scheduler.sigmas[0])
        drawn = step(prediction, timestep, latents, **options)[0]
        return (torch.where(mask, drawn, known(noise, float(scheduler.sigmas[scheduler.step_index])).to(drawn.dtype)),)

    scheduler.step = blended
