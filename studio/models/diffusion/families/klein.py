"""FLUX.2 klein: a flow-matching transformer that reads input pictures as extra tokens."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar, TypeVar

import diffusers
import torch
from PIL import Image

from studio.models.blocks import to_device
from studio.models.diffusion import lora, miniatures
from studio.models.diffusion.catalog import KLEIN_LAYERS
from studio.models.diffusion.comfy import Graph
from studio.models.diffusion.families.flow import (
    FlowFamily,
    comfy_references,
    comfy_sampling,
    comfy_texts,
    decode_normalised,
    fused_updates,
)
from studio.models.diffusion.family import Tensors, Usage, to_pixels
from studio.models.diffusion.parts import build_pipeline
from studio.models.diffusion.updates import Update
from studio.models.libraries import transformers

T = TypeVar("T")
_LAST_TEXT_LAYER = 27

# diffusers' names and Black Forest Labs'. Modules that share a name there are fused, in this order.
_TOP = {
    "x_embedder": "img_in",
    "context_embedder": "txt_in",
    "time_guidance_embed.timestep_embedder.linear_1": "time_in.in_layer",
    "time_guidance_embed.timestep_embedder.linear_2": "time_in.out_layer",
    "double_stream_modulation_img.linear": "double_stream_modulation_img.lin",
    "double_stream_modulation_txt.linear": "double_stream_modulation_txt.lin",
    "single_stream_modulation.linear": "single_stream_modulation.lin",
    "norm_out.linear": "final_layer.adaLN_modulation.1",
    "proj_out": "final_layer.linear",
}
_DOUBLE = {
    **dict.fromkeys(("attn.to_q", "attn.to_k", "attn.to_v"), "img_attn.qkv"),
    **dict.fromkeys(("attn.add_q_proj", "attn.add_k_proj", "attn.add_v_proj"), "txt_attn.qkv"),
    "attn.to_out.0": "img_attn.proj",
    "attn.to_add_out": "txt_attn.proj",
    "attn.norm_q": "img_attn.norm.query_norm",
    "attn.norm_k": "img_attn.norm.key_norm",
    "attn.norm_added_q": "txt_attn.norm.query_norm",
    "attn.norm_added_k": "txt_attn.norm.key_norm",
    "ff.linear_in": "img_mlp.0",
    "ff.linear_out": "img_mlp.2",
    "ff_context.linear_in": "txt_mlp.0",
    "ff_context.linear_out": "txt_mlp.2",
}
_SINGLE = {
    "attn.to_qkv_mlp_proj": "linear1",
    "attn.to_out": "linear2",
    "attn.norm_q": "norm.query_norm",
    "attn.norm_k": "norm.key_norm",
}


def _native(values: Mapping[str, T]) -> dict[str, list[T]]:
    """Groups values by the native name of their module."""
    placed = []
    for name, value in values.items():
        if match := re.fullmatch(r"(single_)?transformer_blocks\.(\d+)\.(.+)", name):
            kind, table = ("single", _SINGLE) if match[1] else ("double", _DOUBLE)
            placed.append((list(table).index(match[3]), f"{kind}_blocks.{match[2]}.{table[match[3]]}", value))
        else:
            placed.append((0, _TOP[name], value))
    grouped = defaultdict(list)
    for _, name, value in sorted(placed, key=lambda entry: entry[0]):
        grouped[name].append(value)
    return grouped


class Klein(FlowFamily):
    """Packing, position ids and normalisation are the pipeline's own functions, so they cannot drift from it."""

    layer_patterns: ClassVar[Mapping[str, str]] = KLEIN_LAYERS
    lora_metadata: ClassVar[Mapping[str, str]] = {
        "ss_base_model_version": "flux_2_klein_4b",
        "ss_network_module": "networks.lora_flux_2",
        "modelspec.architecture": "Flux.2-klein-4b/lora",
    }
    patch: ClassVar[int] = 2
    miniature_layers: ClassVar[int] = 1

    @classmethod
    def miniature(cls) -> Any:
        tokenizer = miniatures.qwen_tokenizer()
        text = transformers.Qwen3ForCausalLM(miniatures.qwen3_config(len(tokenizer)))
        vae = miniatures.flux_vae()
        transformer = diffusers.Flux2Transformer2DModel(
            in_channels=16,
            num_layers=cls.miniature_layers,
            num_single_layers=1,
            attention_head_dim=16,
            num_attention_heads=2,
            joint_attention_dim=12,
            timestep_guidance_channels=16,
            axes_dims_rope=(4, 4, 4, 4),
            guidance_embeds=False,
        )
        miniatures.make_steerable(transformer, vae)
        scheduler = diffusers.FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True)
        return diffusers.Flux2KleinPipeline(scheduler, vae, text, tokenizer, transformer)

    @property
    def pipeline_name(self) -> str:
        return "Flux2KleinPipeline"

    def pipeline(self, vae: Any = None) -> Any:
        parts = {"transformer": self.denoiser, "vae": vae, "scheduler": self.scheduler()}
        return build_pipeline(diffusers.Flux2KleinPipeline, is_distilled=not self.takes_guidance, **parts)

    def as_sampled(self, latents: torch.Tensor) -> torch.Tensor:
        tokens: torch.Tensor = diffusers.Flux2KleinPipeline._pack_latents(latents)
        return tokens

    def following(self, follow: float) -> AbstractContextManager[object]:
        """Attention to the input's tokens is multiplied by it. Scaling the tokens would show a greyer picture."""

        def weigh(_: Any, given: Any, named: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
            is_input = named["img_ids"][0, :, 0] > 0  # the first coordinate numbers the references
            bias = torch.where(is_input, math.log(follow) if follow else -math.inf, 0.0).to(self.dtype)
            bias = torch.nn.functional.pad(bias, (named["encoder_hidden_states"].shape[1], 0))
            return given, named | {"joint_attention_kwargs": {"attention_mask": bias[None, None, None]}}

        hook: AbstractContextManager[object] = self.denoiser.register_forward_pre_hook(weigh, with_kwargs=True)
        return hook

    @property
    def takes_guidance(self) -> bool:
        return not self.parts.index.get("is_distilled", False)

    def trim_text_encoder(self, encoder: Any) -> None:
        # The last hidden state is given after the final norm, and the pipeline wants that of layer 27 without it.
        del encoder.model.layers[_LAST_TEXT_LAYER:]
        encoder.model.norm = encoder.lm_head = torch.nn.Identity()

    def text_encoder(self, parts: dict[str, Any]) -> Callable[[str | None], Tensors]:
        pipeline = build_pipeline(diffusers.Flux2KleinPipeline, **parts)
        return lambda prompt: {"prompt_embeds": pipeline.encode_prompt(prompt or "", self.device)[0]}

    def encode_target(self, vae: Any, image: Image.Image) -> torch.Tensor:
        pipeline = build_pipeline(diffusers.Flux2KleinPipeline, vae=vae)
        latents: torch.Tensor = pipeline._encode_vae_image(to_pixels(image).to(self.device), None)[0]
        return latents

    def encode_input(self, vae: Any, image: Image.Image) -> torch.Tensor:
        # The pipeline shrinks a reference of over a megapixel, and a bucket can be slightly over.
        pipeline = build_pipeline(diffusers.Flux2KleinPipeline, vae=vae)
        if image.width * image.height > 1024**2:
            image = pipeline.image_processor._resize_to_target_area(image, 1024**2)
        width, height = (side - side % (2 * pipeline.vae_scale_factor) for side in image.size)
        pixels = pipeline.image_processor.preprocess(image, height=height, width=width, resize_mode="crop")
        latents: torch.Tensor = pipeline._encode_vae_image(pixels.to(self.device), None)[0]
        return latents

    def decode(self, vae: Any, latents: torch.Tensor) -> torch.Tensor:
        return decode_normalised(vae, latents)

    def velocity(
        self, latents: torch.Tensor, sigmas: torch.Tensor, text: torch.Tensor, inputs: Sequence[torch.Tensor]
    ) -> torch.Tensor:
        stock = diffusers.Flux2KleinPipeline
        tokens = torch.cat([stock._pack_latents(one) for one in (latents, *inputs)], dim=1)
        ids = stock._prepare_latent_ids(latents)
        length = ids.shape[1]
        if inputs:
            ids = torch.cat(
                [ids, stock._prepare_image_ids([one[:1] for one in inputs]).expand(len(ids), -1, -1)], dim=1
            )
        prediction: torch.Tensor = self.denoiser(
            hidden_states=tokens.to(self.dtype),
            timestep=sigmas,
            guidance=None,
            encoder_hidden_states=text,
            txt_ids=to_device(stock._prepare_text_ids(text), self.device),
            img_ids=to_device(ids.contiguous(), self.device),  # an expanded tensor cannot be pinned
        ).sample
        return prediction[:, :length].transpose(1, 2).reshape(latents.shape)

    def kohya_updates(self, updates: Mapping[str, Update]) -> dict[str, Update]:
        # Three Kronecker products do not make one, so a LoKr keeps q, k and v apart.
        return dict(updates) if lora.kind_of(updates.values()) == "lokr" else fused_updates(_native(updates))

    def kohya_key(self, name: str) -> str:
        """ComfyUI and diffusers both know diffusers' names as LyCORIS writes them."""
        return f"lycoris_{name.replace('.', '_')}" if "transformer_blocks" in name else super().kohya_key(name)

    def single_file(self, states: Mapping[str, Tensors]) -> Tensors:
        weights = {key.removesuffix(".weight"): value for key, value in states["transformer"].items()}
        # diffusers keeps scale before shift here, and the original the reverse.
        weights["norm_out.linear"] = torch.cat(weights["norm_out.linear"].chunk(2)[::-1])
        return {
            f"{name}.{'scale' if name.endswith('_norm') else 'weight'}": torch.cat(group)
            if len(group) > 1
            else group[0]
            for name, group in _native(weights).items()
        }

    def workflow(self, usage: Usage) -> Graph:
        model, clip, vae = self.comfy_loaders(graph := Graph(), usage, "flux2")
        texts = comfy_references(graph, usage, comfy_texts(graph, usage, clip), vae)
        return comfy_sampling(graph, usage, model, texts, vae, "EmptyFlux2LatentImage", "Flux2Scheduler")


class Klein9B(Klein):
    lora_metadata: ClassVar[Mapping[str, str]] = {
        **Klein.lora_metadata,
        "ss_base_model_version": "flux_2_klein_9b",
        "modelspec.architecture": "Flux.2-klein-9b/lora",
    }
    miniature_layers: ClassVar[int] = 8  # by which a folder is known for one of this size
