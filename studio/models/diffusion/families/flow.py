"""What the transformers share: flow matching, texts of any length, and inputs that are read as tokens."""

import re
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import diffusers
import torch
from PIL import Image

from studio.errors import InputError
from studio.models.diffusion.comfy import Graph, Link
from studio.models.diffusion.family import Conditioning, Family, Noised, Sampling, Snippet, Usage
from studio.models.diffusion.updates import Update


def fused_updates(grouped: Mapping[str, Sequence[Update]]) -> dict[str, Update]:
    """For the original code's layers, of which one may do the work of diffusers' q, k and v."""
    if any(name.endswith(".qkv") and len(group) != 3 for name, group in grouped.items()):
        raise InputError(
            "This LoRA adapts only some of q, k and v, which kohya's names cannot say. Export as diffusers."
        )
    return {name: first.stacked(*others) for name, (first, *others) in grouped.items()}


def comfy_inputs(graph: Graph, usage: Usage) -> list[Link]:
    """One that lines up is cropped to the result's shape, and a reference keeps its own."""
    return [
        graph.reference(input.size, position) if usage.is_reference(position) else graph.picture(input.size, position)
        for position, input in enumerate(usage.request.inputs)
    ]


def comfy_texts(graph: Graph, usage: Usage, clip: Link) -> list[Link]:
    """The prompt, and the empty one that guidance steers away from."""
    return [graph.add("CLIPTextEncode", clip=clip, text=text)[0] for text in (usage.request.prompt, "")]


def comfy_references(graph: Graph, usage: Usage, texts: list[Link], vae: Link) -> list[Link]:
    """The same texts, each with the latents of every input."""
    for picture in comfy_inputs(graph, usage):
        reference = graph.add("VAEEncode", pixels=picture, vae=vae)[0]
        texts = [graph.add("ReferenceLatent", conditioning=text, latent=reference)[0] for text in texts]
    return texts


def comfy_sampling(
    graph: Graph, usage: Usage, model: Link, texts: list[Link], vae: Link, empty: str, scheduler: str = ""
) -> Graph:
    """`empty` names the node for the latents, and `scheduler` one that goes by the size and not by the model."""
    (width, height), steps = usage.request.size, usage.sampling.steps
    guider = graph.add("CFGGuider", model=model, positive=texts[0], negative=texts[1], cfg=usage.sampling.guidance)
    if scheduler:
        sigmas = graph.add(scheduler, steps=steps, width=width, height=height)
    else:
        sigmas = graph.add("BasicScheduler", model=model, scheduler="simple", steps=steps, denoise=1.0)
    latents = graph.add(empty, width=width, height=height, batch_size=1)
    graph.sample_and_save(guider[0], sigmas[0], latents[0], vae, usage.request.seed)
    return graph


def decode_normalised(vae: Any, latents: torch.Tensor) -> torch.Tensor:
    """For FLUX.2's VAE, whose latents are folded in squares of two and then go through its batch norm."""
    spread = (vae.bn.running_var + vae.config.batch_norm_eps).sqrt()
    latents = latents * spread[:, None, None] + vae.bn.running_mean[:, None, None]
    pixels: torch.Tensor = vae.decode(torch.nn.functional.pixel_shuffle(latents, 2)).sample
    return pixels


def _usual_file(pattern: str) -> str:
    """What a pattern of file names leaves optional marks another variant, and so do all its choices but the first."""
    return re.sub(r"\([^()]*\)\?|\|[^()]*|[\\()]", "", pattern) + ".safetensors"


class FlowFamily(Family):
    """The noisy latents are (1 - sigma) * clean + sigma * noise, and the model predicts noise - clean."""

    @abstractmethod
    def velocity(
        self, latents: torch.Tensor, sigmas: torch.Tensor, text: torch.Tensor, inputs: Sequence[torch.Tensor]
    ) -> torch.Tensor:
        """One call of the denoiser, as its pipeline makes it. The result has the shape of `latents`."""

    def scheduler(self) -> Any:
        return diffusers.FlowMatchEulerDiscreteScheduler.from_config(self.parts.config("scheduler"))

    def add_noise(self, clean: torch.Tensor, noise: torch.Tensor, levels: torch.Tensor) -> Noised:
        levels = levels.clamp(1e-3, 1)
        mixed = torch.lerp(clean, noise, levels[:, None, None, None])
        return Noised(mixed, levels, noise - clean, ((1 - levels) / levels) ** 2, levels**-2)

    def at_sigma(self, clean: torch.Tensor, noise: torch.Tensor, sigma: float) -> torch.Tensor:
        return (1 - sigma) * clean + sigma * noise

    def predict(self, noised: Noised, conditioning: Conditioning) -> torch.Tensor:
        text, lengths = conditioning.text["prompt_embeds"].to(self.dtype), conditioning.text_lengths
        if len(set(lengths)) < 2:
            return self.velocity(noised.latents, noised.timesteps, text, conditioning.inputs).float()
        # Padding would be attended to, or would need a mask, which rules out the fastest attention.
        each = []
        for index, length in enumerate(lengths):
            one = slice(index, index + 1)
            inputs = [input[one] for input in conditioning.inputs]
            each.append(self.velocity(noised.latents[one], noised.timesteps[one], text[one, :length], inputs))
        return torch.cat(each).float()

    def draw_in_one_step(self, noise: torch.Tensor, conditioning: Conditioning) -> torch.Tensor:
        return noise - self.predict(Noised.pure(noise, noise.new_ones(len(noise))), conditioning)

    def batched(self, embeddings: list[torch.Tensor]) -> Any:
        return embeddings

    def sample(
        self, pipeline: Any, inputs: list[Image.Image], sampling: Sampling, arguments: dict[str, Any]
    ) -> list[Image.Image]:
        # One at a time: texts differ in length, and a list of pictures is taken as the inputs of a single result.
        generators, made = arguments["generator"], []
        batched = [name for name, value in arguments.items() if isinstance(value, list | torch.Tensor)]
        for index, generator in enumerate(generators):
            own = {name: arguments[name][index][None] for name in batched if name != "generator"}
            own["generator"] = [generator]
            made.append(self.draw(pipeline, inputs[index :: len(generators)], arguments | own))
        return made

    def draw(self, pipeline: Any, inputs: list[Image.Image], arguments: dict[str, Any]) -> Image.Image:
        """One call of the stock pipeline, with a batch of one."""
        image: Image.Image = pipeline(**({"image": inputs} if inputs else {}), **arguments).images[0]
        return image

    def casting(self, *names: str) -> AbstractContextManager[object]:
        """While it lasts, these of the denoiser's arguments come in its precision, whatever a pipeline passes."""

        def cast(_: Any, given: Any, named: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
            return given, named | {name: named[name].to(self.dtype) for name in names if named.get(name) is not None}

        hook: AbstractContextManager[object] = self.denoiser.register_forward_pre_hook(cast, with_kwargs=True)
        return hook

    def encode_input(self, vae: Any, image: Image.Image) -> torch.Tensor:
        raise InputError(f"{self.traits.title} reads no input picture.")

    def snippet(self, usage: Usage) -> Snippet:
        return Snippet()

    def comfy_loaders(self, graph: Graph, usage: Usage, clip_type: str) -> tuple[Link, Link, Link]:
        """The model with the export, the text encoder and the VAE, each from the user's own file if the run had one."""
        parts, traits, whole = self.parts, self.traits, usage.format == "checkpoint"
        base = parts.base.name if parts.file else _usual_file(traits.file_name)
        model = graph.add("UNETLoader", unet_name=usage.file if whole else base, weight_dtype="default")[0]
        if not whole:
            model = graph.add("LoraLoaderModelOnly", model=model, lora_name=usage.file, strength_model=1.0)[0]
        files = {
            name: parts.own_file_name(name) or _usual_file(part.file_name) for name, part in traits.other_parts.items()
        }
        clip = graph.add("CLIPLoader", clip_name=files["text_encoder"], type=clip_type)[0]
        return model, clip, graph.add("VAELoader", vae_name=files["vae"])[0]
