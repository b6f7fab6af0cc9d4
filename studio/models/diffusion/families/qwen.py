"""Qwen-Image and Qwen-Image-Edit. The edit model reads an input twice: in its text encoder, and as extra tokens."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar
from unittest import mock

import diffusers
import torch
from diffusers.pipelines.qwenimage import pipeline_qwenimage_edit_plus as stock
from PIL import Image
from torch.nn.functional import pixel_shuffle, pixel_unshuffle

from studio.errors import InputError
from studio.models.diffusion.catalog.qwen import QWEN_LAYERS, TIMESTEP_ZERO
from studio.models.diffusion.comfy import Graph, Link
from studio.models.diffusion.families import qwen_miniature
from studio.models.diffusion.families.flow import FlowFamily, comfy_inputs, comfy_sampling, comfy_texts
from studio.models.diffusion.family import TILE, Snippet, Tensors, Usage, to_pixels
from studio.models.diffusion.parts import build_pipeline
from studio.models.diffusion.updates import Update

_TEXT_TOKENS = 512  # where a call of Qwen-Image's pipeline cuts a prompt; its `encode_prompt` alone allows more
_TOO_LARGE = (
    "The example holds the whole model on the card, which takes about 60 GB. With a smaller card and that much RAM, "
    "call `pipe.enable_sequential_cpu_offload()` before the picture is drawn, and take out `.to(device)`."
)
_OTHER_POSITIONS = (
    "ComfyUI tells the text encoder where each part of an input lies by row and column, and diffusers 0.43 tells it "
    "only their order. The run follows diffusers, so ComfyUI's pictures differ from its previews."
)


def _mean_and_spread(vae: Any, like: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    mean, spread = like.new_tensor([vae.config.latents_mean, vae.config.latents_std])[:, :, None, None]
    return mean, spread


def _size_for(image: Image.Image, area: int) -> dict[str, int]:
    width, height = stock.calculate_dimensions(area, image.width / image.height)
    return {"width": width, "height": height}


class Qwen(FlowFamily):
    """Its VAE is a video model's, to which a picture is a film of one frame."""

    layer_patterns: ClassVar[Mapping[str, str]] = QWEN_LAYERS
    lora_metadata: ClassVar[Mapping[str, str]] = {
        "ss_base_model_version": "qwen_image",
        "ss_network_module": "networks.lora_qwen_image",
        "modelspec.architecture": "Qwen-Image/lora",
    }
    patch: ClassVar[int] = 2

    @classmethod
    def miniature(cls) -> Any:
        return diffusers.QwenImagePipeline(**qwen_miniature.parts(zero_cond_t=False))

    @property
    def pipeline_name(self) -> str:
        return "QwenImagePipeline"

    def pipeline(self, vae: Any = None) -> Any:
        parts = {"transformer": self.denoiser, "vae": vae, "scheduler": self.scheduler()}
        return build_pipeline(getattr(diffusers, self.pipeline_name), **parts)

    def guidance_arguments(self, guidance: float) -> dict[str, float]:
        return {"true_cfg_scale": guidance}

    def as_sampled(self, latents: torch.Tensor) -> torch.Tensor:
        return latents.flatten(2).transpose(1, 2)

    def draw(self, pipeline: Any, inputs: list[Image.Image], arguments: dict[str, Any]) -> Image.Image:
        if "latents" in arguments:
            arguments = arguments | {"latents": self.as_sampled(arguments["latents"])}
        if arguments["num_inference_steps"] == 1:  # it would stretch the only level of noise by 0 / 0
            pipeline.scheduler.register_to_config(shift_terminal=None)
        return super().draw(pipeline, inputs, arguments)

    def enable_tiling(self, vae: Any) -> None:
        vae.enable_tiling(TILE, TILE, TILE * 3 // 4, TILE * 3 // 4)

    def trim_text_encoder(self, encoder: Any) -> None:
        encoder.lm_head = torch.nn.Identity()
        if not self.traits.text_sees_inputs:
            del encoder.model.visual

    def text_encoder(self, parts: dict[str, Any]) -> Callable[..., Tensors]:
        pipeline = build_pipeline(diffusers.QwenImagePipeline, **parts)
        return lambda prompt: {
            "prompt_embeds": pipeline.encode_prompt(prompt or "", self.device, max_sequence_length=_TEXT_TOKENS)[0]
        }

    def _encode(self, vae: Any, pixels: torch.Tensor) -> torch.Tensor:
        latents = vae.encode(pixels.to(self.device)[:, :, None]).latent_dist.mode()[0, :, 0]
        mean, spread = _mean_and_spread(vae, latents)
        return pixel_unshuffle((latents - mean) / spread, self.patch)

    def encode_target(self, vae: Any, image: Image.Image) -> torch.Tensor:
        return self._encode(vae, to_pixels(image))

    def decode(self, vae: Any, latents: torch.Tensor) -> torch.Tensor:
        mean, spread = _mean_and_spread(vae, latents)
        latents = pixel_shuffle(latents, self.patch) * spread + mean
        pixels: torch.Tensor = vae.decode(latents[:, :, None]).sample[:, :, 0]
        return pixels

    def velocity(
        self, latents: torch.Tensor, sigmas: torch.Tensor, text: torch.Tensor, inputs: Sequence[torch.Tensor]
    ) -> torch.Tensor:
        pictures = (latents, *inputs)
        prediction: torch.Tensor = self.denoiser(
            hidden_states=torch.cat([self.as_sampled(one) for one in pictures], dim=1).to(self.dtype),
            timestep=sigmas,
            encoder_hidden_states=text,
            img_shapes=[[(1, *one.shape[2:]) for one in pictures]] * len(latents),
        ).sample
        return prediction[:, : math.prod(latents.shape[2:])].transpose(1, 2).reshape(latents.shape)

    def kohya_updates(self, updates: Mapping[str, Update]) -> dict[str, Update]:
        return dict(updates)  # it was published in diffusers' format, so everyone has these names

    @property
    def _inputs_are_clean(self) -> bool:
        return bool(self.parts.config("transformer").get("zero_cond_t"))

    def single_file(self, states: Mapping[str, Tensors]) -> Tensors:
        return states["transformer"] | ({TIMESTEP_ZERO: torch.empty(0)} if self._inputs_are_clean else {})

    def snippet(self, usage: Usage) -> Snippet:
        snippet = Snippet(call={"negative_prompt": '""'}, notes=[_TOO_LARGE])  # without one, guidance is off
        if usage.sampling.steps == 1:
            snippet.after_loading.append("pipe.scheduler.register_to_config(shift_terminal=None)  # for a single step")
        return snippet

    def _comfy_texts(self, graph: Graph, usage: Usage, clip: Link, vae: Link) -> list[Link]:
        return comfy_texts(graph, usage, clip)

    def _shift(self, width: int, height: int) -> float:
        """Of the previews' schedule, which depends on their size."""
        config = self.scheduler().config
        if not config.use_dynamic_shifting:
            return float(config.shift)
        ends = (config.base_image_seq_len, config.max_image_seq_len, config.base_shift, config.max_shift)
        return round(math.exp(stock.calculate_shift(width * height // 16**2, *ends)), 2)

    def workflow(self, usage: Usage) -> Graph:
        graph, (width, height) = Graph(), usage.request.size
        model, clip, vae = self.comfy_loaders(graph, usage, "qwen_image")
        model = graph.add("ModelSamplingAuraFlow", model=model, shift=self._shift(width, height))[0]
        model = graph.add("CFGNorm", model=model, strength=1.0)[0]  # the pipeline, too, rescales after guidance
        return comfy_sampling(
            graph, usage, model, self._comfy_texts(graph, usage, clip, vae), vae, "EmptySD3LatentImage"
        )


class QwenEdit(Qwen):
    """Its pipeline brings each input to two fixed areas, whatever the size of the result, and so training does too."""

    lora_metadata: ClassVar[Mapping[str, str]] = {
        **Qwen.lora_metadata,
        "ss_base_model_version": "qwen_image_edit",
        "modelspec.architecture": "Qwen-Image-Edit-2511/lora",
    }

    @classmethod
    def miniature(cls) -> Any:
        parts = qwen_miniature.parts(zero_cond_t=True)
        return diffusers.QwenImageEditPlusPipeline(processor=qwen_miniature.processor(), **parts)

    @classmethod
    def in_miniature(cls) -> AbstractContextManager[object]:
        return mock.patch.multiple(stock, VAE_IMAGE_SIZE=128**2, CONDITION_IMAGE_SIZE=96**2)

    @property
    def pipeline_name(self) -> str:
        return "QwenImageEditPlusPipeline"

    def text_encoder(self, parts: dict[str, Any]) -> Callable[..., Tensors]:
        pipeline = build_pipeline(diffusers.QwenImageEditPlusPipeline, **parts)
        placeholders = pipeline.processor.image_token, pipeline.processor.video_token

        def encode(prompt: str | None, inputs: Sequence[Image.Image] = ()) -> Tensors:
            if held := next((token for token in placeholders if token in (prompt or "")), None):
                raise InputError(f"A prompt holds {held}, which {self.traits.title} takes for a picture. Take it out.")
            seen = [
                pipeline.image_processor.resize(input, **_size_for(input, stock.CONDITION_IMAGE_SIZE))
                for input in inputs
            ]
            return {"prompt_embeds": pipeline.encode_prompt(prompt or "", seen or None, self.device)[0]}

        return encode

    def encode_input(self, vae: Any, image: Image.Image) -> torch.Tensor:
        processor = build_pipeline(diffusers.QwenImageEditPlusPipeline, vae=vae).image_processor
        return self._encode(vae, processor.preprocess(image, **_size_for(image, stock.VAE_IMAGE_SIZE)))

    def draw(self, pipeline: Any, inputs: list[Image.Image], arguments: dict[str, Any]) -> Image.Image:
        # The pipeline leaves the inputs' latents in the precision of the VAE, which here is always fp32.
        with self.casting("hidden_states"):
            return super().draw(pipeline, inputs, arguments)

    def snippet(self, usage: Usage) -> Snippet:
        snippet = super().snippet(usage)
        snippet.options["processor"] = "None"
        snippet.before_loading += [
            "import transformers",
            "",
            "",
            "class Processor(transformers.Qwen2VLProcessor):  # without its half for videos, which needs torchvision",
            '    get_attributes = classmethod(lambda cls: ["image_processor", "tokenizer"])',
            "",
        ]
        snippet.after_loading.append(
            'pipe.processor = Processor.from_pretrained(pipe.name_or_path, subfolder="processor")'
        )
        snippet.notes.append(_OTHER_POSITIONS)
        return snippet

    def _comfy_texts(self, graph: Graph, usage: Usage, clip: Link, vae: Link) -> list[Link]:
        inputs = {f"image{number}": link for number, link in enumerate(comfy_inputs(graph, usage), 1)}
        # The file's own mark would do, but not every copy of the model has kept it.
        method = "index_timestep_zero" if self._inputs_are_clean else "index"
        texts = [
            graph.add("TextEncodeQwenImageEditPlus", clip=clip, prompt=prompt, vae=vae, **inputs)[0]
            for prompt in (usage.request.prompt, "")
        ]
        return [
            graph.add("FluxKontextMultiReferenceLatentMethod", conditioning=text, reference_latents_method=method)[0]
            for text in texts
        ]
