"""Z-Image: a single-stream transformer that counts time from noise to picture, the other way from its scheduler."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import diffusers
import torch
from PIL import Image

from studio.models.diffusion import miniatures
from studio.models.diffusion.catalog.zimage import ZIMAGE_LAYERS
from studio.models.diffusion.comfy import Graph
from studio.models.diffusion.families.flow import FlowFamily, comfy_sampling, comfy_texts
from studio.models.diffusion.family import Tensors, Usage, to_pixels
from studio.models.diffusion.parts import build_pipeline
from studio.models.diffusion.updates import Update
from studio.models.libraries import transformers

# diffusers' names and the original's, which also fuses q, k and v.
_NATIVE = {
    "all_final_layer.2-1.": "final_layer.",
    "all_x_embedder.2-1.": "x_embedder.",
    ".attention.to_out.0.": ".attention.out.",
    ".attention.norm_q.": ".attention.q_norm.",
    ".attention.norm_k.": ".attention.k_norm.",
}


class ZImage(FlowFamily):
    layer_patterns: ClassVar[Mapping[str, str]] = ZIMAGE_LAYERS
    lora_metadata: ClassVar[Mapping[str, str]] = {
        "ss_base_model_version": "z_image",
        "ss_network_module": "networks.lora_zimage",
        "modelspec.architecture": "Z-Image/lora",
    }

    @classmethod
    def miniature(cls) -> Any:
        tokenizer = miniatures.qwen_tokenizer()
        text = transformers.Qwen3Model(config := miniatures.qwen3_config(len(tokenizer)))
        convolutions = {"use_quant_conv": False, "use_post_quant_conv": False}
        vae = diffusers.AutoencoderKL(scaling_factor=3.6, shift_factor=0.12, **convolutions, **miniatures.VAE)
        sizes = {"dim": 64, "n_layers": 1, "n_refiner_layers": 1, "n_heads": 2, "n_kv_heads": 2}
        transformer = diffusers.ZImageTransformer2DModel(
            in_channels=4, cap_feat_dim=config.hidden_size, axes_dims=[8, 12, 12], **sizes
        )
        for name, weight in transformer.named_parameters():
            if name.endswith("pad_token"):
                torch.nn.init.normal_(weight)
            elif name.startswith("all_final_layer"):  # a LoRA inside can steer the output only as far as it lets it
                weight.data *= 2
        scheduler = diffusers.FlowMatchEulerDiscreteScheduler(shift=6.0)
        return diffusers.ZImagePipeline(scheduler, vae, text, tokenizer, transformer)

    @property
    def pipeline_name(self) -> str:
        return "ZImagePipeline"

    def pipeline(self, vae: Any = None) -> Any:
        return build_pipeline(diffusers.ZImagePipeline, transformer=self.denoiser, vae=vae, scheduler=self.scheduler())

    def guidance_arguments(self, guidance: float) -> dict[str, float]:
        return {"guidance_scale": guidance - 1}  # it adds the difference to the prompt's prediction, not to the other

    def draw(self, pipeline: Any, inputs: list[Image.Image], arguments: dict[str, Any]) -> Image.Image:
        texts = {name: list(value) for name, value in arguments.items() if name.endswith("prompt_embeds")}
        return super().draw(pipeline, inputs, arguments | texts)

    def text_encoder(self, parts: dict[str, Any]) -> Callable[[str | None], Tensors]:
        pipeline = build_pipeline(diffusers.ZImagePipeline, **parts)
        return lambda prompt: {"prompt_embeds": pipeline.encode_prompt(prompt or "", self.device, False)[0][0][None]}

    def encode_target(self, vae: Any, image: Image.Image) -> torch.Tensor:
        raw = vae.encode(to_pixels(image).to(self.device)).latent_dist.mode()[0]
        latents: torch.Tensor = (raw - vae.config.shift_factor) * vae.config.scaling_factor
        return latents

    def decode(self, vae: Any, latents: torch.Tensor) -> torch.Tensor:
        pixels: torch.Tensor = vae.decode(latents / vae.config.scaling_factor + vae.config.shift_factor).sample
        return pixels

    def velocity(
        self, latents: torch.Tensor, sigmas: torch.Tensor, text: torch.Tensor, inputs: Sequence[torch.Tensor]
    ) -> torch.Tensor:
        frames = latents.to(self.dtype)[:, :, None]
        return -torch.stack(self.denoiser(list(frames), 1 - sigmas, list(text)).sample)[:, :, 0]

    def kohya_updates(self, updates: Mapping[str, Update]) -> dict[str, Update]:
        return dict(updates)

    def kohya_key(self, name: str) -> str:
        # Under "lora_unet_", ComfyUI knows only the fused qkv, and diffusers only q, k and v. Both know these names.
        return f"diffusion_model.{name}"

    def single_file(self, states: Mapping[str, Tensors]) -> Tensors:
        state, native = states["transformer"], {}
        for key, value in state.items():
            if ".to_q." in key:
                fused = [state[key.replace(".to_q.", f".to_{one}.")] for one in "qkv"]
                native[key.replace(".to_q.", ".qkv.")] = torch.cat(fused)
            elif ".to_k." not in key and ".to_v." not in key:
                native[next((key.replace(*names) for names in _NATIVE.items() if names[0] in key), key)] = value
        return native

    def workflow(self, usage: Usage) -> Graph:
        model, clip, vae = self.comfy_loaders(graph := Graph(), usage, "lumina2")
        model = graph.add("ModelSamplingAuraFlow", model=model, shift=self.scheduler().config.shift)[0]
        return comfy_sampling(graph, usage, model, comfy_texts(graph, usage, clip), vae, "EmptySD3LatentImage")
