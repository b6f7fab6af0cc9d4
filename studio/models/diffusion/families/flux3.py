"""FLUX 3 klein base: a flow-matching transformer that reads inputs as extra tokens. Its pipeline is a modular one."""

import logging
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from typing import Any, ClassVar

import diffusers
import torch
from diffusers.modular_pipelines.flux3 import before_denoise, encoders
from diffusers.modular_pipelines.flux3.image_processor import Flux3ImageProcessor
from PIL import Image

from studio.models.blocks import to_device
from studio.models.diffusion.catalog.flux3 import FLUX3
from studio.models.diffusion.comfy import Graph
from studio.models.diffusion.families.flow import (
    FlowFamily,
    comfy_references,
    comfy_sampling,
    comfy_texts,
    decode_normalised,
)
from studio.models.diffusion.families.flux3_miniature import Miniature
from studio.models.diffusion.family import Sampling, Snippet, Tensors, Usage, to_pixels
from studio.models.diffusion.updates import Update

# Each block logs a traceback as an exception passes through it, and Stop is such an exception.
logging.getLogger(diffusers.ModularPipeline.__module__).setLevel(logging.CRITICAL)

_LAST_TEXT_LAYER = 32
_ROPE_SCALE = before_denoise.Flux3PrepareLatentsStep().image_rope_scale
_NO_UPSAMPLER = (
    "The example gives the model the prompt as it is written, as training did. It leaves out FLUX 3's prompt "
    "upsampler, which would rewrite the prompt and could drop a trigger word."
)
_PROCESSOR = """
import transformers


class Processor(transformers.Qwen3VLProcessor):  # without its half for videos, which needs torchvision
    get_attributes = classmethod(lambda cls: ["image_processor", "tokenizer"])


def processor(spec):
    return Processor.from_pretrained(spec.pretrained_model_name_or_path, subfolder=spec.subfolder)

"""

# Patterns of diffusers' names for modules, and Black Forest Labs' names.
_NATIVE = {
    r"^x_embedders": "emb_in",
    r"^context_embedder": "txt_in",
    r"^timestep_embedder\.linear_1": "time_in.in_layer",
    r"^timestep_embedder\.linear_2": "time_in.out_layer",
    r"^mode_blocks": "content_mode_blocks",
    r"^single_transformer_blocks": "single_blocks",
    r"(_modulations\.\w+)\.linear$": r"\1.lin",
    r"^norm_out\.linear": "final_layer.image.adaLN_modulation.1",
    r"^proj_out": "final_layer.image.linear",
    r"attn\.to_([qkv])$": r"\1_proj",
    r"attn\.to_out\.0$": "attn_out",
    r"attn\.norm_q$": "norm.query_norm",
    r"attn\.norm_k$": "norm.key_norm",
    r"ff\.linear_(in|out)$": r"mlp_\1",
}


def _native(name: str) -> str:
    for pattern, native in _NATIVE.items():
        name = re.sub(pattern, native, name)
    return name


def _tokens(latents: torch.Tensor) -> torch.Tensor:
    return latents.flatten(2).transpose(1, 2)


def _position_ids(latents: torch.Tensor, number: int) -> torch.Tensor:
    """The result has the number 0, and the inputs count up from 1."""
    ids: torch.Tensor = before_denoise._prepare_image_ids(*latents.shape[2:], _ROPE_SCALE, -number)
    return ids


def _hide_progress(block: Any) -> None:
    """The pipeline's own method does not reach a loop that is inside a choice of blocks."""
    if hasattr(block, "set_progress_bar_config"):
        block.set_progress_bar_config(disable=True)
    for inner in block.sub_blocks.values():
        _hide_progress(inner)


def _pipeline_of(blocks: Any, **components: Any) -> Any:
    _hide_progress(blocks := deepcopy(blocks))  # those inside belong to the class
    pipeline = blocks.init_pipeline()
    pipeline.register_components(**components)
    return pipeline


class Flux3(FlowFamily):
    """Encoding and position ids are the work of the pipeline's own blocks, so they cannot drift from it."""

    layer_patterns: ClassVar[Mapping[str, str]] = FLUX3.layer_patterns
    lora_metadata: ClassVar[Mapping[str, str]] = {"modelspec.architecture": "Flux.3-klein/lora"}
    lora_as_peft: ClassVar[bool] = True
    patch: ClassVar[int] = 2

    @classmethod
    def miniature(cls) -> Any:
        return Miniature()

    @property
    def pipeline_name(self) -> str:
        return "Flux3ModularPipeline"

    def scheduler(self) -> Any:
        if "scheduler" in self.parts.names:
            return super().scheduler()
        return before_denoise.Flux3SetTimestepsStep().expected_components[0].create()

    def pipeline(self, vae: Any = None) -> Any:
        blocks = diffusers.Flux3AutoBlocks()
        del blocks.sub_blocks["prompt_upsampler"], blocks.sub_blocks["text_encoder"]
        return _pipeline_of(blocks, transformer=self.denoiser, vae=vae, scheduler=self.scheduler())

    def guidance_arguments(self, guidance: float) -> dict[str, float]:
        return {}  # a modular pipeline has a guider for that

    def sample(
        self, pipeline: Any, inputs: list[Image.Image], sampling: Sampling, arguments: dict[str, Any]
    ) -> list[Image.Image]:
        pipeline.register_components(guider=diffusers.ClassifierFreeGuidance(sampling.guidance))
        # The pipeline takes its precision from the first parameter. In a quantised model that is the LoRA's, in fp32.
        with self.casting("hidden_states", "encoder_hidden_states", "image_cond_hidden_states", "timestep"):
            return super().sample(pipeline, inputs, sampling, arguments)

    def as_sampled(self, latents: torch.Tensor) -> torch.Tensor:
        return _tokens(latents)

    @contextmanager
    def following(self, follow: float) -> Iterator[None]:
        """Attention to the inputs' tokens is multiplied by it. The model passes no mask on, so each block gets one."""
        mask: dict[str, torch.Tensor] = {}

        def measure(_: Any, given: Any, named: dict[str, Any]) -> None:
            before = len(named["txt_ids"]) + len(named["img_ids"])  # the inputs come last
            bias = named["hidden_states"].new_zeros(before + len(named["image_cond_ids"]), dtype=self.dtype)
            bias[before:] = math.log(follow) if follow else -math.inf
            mask["attention_mask"] = bias[None, None, None]

        def weigh(_: Any, given: Any, named: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
            return given, named | mask

        with ExitStack() as hooks:
            hooks.enter_context(self.denoiser.register_forward_pre_hook(measure, with_kwargs=True))
            for block in self.denoiser.single_transformer_blocks:
                hooks.enter_context(block.attn.register_forward_pre_hook(weigh, with_kwargs=True))
            yield

    def trim_text_encoder(self, encoder: Any) -> None:
        # The last hidden state is given after the final norm, and the pipeline wants that of layer 32 without it.
        del encoder.model.language_model.layers[_LAST_TEXT_LAYER:], encoder.model.visual
        encoder.model.language_model.norm = encoder.lm_head = torch.nn.Identity()

    def text_encoder(self, parts: dict[str, Any]) -> Callable[[str | None], Tensors]:
        embed = encoders.Flux3TextEncoderStep._get_qwen3_vl_prompt_embeds
        return lambda prompt: {
            "prompt_embeds": embed(parts["text_encoder"], parts["tokenizer"], prompt or "", self.device)
        }

    def _encode(self, vae: Any, pixels: torch.Tensor) -> torch.Tensor:
        encode = _pipeline_of(encoders.Flux3VaeEncoderStep(), vae=vae)
        latents: torch.Tensor = encode(condition_images=[pixels], output="image_cond_latents")[0][0]
        return latents

    def encode_target(self, vae: Any, image: Image.Image) -> torch.Tensor:
        return self._encode(vae, to_pixels(image))

    def encode_input(self, vae: Any, image: Image.Image) -> torch.Tensor:
        # The pipeline keeps a lone input whole up to four megapixels, and shrinks each of several to one.
        mode = "fill" if self.input_method.inputs == 1 else "crop"
        return self._encode(vae, Flux3ImageProcessor().preprocess(image, resize_mode=mode)[0])

    def decode(self, vae: Any, latents: torch.Tensor) -> torch.Tensor:
        return decode_normalised(vae, latents)

    def velocity(
        self, latents: torch.Tensor, sigmas: torch.Tensor, text: torch.Tensor, inputs: Sequence[torch.Tensor]
    ) -> torch.Tensor:
        references = {}
        if inputs:
            ids = torch.cat([_position_ids(input, number) for number, input in enumerate(inputs, 1)])
            references = {
                "image_cond_hidden_states": torch.cat([_tokens(input) for input in inputs], dim=1).to(self.dtype),
                "image_cond_ids": to_device(ids, self.device),
            }
        prediction: torch.Tensor = self.denoiser(
            hidden_states=_tokens(latents).to(self.dtype),
            timestep=sigmas,
            encoder_hidden_states=text,
            txt_ids=to_device(before_denoise.Flux3TextRoPEInputsStep._prepare_text_ids(text), self.device),
            img_ids=to_device(_position_ids(latents, 0), self.device),
            **references,
        ).sample
        return prediction.transpose(1, 2).reshape(latents.shape)

    def kohya_updates(self, updates: Mapping[str, Update]) -> dict[str, Update]:
        return {_native(name): update for name, update in updates.items()}

    def kohya_key(self, name: str) -> str:
        return f"diffusion_model.{name}"

    def single_file(self, states: Mapping[str, Tensors]) -> Tensors:
        weights = {key.removesuffix(".weight"): value for key, value in states["transformer"].items()}
        # diffusers keeps scale before shift here, and the original the reverse.
        weights["norm_out.linear"] = torch.cat(weights["norm_out.linear"].chunk(2)[::-1])
        return {
            f"{_native(name)}.{'scale' if '.norm_' in name else 'weight'}": value for name, value in weights.items()
        }

    def snippet(self, usage: Usage) -> Snippet:
        guider = f"diffusers.ClassifierFreeGuidance({usage.sampling.guidance})"
        return Snippet(
            options={"tokenizer": 'processor(pipe.get_component_spec("tokenizer"))', "guider": guider},
            before_loading=_PROCESSOR.splitlines(),
            blocks=[
                "blocks = diffusers.Flux3AutoBlocks()",
                'del blocks.sub_blocks["prompt_upsampler"]  # it would rewrite the prompt, and is a download of 19 GB',
            ],
            notes=[_NO_UPSAMPLER],
        )

    def workflow(self, usage: Usage) -> Graph:
        model, clip, vae = self.comfy_loaders(graph := Graph(), usage, "flux3")
        texts = comfy_references(graph, usage, comfy_texts(graph, usage, clip), vae)
        # ComfyUI's model has the pipeline's shift, which does not depend on the size.
        return comfy_sampling(graph, usage, model, texts, vae, "EmptyFlux2LatentImage")
