"""Stable Diffusion 1.5."""

from collections.abc import Mapping
from typing import Any, ClassVar

import diffusers

from studio.models.diffusion import ldm, miniatures
from studio.models.diffusion.families.unet import UnetFamily
from studio.models.diffusion.family import Conditioning, Snippet, Tensors, Usage
from studio.models.diffusion.updates import Update


class Sd15(UnetFamily):
    lora_metadata: ClassVar[Mapping[str, str]] = {
        "ss_base_model_version": "sd_v1",
        "ss_network_module": "networks.lora",
        "modelspec.architecture": "stable-diffusion-v1/lora",
    }

    @classmethod
    def miniature(cls) -> Any:
        unet = diffusers.UNet2DConditionModel(
            down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
            up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
            cross_attention_dim=8,
            **miniatures.UNET,
        )
        scheduler = diffusers.PNDMScheduler(skip_prk_steps=True, steps_offset=1, **miniatures.BETAS)
        return diffusers.StableDiffusionPipeline(
            diffusers.AutoencoderKL(**miniatures.VAE),
            *miniatures.clip("CLIPTextModel", 8),
            unet,
            scheduler,
            None,
            None,
            requires_safety_checker=False,
        )

    def extra_conditioning(self, conditioning: Conditioning) -> None:
        return None

    def kohya_updates(self, updates: Mapping[str, Update]) -> dict[str, Update]:
        # kohya keeps diffusers' names for SD1.5, and diffusers raises on any others.
        return dict(updates)

    def text_encoder_tensors(self, states: Mapping[str, Tensors]) -> Tensors:
        return ldm.clip(states["text_encoder"], "cond_stage_model.transformer")

    def snippet(self, usage: Usage) -> Snippet:
        snippet = super().snippet(usage)
        snippet.options |= {"safety_checker": "None", "feature_extractor": "None"}
        return snippet
