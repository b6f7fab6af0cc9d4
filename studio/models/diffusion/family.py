"""The one interface behind which a family of image models lives."""

import gc
import hashlib
import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from diffusers.utils.torch_utils import randn_tensor
from PIL import Image

from studio import card
from studio.errors import InputError
from studio.files import digest_of
from studio.models import adapters
from studio.models.adapter_spec import Kind
from studio.models.diffusion.catalog import Traits
from studio.models.diffusion.comfy import Graph
from studio.models.diffusion.parts import Parts
from studio.models.diffusion.steering import Kept, Steering, blend_latents
from studio.models.diffusion.streaming import State
from studio.models.diffusion.updates import Update
from studio.models.offloading import Placer
from studio.models.quantisation import quantise

Tensors = dict[str, torch.Tensor]
TILE = 512
_TEXT_PARTS = ("text_encoder", "tokenizer", "processor")
_SMALL_ENCODER_BYTES = 100 * 10**6  # lost in the margin of any memory plan


@dataclass(frozen=True)
class InputMethod:
    """How the input pictures reach the model, if there are any."""

    reads_input: bool = False
    controlnet: str = ""
    preparation: str = "none"
    strength: float = 1.0
    inputs: int = 1


@dataclass(frozen=True)
class PromptWithInputs:
    """What a text encoder that sees the inputs is given."""

    prompt: str | None
    identity: str
    """Equal for equal pictures."""
    pictures: Callable[[], Sequence[Image.Image]] = field(compare=False, repr=False)


Text = str | PromptWithInputs | None
"""All that an embedding depends on. None is "no prompt"."""


@dataclass(frozen=True)
class Conditioning:
    text: Tensors
    """Shorter texts are padded with zeros."""
    input: torch.Tensor | None
    geometry: torch.Tensor
    """Original height and width, crop top and left, and final height and width."""
    more_inputs: tuple[torch.Tensor, ...] = ()
    text_lengths: tuple[int, ...] = ()
    """Of each example's text, without that padding."""

    @property
    def inputs(self) -> tuple[torch.Tensor, ...]:
        return () if self.input is None else (self.input, *self.more_inputs)


@dataclass(frozen=True)
class Noised:
    latents: torch.Tensor
    timesteps: torch.Tensor
    target: torch.Tensor
    snr: torch.Tensor
    clean_weight: torch.Tensor
    """How much the plain loss weighs an error in the clean picture; min-SNR caps this."""

    @classmethod
    def pure(cls, noise: torch.Tensor, timesteps: torch.Tensor) -> "Noised":
        """Where sampling starts: there is no picture in it, and so no target."""
        nothing = noise.new_zeros(len(noise))
        return cls(noise, timesteps, nothing, nothing, nothing)


@dataclass(frozen=True)
class Sampling:
    steps: int
    guidance: float
    image_guidance: float = 1.0


@dataclass(frozen=True)
class Request:
    prompt: str
    size: tuple[int, int]
    seed: int
    input: Image.Image | None = None
    more_inputs: tuple[Image.Image, ...] = ()

    @property
    def inputs(self) -> tuple[Image.Image, ...]:
        return (self.input, *self.more_inputs) if self.input else ()

    @property
    def shapes(self) -> tuple[tuple[int, int], ...]:
        """Requests that agree in these can be drawn together."""
        return self.size, *(input.size for input in self.inputs)


@dataclass(frozen=True)
class Usage:
    """One picture to make from an export, for its snippet and its workflow."""

    format: str
    file: str
    request: Request
    sampling: Sampling
    references: tuple[bool, ...] = ()
    """For each input, whether it is not meant to line up with the result."""
    adapter: Kind = "lora"

    def is_reference(self, position: int) -> bool:
        return position < len(self.references) and self.references[position]


@dataclass
class Snippet:
    """The family's share of an export's Python example."""

    options: dict[str, str] = field(default_factory=dict)
    before_loading: list[str] = field(default_factory=list)
    after_loading: list[str] = field(default_factory=list)
    call: dict[str, str] = field(default_factory=dict)
    packages: list[str] = field(default_factory=list)
    """What it imports beyond diffusers' own needs."""
    local_models: list[str] = field(default_factory=list)
    """The names of the user's own files that it loads."""
    notes: list[str] = field(default_factory=list)
    """Paragraphs for the card."""
    blocks: list[str] = field(default_factory=list)
    """For a modular pipeline, the lines that make its `blocks`. The `options` are then its components."""
    encoding: list[str] = field(default_factory=list)
    """Where the pipeline cannot take the prompt itself, lines that define `encode`, which gives its arguments."""


def to_pixels(image: Image.Image) -> torch.Tensor:
    return torch.from_numpy(np.array(image)).permute(2, 0, 1)[None].float() / 127.5 - 1


def to_image(pixels: torch.Tensor) -> Image.Image:
    return Image.fromarray(((pixels[0].float().clamp(-1, 1) + 1) * 127.5).round().byte().permute(1, 2, 0).cpu().numpy())


def _in_fp32(method: Callable[..., Any]) -> Callable[..., Any]:
    def call(values: torch.Tensor, *arguments: Any, **options: Any) -> Any:
        with torch.autocast(values.device.type, enabled=False):
            return method(values.float(), *arguments, **options)

    return call


class Family(ABC):
    layer_patterns: ClassVar[Mapping[str, str]]
    """For each choice of the `layers` setting, the modules that it means."""
    lora_metadata: ClassVar[Mapping[str, str]]
    lora_as_peft: ClassVar[bool] = False
    """Its `lora` export has peft's endings and no alpha, since diffusers knows none of kohya's for this family."""
    patch: ClassVar[int] = 1
    """The side of the squares of the VAE's latents that `encode_target` folds into channels."""

    def __init__(self, parts: Parts, input_method: InputMethod, device: str, dtype: torch.dtype) -> None:
        self.parts, self.input_method, self.device, self.dtype = parts, input_method, device, dtype
        self.traits = parts.traits
        self.text_parts = [name for name in parts.names if name.startswith(_TEXT_PARTS)]
        self.concatenates = (
            input_method.reads_input and not input_method.controlnet and self.traits.reads_input_by == "concat"
        )
        self.frozen_weights, self.tiled_vae = "full", False
        self.offload_share = 0.0
        self.keeps_vae = False
        """The VAE stays on the device, for a loss whose gradients flow back through it."""
        self.keeps_text_encoders = False
        """They stay loaded for the next prompt, if the memory plan has room for them beside a picture."""
        self.trains_text = False
        """The text encoders run at every step, so `encode_texts` gives tokens in place of embeddings."""
        self.truncates_prompts = False
        """CLIP reads only the first chunk of a text, as it did for runs of earlier releases."""
        self._encode_text: Callable[..., Tensors] | None = None
        self._denoiser: Any = None
        self._vae: Any = None
        self._placing: dict[str, Any] = {}

    @classmethod
    def miniature(cls) -> Any:
        """A tiny random pipeline of the real classes, which the self-test and the tests save and train on."""
        raise NotImplementedError

    @classmethod
    def in_miniature(cls) -> AbstractContextManager[object]:
        """While it lasts, the sizes that the stock pipeline fixes are tiny too, in the whole process."""
        return nullcontext()

    @cached_property
    def place(self) -> Placer:
        """For each module of a denoiser as it is loaded, so that a whole one never has to fit anywhere."""
        return Placer(self.device, self.frozen_weights, self.offload_share)

    @property
    def denoiser(self) -> Any:
        if self._denoiser is None:
            self._placing = {"place": self.place} if self.device != "meta" else {}
            try:
                loaded = self.load_denoiser(self.dtype)
            finally:
                self._placing = {}
            quantise(loaded, self.frozen_weights, self.device)  # for a family that loads in a way of its own
            self._denoiser = loaded.to(self.device)
        return self._denoiser

    def load_denoiser(self, dtype: torch.dtype) -> Any:
        """A fresh one, shaped for the input method. It is on the CPU, unless it is to be this family's `denoiser`."""
        return self.parts.load(self.traits.denoiser, dtype, **self._placing)

    def unread_denoiser(self, dtype: torch.dtype) -> tuple[Any, State]:
        """As `Parts.unread`, shaped for the input method."""
        return self.parts.unread(self.traits.denoiser, dtype)

    def replace_denoiser(self, denoiser: Any) -> None:
        """The old one is freed at once, because two may not fit."""
        had_one, self._denoiser = self._denoiser is not None, denoiser
        if had_one:
            gc.collect()  # checkpointed and compiled blocks refer to themselves

    @cached_property
    def text_encoders(self) -> dict[str, Any]:
        """Those that are trained, by their part's name. They stay beside the denoiser."""
        return self.load_text_encoders(self.parts)

    def load_text_encoders(self, parts: Parts) -> dict[str, Any]:
        place = Placer(self.device, offload_share=self.offload_share)
        names = self.traits.trainable_encoders if self.trains_text else ()
        return {name: parts.load(name, self.dtype, place=place).to(self.device) for name in names}

    def unload(self) -> None:
        """Frees the denoiser and the trained text encoders. They are loaded again when they are asked for."""
        vars(self).pop("text_encoders", None)
        self.replace_denoiser(None)

    def adapted_layers(self) -> dict[str, Any]:
        """The denoiser's by their own names, and a text encoder's behind its part's name."""
        return adapters.adapted_layers(self.denoiser) | adapters.adapted_layers(torch.nn.ModuleDict(self.text_encoders))

    def detach_adapter(self) -> None:
        for model in (self.denoiser, *self.text_encoders.values()):
            adapters.detach(model)

    @contextmanager
    def vae(self) -> Iterator[Any]:
        """On the device only while it is needed, and always in fp32: SDXL's overflows in fp16."""
        if self._vae is None:
            self._vae = self.parts.load("vae")
            if self.tiled_vae:
                self.enable_tiling(self._vae)
            self._vae.encode, self._vae.decode = _in_fp32(self._vae.encode), _in_fp32(self._vae.decode)
        try:
            yield self._vae.to(self.device)
        finally:
            if not self.keeps_vae:
                self._vae.to("cpu")

    def enable_tiling(self, vae: Any) -> None:
        """With tiles of `TILE` pixels."""
        vae.enable_tiling()
        shrink = vae.tile_sample_min_size // vae.tile_latent_min_size
        vae.tile_sample_min_size, vae.tile_latent_min_size = TILE, TILE // shrink

    def trim_text_encoder(self, encoder: Any) -> None:  # noqa: B027
        """Removes, before their weights are read, the layers that the pipeline takes nothing from."""

    def _load_text_part(self, name: str, place: Placer) -> Any:
        if not name.startswith("text_encoder"):
            return self.parts.load(name, self.dtype)
        return self.parts.load(name, self.dtype, place=place, trim=self.trim_text_encoder).to(self.device)

    def _load_text_encoders(self) -> Callable[..., Tensors]:
        """They have the card to themselves or else stay in RAM, and pass through the card a layer at a time."""
        needed = self.traits.text_encoder_bytes(self.dtype.itemsize)
        streams = card.is_card(self.device) and (self._denoiser is not None or needed > card.room())
        place = Placer(self.device, offload_share=1 if streams else 0)
        parts = {name: self._load_text_part(name, place) for name in self.text_parts}
        encode = self.text_encoder(parts)
        # Without a card, the plan counts on full-size encoders being gone before the picture is drawn.
        weights = (one for part in parts.values() if isinstance(part, torch.nn.Module) for one in part.parameters())
        if self.keeps_text_encoders and (streams or sum(one.nbytes for one in weights) < _SMALL_ENCODER_BYTES):
            self._encode_text = encode
        return encode

    def texts_of(self, request: Request, negative: str = "") -> tuple[Text, Text]:
        """What the request is drawn towards, and what guidance steers it away from."""
        if not (self.traits.text_sees_inputs and request.inputs):
            return request.prompt, negative or None
        identity = digest_of([(one.size, hashlib.sha256(one.tobytes()).hexdigest()) for one in request.inputs])
        wanted = PromptWithInputs(request.prompt, identity, lambda: request.inputs)
        return wanted, replace(wanted, prompt=negative or None)

    def encode_texts(self, prompts: Sequence[Text]) -> Iterator[Tensors]:
        """Keyed by the pipeline's argument names."""
        encode = self._encode_text or self._load_text_encoders()
        for prompt in prompts:
            with torch.no_grad(), torch.autocast(self.device, enabled=False):
                encoded = (
                    encode(prompt.prompt, prompt.pictures()) if isinstance(prompt, PromptWithInputs) else encode(prompt)
                )
            yield {name: value[0].cpu() for name, value in encoded.items()}

    def text_variant(self) -> tuple[object, ...]:
        """What an encoded text depends on, beside the text and the encoders' weights."""
        return self.dtype, self.parts.index.get("force_zeros_for_empty_prompt")

    def text_length(self, encoded: Tensors) -> int:
        return len(encoded["prompt_embeds"])

    def generate(
        self,
        requests: Sequence[Request],
        texts: Mapping[Any, Tensors],
        sampling: Sampling,
        steering: Steering | None = None,
    ) -> list[Image.Image]:
        """Through the stock pipeline, so that a preview is what the user's own tools will make.

        The requests share their shapes, and `texts` has those that `texts_of` names. `steering` is for a single one.
        """
        if problem := self.traits.size_problem(requests[0].shapes[1:]):
            raise InputError(problem)
        steering = steering or Steering()
        arguments: dict[str, Any] = {}
        prompts, negatives = zip(*(self.texts_of(request, steering.negative) for request in requests), strict=True)
        for prefix, each in (
            ("", [texts[text] for text in prompts]),
            ("negative_", [texts[text] for text in negatives]),
        ):
            for name in each[0]:
                arguments[prefix + name] = self.batched([one[name].to(self.device, self.dtype) for one in each])
        arguments["generator"] = [torch.Generator().manual_seed(request.seed) for request in requests]
        arguments["width"], arguments["height"] = requests[0].size
        arguments |= {"num_inference_steps": sampling.steps, **self.guidance_arguments(sampling.guidance)}
        stop = self.denoiser.register_forward_pre_hook(lambda *_: self.parts.progress.check())
        with stop, nullcontext() if steering.follow == 1 else self.following(steering.follow), self.vae() as vae:
            vae.enable_slicing()
            pipeline = self.pipeline(vae)  # with a scheduler of its own, so nothing done to that outlives this call
            if (offset := steering.noise_offset) is not None:
                width, height = (side // (pipeline.vae_scale_factor * self.patch) for side in requests[0].size)
                noise = randn_tensor((1, len(offset), height, width), arguments["generator"], dtype=self.dtype)
                arguments["latents"] = (noise + offset[:, None, None]).to(self.device, self.dtype)
            if steering.kept:
                self._keep(steering.kept, vae, pipeline.scheduler)
            inputs = [input for same in zip(*(request.inputs for request in requests), strict=True) for input in same]
            return self.sample(pipeline, inputs, sampling, arguments)

    def batched(self, embeddings: list[torch.Tensor]) -> Any:
        """Those of several requests, as `sample` takes them."""
        return torch.stack(embeddings)

    def guidance_arguments(self, guidance: float) -> dict[str, float]:
        """How the pipeline is told the scale of classifier-free guidance, which is off at 1."""
        return {"guidance_scale": guidance}

    def _keep(self, kept: Kept, vae: Any, scheduler: Any) -> None:
        clean = self.encode_target(vae, kept.picture)[None]
        # A latent is redrawn if any of its pixels is.
        mask = torch.nn.functional.adaptive_max_pool2d(
            torch.from_numpy(np.array(kept.mask, np.float32))[None, None], (clean.shape[2], clean.shape[3])
        )
        clean, mask = self.as_sampled(clean), self.as_sampled(mask.to(self.device)) > 0
        blend_latents(scheduler, mask, lambda noise, sigma: self.at_sigma(clean, noise, sigma))

    def as_sampled(self, latents: torch.Tensor) -> torch.Tensor:
        """In the shape in which the pipeline hands them to its scheduler."""
        return latents

    def at_sigma(self, clean: torch.Tensor, noise: torch.Tensor, sigma: float) -> torch.Tensor:
        """The latents as `scheduler` has them at this level of noise."""
        return clean + sigma * noise

    def following(self, follow: float) -> AbstractContextManager[object]:
        """While it lasts, the input is read this many times as strongly."""
        raise InputError(f"{self.traits.title} cannot weigh its input. Leave 'follow' at 1.")

    @property
    def takes_guidance(self) -> bool:
        """A distilled model's pipeline never looks at a negative prompt."""
        return True

    def why_no_workflow(self) -> str:
        """A sentence for the card, if ComfyUI is not known to run this model and input method."""
        return self.traits.no_workflow

    def kohya_key(self, name: str) -> str:
        """In a `lora` export, what the keys of one of the modules that `kohya_updates` names begin with."""
        return "lora_unet_" + name.replace(".", "_")

    def input_parts(self) -> dict[str, Any]:
        """The models that the input method's pipeline needs beside those of the base."""
        return {}

    def unread_input_parts(self, dtype: torch.dtype) -> dict[str, tuple[Any, State]]:
        """The same, as `Parts.unread` gives a part."""
        return {}

    def round_trip(self, image: Image.Image) -> Image.Image:
        """The picture with the blur that the VAE gives to everything that the model draws."""
        with self.vae() as vae:
            return to_image(self.decode(vae, self.encode_target(vae, image)[None]))

    def decode(self, vae: Any, latents: torch.Tensor) -> torch.Tensor:
        """Pixels from -1 to 1, with gradients. It undoes `encode_target`."""
        raise InputError(f"{self.traits.title} cannot decode outside its pipeline.")

    def draw_in_one_step(self, noise: torch.Tensor, conditioning: Conditioning) -> torch.Tensor:
        """The latents that the stock pipeline makes of this noise in a single step without guidance."""
        raise InputError(f"{self.traits.title} cannot be trained with the objective 'direct'.")

    @property
    @abstractmethod
    def pipeline_name(self) -> str:
        """The diffusers class that runs this input method."""

    @abstractmethod
    def pipeline(self, vae: Any = None) -> Any:
        """The input method's stock pipeline round the denoiser, without text encoders."""

    @abstractmethod
    def sample(
        self, pipeline: Any, inputs: list[Image.Image], sampling: Sampling, arguments: dict[str, Any]
    ) -> list[Image.Image]:
        """`inputs` has the first input of every request, then the second of every request, and so on."""

    @abstractmethod
    def text_encoder(self, parts: dict[str, Any]) -> Callable[..., Tensors]:
        """It takes a prompt or None and, where `traits.text_sees_inputs`, the inputs as a second argument."""

    @abstractmethod
    def encode_target(self, vae: Any, image: Image.Image) -> torch.Tensor: ...

    @abstractmethod
    def encode_input(self, vae: Any, image: Image.Image) -> torch.Tensor: ...

    @abstractmethod
    def scheduler(self) -> Any:
        """The sampler of previews, and of exported whole models."""

    @abstractmethod
    def add_noise(self, clean: torch.Tensor, noise: torch.Tensor, levels: torch.Tensor) -> Noised:
        """Levels run from 0, clean, to 1, pure noise."""

    @abstractmethod
    def predict(self, noised: Noised, conditioning: Conditioning) -> torch.Tensor: ...

    @abstractmethod
    def kohya_updates(self, updates: Mapping[str, Update]) -> dict[str, Update]:
        """Renames diffusers' modules to the names in a kohya file."""

    @abstractmethod
    def single_file(self, states: Mapping[str, Tensors]) -> Tensors:
        """The state of each part in `traits.in_single_file`, under the names of a one-file checkpoint."""

    @abstractmethod
    def snippet(self, usage: Usage) -> Snippet: ...

    @abstractmethod
    def workflow(self, usage: Usage) -> Graph: ...


def family_class(traits: Traits) -> type[Family]:
    module, _, name = traits.implementation.partition(":")
    found: type[Family] = getattr(importlib.import_module(f"studio.models.diffusion.families.{module}"), name)
    return found


def open_family(parts: Parts, input_method: InputMethod, device: str, dtype: torch.dtype) -> Family:
    return family_class(parts.traits)(parts, input_method, device, dtype)
