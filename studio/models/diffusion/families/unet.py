"""What SDXL and SD1.5 share: a UNet that predicts noise or velocity, and both ways to read an input."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import diffusers
import numpy as np
import torch
from PIL import Image

from studio.errors import InputError
from studio.models.diffusion import clip_text, concat, controlnet, ldm
from studio.models.diffusion.bases import channels_problem
from studio.models.diffusion.catalog import UNET_LAYERS
from studio.models.diffusion.comfy import Graph, Link
from studio.models.diffusion.family import (
    Conditioning,
    Family,
    Noised,
    Request,
    Sampling,
    Snippet,
    Tensors,
    Text,
    Usage,
    to_pixels,
)
from studio.models.diffusion.parts import build_pipeline
from studio.models.diffusion.steering import Steering
from studio.models.diffusion.streaming import State
from studio.models.offloading import Placer


def _only(positions: Sequence[int], noised: Noised, conditioning: Conditioning) -> tuple[Noised, Conditioning]:
    """These examples of a batch. They are taken one by one, because a list as an index would wait for the card."""

    def rows(batch: torch.Tensor) -> torch.Tensor:
        return torch.stack([batch[position] for position in positions])

    return Noised.pure(rows(noised.latents), rows(noised.timesteps)), Conditioning(
        {name: rows(value) for name, value in conditioning.text.items()},
        None if conditioning.input is None else rows(conditioning.input),
        rows(conditioning.geometry),
        tuple(map(rows, conditioning.more_inputs)),
        tuple(conditioning.text_lengths[position] for position in positions),
    )


class UnetFamily(Family):
    layer_patterns: ClassVar[Mapping[str, str]] = UNET_LAYERS
    no_prompt_is_zeros = False
    pools_text: ClassVar[bool] = False
    """As in SDXL, the UNet reads each encoder's last layer but one, and the last encoder's summary."""

    @abstractmethod
    def extra_conditioning(self, conditioning: Conditioning) -> Tensors | None: ...

    @abstractmethod
    def text_encoder_tensors(self, states: Mapping[str, Tensors]) -> Tensors: ...

    @property
    def pipeline_name(self) -> str:
        input_method = "ControlNet" if self.input_method.controlnet else "InstructPix2Pix" if self.concatenates else ""
        return f"{self.traits.pipeline_prefix}{input_method}Pipeline"

    def load_denoiser(self, dtype: torch.dtype) -> Any:
        unet = super().load_denoiser(dtype)
        inputs = self.input_method.inputs if self.concatenates else 0
        if problem := channels_problem(self.parts.base.name, unet.config.in_channels, inputs):
            raise InputError(problem)
        concat.widen(unet, inputs)
        return unet

    def unread_denoiser(self, dtype: torch.dtype) -> tuple[Any, State]:
        unet, state = super().unread_denoiser(dtype)
        if self.concatenates:
            first, inputs = f"{concat.LAYER}.weight", self.input_method.inputs
            if problem := channels_problem(self.parts.base.name, unet.config.in_channels, inputs):
                raise InputError(problem)
            concat.widen(unet, inputs)
            state[first] = concat.widened(state[first], inputs)
        return unet, state

    @cached_property
    def clip(self) -> clip_text.ClipText:
        tokenizers = [self.parts.load(name) for name in self.text_parts if name.startswith("tokenizer")]
        return clip_text.ClipText(tokenizers, self.pools_text, self.no_prompt_is_zeros, self.truncates_prompts)

    def text_encoder(self, parts: dict[str, Any]) -> Callable[[str | None], Tensors]:
        encoders = [part for name, part in parts.items() if name.startswith("text_encoder")]
        return lambda prompt: self.clip.embedding(encoders, self.clip.tokens(prompt), self.device)

    def encode_texts(self, prompts: Sequence[Text]) -> Iterator[Tensors]:
        if not self.trains_text:
            return super().encode_texts(prompts)
        return (self.clip.tokens(prompt if isinstance(prompt, str) else None) for prompt in prompts)

    def text_variant(self) -> tuple[object, ...]:
        chunks = () if self.truncates_prompts else ("in chunks",)
        return *super().text_variant(), *chunks, *(("tokens",) if self.trains_text else ())

    def text_length(self, encoded: Tensors) -> int:
        return len(encoded["tokens"]) if self.trains_text else super().text_length(encoded)

    @torch.no_grad()
    def generate(
        self,
        requests: Sequence[Request],
        texts: Mapping[Any, Tensors],
        sampling: Sampling,
        steering: Steering | None = None,
    ) -> list[Image.Image]:
        """The pipeline takes texts of one length, so prompts of several are drawn in turn."""
        made: dict[int, Image.Image] = {}
        pairs = [self.texts_of(request, steering.negative if steering else "") for request in requests]
        for positions in clip_text.passes([self.text_length(texts[prompt]) for prompt, _ in pairs]).values():
            wanted = {text: texts[text] for position in positions for text in pairs[position]}
            if self.trains_text:
                encoders = [*self.text_encoders.values()]
                batches = {text: self.clip.embedding(encoders, one, self.device) for text, one in wanted.items()}
                wanted = {text: {name: value[0] for name, value in one.items()} for text, one in batches.items()}
            drawn = super().generate([requests[at] for at in positions], clip_text.evened(wanted), sampling, steering)
            made |= dict(zip(positions, drawn, strict=True))
        return [made[position] for position in range(len(requests))]

    @cached_property
    def _controlnet(self) -> Any:
        name, place = self.input_method.controlnet, Placer(self.device, offload_share=self.offload_share)
        return controlnet.load(name, self.denoiser, self.dtype, self.parts.progress, place=place).to(self.device)

    @cached_property
    def _schedule_changes(self) -> dict[str, Any]:
        # Trailing steps start from full noise, as ComfyUI's sgm_uniform does.
        changes: dict[str, Any] = {"timestep_spacing": "trailing", "use_karras_sigmas": False}
        # A single file states these in its header, which diffusers does not read.
        if self.parts.base.v_prediction:
            changes["prediction_type"] = "v_prediction"
        if self.parts.base.zero_terminal_snr:
            changes["rescale_betas_zero_snr"] = True
        return changes

    @cached_property
    def _noiser(self) -> Any:
        config = self.parts.config("scheduler")
        if "beta_start" not in config or config.get("prediction_type", "epsilon") not in ("epsilon", "v_prediction"):
            raise InputError(
                f"The base {self.parts.base.name} uses {config.get('_class_name')}, which Diptych cannot train with."
            )
        return diffusers.DDPMScheduler.from_config(config | self._schedule_changes)

    @property
    def _predicts_velocity(self) -> bool:
        return bool(self._noiser.config.prediction_type == "v_prediction")

    def scheduler(self) -> Any:
        return diffusers.EulerDiscreteScheduler.from_config(self.parts.config("scheduler") | self._schedule_changes)

    def input_parts(self) -> dict[str, Any]:
        return {"controlnet": self._controlnet} if self.input_method.controlnet else {}

    def unread_input_parts(self, dtype: torch.dtype) -> dict[str, tuple[Any, State]]:
        name = self.input_method.controlnet
        return {"controlnet": controlnet.unread(name, dtype, self.parts.progress)} if name else {}

    def pipeline(self, vae: Any = None) -> Any:
        parts = self.input_parts()
        return build_pipeline(
            getattr(diffusers, self.pipeline_name), unet=self.denoiser, vae=vae, scheduler=self.scheduler(), **parts
        )

    def _input_arguments(self, sampling: Sampling) -> dict[str, float]:
        if self.input_method.controlnet:
            return {"controlnet_conditioning_scale": float(self.input_method.strength)}
        return {"image_guidance_scale": sampling.image_guidance} if self.concatenates else {}

    @contextmanager
    def following(self, follow: float) -> Iterator[None]:
        if self.concatenates:
            with concat.weighted(self.denoiser, follow):
                yield
            return
        trained = self.input_method
        self.input_method = replace(trained, strength=trained.strength * follow)
        try:
            yield
        finally:
            self.input_method = trained

    @property
    def takes_guidance(self) -> bool:
        return self.denoiser.config.time_cond_proj_dim is None

    def sample(
        self, pipeline: Any, inputs: list[Image.Image], sampling: Sampling, arguments: dict[str, Any]
    ) -> list[Image.Image]:
        if inputs:
            arguments["image"] = [controlnet.prepare(image, self.input_method.preparation) for image in inputs]
        if self.input_method.inputs > 1:
            concat.read_several(pipeline, self.input_method.inputs)
        return list(pipeline(**arguments, **self._input_arguments(sampling)).images)

    def _mode(self, vae: Any, image: Image.Image) -> torch.Tensor:
        latents: torch.Tensor = vae.encode(to_pixels(image).to(self.device)).latent_dist.mode()[0]
        return latents

    def encode_target(self, vae: Any, image: Image.Image) -> torch.Tensor:
        return self._mode(vae, image) * float(vae.config.scaling_factor)

    def encode_input(self, vae: Any, image: Image.Image) -> torch.Tensor:
        if self.input_method.controlnet:
            return torch.from_numpy(np.array(controlnet.prepare(image, self.input_method.preparation))).permute(2, 0, 1)
        # Without the scaling factor: that is what ComfyUI and diffusers feed an 8-channel UNet.
        return self._mode(vae, image)

    def decode(self, vae: Any, latents: torch.Tensor) -> torch.Tensor:
        pixels: torch.Tensor = vae.decode(latents / vae.config.scaling_factor).sample
        return pixels

    @cached_property
    def _highest_sigma(self) -> float:
        return float(self.scheduler().init_noise_sigma)

    def draw_in_one_step(self, noise: torch.Tensor, conditioning: Conditioning) -> torch.Tensor:
        # Euler's step from its highest sigma to zero, where the sample is sigma times the noise.
        sigma = self._highest_sigma
        spread = math.hypot(sigma, 1)
        last = noise.new_full((len(noise),), self._noiser.config.num_train_timesteps - 1)
        prediction = self.predict(Noised.pure(noise * (sigma / spread), last), conditioning)
        if self._predicts_velocity:
            return noise * (sigma / spread**2) - prediction * (sigma / spread)
        return sigma * (noise - prediction)

    def add_noise(self, clean: torch.Tensor, noise: torch.Tensor, levels: torch.Tensor) -> Noised:
        count = self._noiser.config.num_train_timesteps
        timesteps = (levels * count).long().clamp(max=count - 1)
        noisy = self._noiser.add_noise(clean, noise, timesteps)
        signal = self._noiser.alphas_cumprod.to(clean.device)[timesteps]
        snr = signal / (1 - signal)
        if self._predicts_velocity:
            return Noised(noisy, timesteps, self._noiser.get_velocity(clean, noise, timesteps), snr, snr + 1)
        return Noised(noisy, timesteps, noise, snr, snr)

    def predict(self, noised: Noised, conditioning: Conditioning) -> torch.Tensor:
        """The UNet never sees the padding of a shorter text, so an example's result does not depend on its batch."""
        lengths = conditioning.text_lengths
        if self.trains_text:
            text = self.clip.embeddings([*self.text_encoders.values()], conditioning.text, lengths)
            conditioning = replace(conditioning, text=text)
        if len(set(lengths)) < 2:
            return self._predict(noised, conditioning)
        found: dict[int, torch.Tensor] = {}
        for length, positions in clip_text.passes(lengths).items():
            some, own = _only(positions, noised, conditioning)
            texts = zip(own.text["prompt_embeds"], own.text_lengths, strict=True)
            even = torch.stack([clip_text.repeated(text[:used], length) for text, used in texts])
            predicted = self._predict(some, replace(own, text=own.text | {"prompt_embeds": even}))
            found |= dict(zip(positions, predicted, strict=True))
        return torch.stack([found[position] for position in range(len(lengths))])

    def _predict(self, noised: Noised, conditioning: Conditioning) -> torch.Tensor:
        latents, input = noised.latents.to(self.dtype), conditioning.input
        shared: dict[str, Any] = {
            "encoder_hidden_states": conditioning.text["prompt_embeds"].to(self.dtype),
            "added_cond_kwargs": self.extra_conditioning(conditioning),
        }
        if input is not None and self.input_method.controlnet:
            with torch.no_grad():
                hint = (input / 255).to(self.dtype)
                read = self._controlnet(
                    latents,
                    noised.timesteps,
                    controlnet_cond=hint,
                    conditioning_scale=self.input_method.strength,
                    **shared,
                )
            shared["down_block_additional_residuals"] = read.down_block_res_samples
            shared["mid_block_additional_residual"] = read.mid_block_res_sample
        elif input is not None:
            latents = torch.cat([latents, *(one.to(self.dtype) for one in conditioning.inputs)], dim=1)
        prediction: torch.Tensor = self.denoiser(latents, noised.timesteps, **shared).sample
        return prediction.float()

    def single_file(self, states: Mapping[str, Tensors]) -> Tensors:
        # ComfyUI and Forge take the mere presence of these two as the setting.
        marks = {"v_pred": self._predicts_velocity, "ztsnr": self._noiser.config.rescale_betas_zero_snr}
        return {
            **ldm.unet(states["unet"], self.parts.config("unet")),
            **ldm.vae(states["vae"], len(self.parts.config("vae")["block_out_channels"])),
            **self.text_encoder_tensors(states),
            **{name: torch.zeros(0) for name, present in marks.items() if present},
        }

    def snippet(self, usage: Usage) -> Snippet:
        snippet = Snippet(call={k: repr(v) for k, v in self._input_arguments(usage.sampling).items()})
        changes = ", ".join(f"{key}={value!r}" for key, value in self._schedule_changes.items())
        snippet.after_loading.append(
            f"pipe.scheduler = diffusers.EulerDiscreteScheduler.from_config(pipe.scheduler.config, {changes})"
        )
        if self.input_method.controlnet:
            path = Path(self.input_method.controlnet)
            name, loader = (
                path.name if path.is_absolute() else self.input_method.controlnet,
                "single_file" if path.is_file() else "pretrained",
            )
            if usage.format != "merged":  # which includes it
                snippet.options["controlnet"] = f"diffusers.ControlNetModel.from_{loader}({name!r}, torch_dtype=dtype)"
                if path.is_absolute():
                    snippet.local_models.append(name)
            if self.input_method.preparation == "canny":
                snippet.packages.append("scikit-image")
            snippet.before_loading += controlnet.snippet_lines(self.input_method.preparation)
        elif self.concatenates and usage.format not in ("merged", "checkpoint"):
            snippet.after_loading += concat.widening_snippet(self.input_method.inputs)
        if self.input_method.inputs > 1:
            snippet.after_loading += concat.SEVERAL_SNIPPET
        snippet.encoding = self.clip.snippet(usage.request.prompt)
        return snippet

    def why_no_workflow(self) -> str:
        several = "ComfyUI knows extra channels for one input only, so there is no workflow for it."
        return several if self.input_method.inputs > 1 else ""

    def workflow(self, usage: Usage) -> Graph:
        graph, request, sampling, whole = Graph(), usage.request, usage.sampling, usage.format == "checkpoint"
        base = Path(self.parts.base.name).name.removesuffix(".safetensors")
        if self.concatenates:
            base += "-widened"
        checkpoint = graph.add("CheckpointLoaderSimple", ckpt_name=usage.file if whole else f"{base}.safetensors")
        model, clip, vae = checkpoint[0], checkpoint[1], checkpoint[2]
        if not whole:
            loading = {"model": model, "lora_name": usage.file, "strength_model": 1.0}
            if self.trains_text:
                loader = graph.add("LoraLoader", **loading, clip=clip, strength_clip=1.0)
                model, clip = loader[0], loader[1]
            else:
                model = graph.add("LoraLoaderModelOnly", **loading)[0]
            if own := self.parts.own_file_name("vae"):
                vae = graph.add("VAELoader", vae_name=own)[0]
        if self._predicts_velocity:
            zsnr = self._noiser.config.rescale_betas_zero_snr
            model = graph.add("ModelSamplingDiscrete", model=model, sampling="v_prediction", zsnr=zsnr)[0]
        positive, negative = (graph.add("CLIPTextEncode", clip=clip, text=text)[0] for text in (request.prompt, ""))
        if self.no_prompt_is_zeros:
            negative = graph.add("ConditioningZeroOut", conditioning=negative)[0]
        if self.concatenates:
            picture = graph.picture(request.size, crop="disabled" if usage.is_reference(0) else "center")
            edit = graph.add(
                "InstructPixToPixConditioning",
                positive=positive,
                negative=negative,
                vae=vae,
                pixels=picture,
            )
            # diffusers ignores both scales when the text's is 1.
            scales = {
                "cfg_conds": sampling.guidance,
                "cfg_cond2_negative": sampling.image_guidance if sampling.guidance > 1 else 1.0,
            }
            guider = graph.add(
                "DualCFGGuider", model=model, cond1=edit[0], cond2=edit[1], negative=negative, style="regular", **scales
            )
            latents = edit[2]
        else:
            if self.input_method.controlnet:
                positive, negative = self._controlled(graph, positive, negative, request.size)
            guider = graph.add("CFGGuider", model=model, positive=positive, negative=negative, cfg=sampling.guidance)
            latents = graph.add("EmptyLatentImage", width=request.size[0], height=request.size[1], batch_size=1)[0]
        sigmas = graph.add("BasicScheduler", model=model, scheduler="sgm_uniform", steps=sampling.steps, denoise=1.0)
        graph.sample_and_save(guider[0], sigmas[0], latents, vae, request.seed)
        return graph

    def _controlled(self, graph: Graph, positive: Link, negative: Link, size: tuple[int, int]) -> tuple[Link, Link]:
        hint = graph.picture(size)
        if self.input_method.preparation == "canny":
            hint = graph.add("Canny", image=hint, low_threshold=0.2, high_threshold=0.4)[0]
        elif self.input_method.preparation == "invert":
            hint = graph.add("ImageInvert", image=hint)[0]
        name = Path(self.input_method.controlnet).name.removesuffix(".safetensors")
        applied = graph.add(
            "ControlNetApplyAdvanced",
            positive=positive,
            negative=negative,
            control_net=graph.add("ControlNetLoader", control_net_name=f"{name}.safetensors")[0],
            image=hint,
            strength=self.input_method.strength,
            start_percent=0.0,
            end_percent=1.0,
        )
        return applied[0], applied[1]
