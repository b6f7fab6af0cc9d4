"""SDXL, and the starter base, which is a miniature of it."""

from collections.abc import Mapping
from typing import Any, ClassVar

import diffusers

from studio.models.diffusion import ldm, miniatures
from studio.models.diffusion.families.unet import UnetFamily
from studio.models.diffusion.family import Conditioning, Tensors
from studio.models.diffusion.updates import Update


class Sdxl(UnetFamily):
    lora_metadata: ClassVar[Mapping[str, str]] = {
        "ss_base_model_version": "sdxl_base_v1-0",
        "ss_network_module": "networks.lora",
        "modelspec.architecture": "stable-diffusion-xl-v1-base/lora",
    }
    pools_text = True

    @classmethod
    def miniature(cls) -> Any:
        (first, tokenizer), (second, _) = (
            miniatures.clip("CLIPTextModel", 8),
            miniatures.clip("CLIPTextModelWithProjection", 16),
        )
        unet = diffusers.UNet2DConditionModel(
            down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
            up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
            cross_attention_dim=24,
            use_linear_projection=True,
            addition_embed_type="text_time",
            addition_time_embed_dim=4,
            projection_class_embeddings_input_dim=40,
            **miniatures.UNET,
        )
        vae, scheduler = (
            diffusers.AutoencoderKL(scaling_factor=0.13025, **miniatures.VAE),
            diffusers.EulerDiscreteScheduler(**miniatures.BETAS),
        )
        return diffusers.StableDiffusionXLPipeline(vae, first, second, tokenizer, tokenizer, unet, scheduler)

    @property
    def no_prompt_is_zeros(self) -> bool:  # type: ignore[override]
        return bool(self.parts.index.get("force_zeros_for_empty_prompt", True))

    def extra_conditioning(self, conditioning: Conditioning) -> Tensors:
        return {
            "text_embeds": conditioning.text["pooled_prompt_embeds"].to(self.dtype),
            "time_ids": conditioning.geometry,
        }

    def kohya_updates(self, updates: Mapping[str, Update]) -> dict[str, Update]:
        # Only with SGM names does every loader map every SDXL layer.
        config = self.parts.config("unet")
        return {ldm.unet_module(name, config): update for name, update in updates.items()}

    def text_encoder_tensors(self, states: Mapping[str, Tensors]) -> Tensors:
        first = ldm.clip(states["text_encoder"], "conditioner.embedders.0.transformer")
        return first | ldm.open_clip(states["text_encoder_2"], "conditioner.embedders.1.model")
