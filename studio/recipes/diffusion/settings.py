"""The settings that both picture recipes have."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from studio.settings import MAX_FACTOR, MAX_HELD_OUT, LoraSettings, Settings, adjustable, setting

Layer = Literal["attention", "projections", "feedforward", "convolutions", "resampling"]
_FEWEST_STEPS_BETWEEN_PREVIEWS = 5


def _listed(value: object) -> list[str]:
    return re.findall(r"[^\s,;|\[\]()']+", str(value))


class DiffusionSettings(LoraSettings):
    heading = "Pictures and previews"

    base: str = setting(
        "stabilityai/stable-diffusion-xl-base-1.0",
        "Base model",
        "A hub name, a diffusers folder, a .safetensors checkpoint, or starter.",
        basic=True,
        path=True,
        affects=("pace", "loss_scale"),
    )
    resolution: int = setting(
        1024,
        "Resolution",
        "Pictures keep their shape and get about this many pixels squared.",
        basic=True,
        ge=64,
        le=4096,
        multiple_of=16,
        affects=("pace", "loss_scale"),
    )
    prompt: str = setting("", "Default prompt", "The caption of examples that have none.", basic=True)
    trigger: str = setting(
        "",
        "Trigger word",
        "Put before each caption, or where it says [trigger]. Empty: the dataset's.",
        affects=("examples",),
    )
    layers: tuple[Layer, ...] = setting(
        ("attention", "projections", "feedforward", "convolutions"),
        "Layers",
        "Which layers get a LoRA.",
        min_length=1,
        affects=("pace",),
    )
    text_encoder_lr: float = setting(
        0.0,
        "Text encoder's rate",
        "Above 0, the text encoders of SDXL or SD1.5 get a LoRA too. Half of lr is usual.",
        ge=0,
        le=MAX_FACTOR,
        affects=("pace",),
    )
    init_lora: str = setting(
        "", "Start from", "A LoRA file to go on training, instead of starting from nothing.", path=True
    )
    base_config: str = setting(
        "", "Base configuration", "For a single file of an unusual size: its diffusers folder.", path=True
    )
    text_encoder_file: str = setting(
        "", "Text encoder file", "A .safetensors file to use in place of the base's text encoder.", path=True
    )
    text_encoder_2_file: str = setting(
        "", "Second text encoder file", "The same for SDXL's second one, CLIP-G.", path=True
    )
    vae_file: str = setting("", "VAE file", "A .safetensors file to use in place of the base's VAE.", path=True)
    use_own_files: bool = setting(
        True, "Use my files", "Takes from your ComfyUI or Forge folder what would otherwise be downloaded."
    )
    held_out: int | None = setting(
        None, "Held out", "Examples never trained on, for proof. Empty: a tenth, 16 at most.", ge=0, le=MAX_HELD_OUT
    )
    repeats: int = setting(
        1, "Repeats", "Times each example is seen in an epoch, on top of a 30_name folder's.", ge=1, le=10_000
    )
    crop: int | None = setting(
        None,
        "Crop",
        "Each step learns from a random square of this size, which is quicker. Empty: whole pictures.",
        ge=32,
        le=4096,
        multiple_of=16,
        affects=("pace",),
    )
    resolutions: tuple[Annotated[int, Field(ge=64, le=4096, multiple_of=16)], ...] = setting(
        (),
        "More resolutions",
        "Such as 512, 768. Each picture is also trained at these, so that the LoRA works at any size.",
        max_length=8,
        affects=("pace",),
    )
    shuffle_tags: bool = setting(False, "Shuffle tags", "Puts the parts between a caption's commas in a random order.")
    tag_dropout: float = setting(0.0, "Tag dropout", "The chance that each tag is left out.", ge=0, lt=1)
    keep_tags: int = setting(
        0, "Tags kept", "The trigger word and so many of the first tags are never moved or dropped.", ge=0, le=1000
    )
    caption_variants: int | None = setting(
        None,
        "Caption variants",
        "Of each caption, when tags are shuffled or dropped. Empty: 16, or fewer for a large dataset.",
        ge=1,
        le=10_000,
    )
    regularisation_weight: float = setting(
        1.0,
        "Regularisation weight",
        "Of the regularisation pictures' loss, if there are any. 0 leaves them out.",
        ge=0,
        le=MAX_FACTOR,
    )
    regularisation_prompt: str = setting(
        "",
        "Regularisation prompt",
        "The caption of regularisation pictures that have none. Empty: the default prompt, without the trigger word.",
        affects=("examples",),
    )
    flip: bool = setting(False, "Mirror", "Also train on mirrored copies. Bad for text and for lopsided light.")
    masks: bool = setting(
        True, "Use masks", "Where an example has a mask, learn only from its white parts.", affects=("loss_scale",)
    )
    min_snr_gamma: float = setting(
        0.0, "Min-SNR", "Caps the weight of nearly clean steps. 5 is usual; 0 is off.", ge=0, le=MAX_FACTOR
    )
    noise_shift: float = setting(
        1.0, "Noise shift", "Above 1, more training goes to high noise, where layout is decided.", gt=0, le=MAX_FACTOR
    )
    offload_share: float = adjustable(
        0.0,
        "Offloaded share",
        "Of the base's weights, which wait in RAM and not on the GPU. Slower, with the same result.",
        ge=0,
        le=1,
        affects=("pace",),
    )
    tiled_vae: bool = adjustable(False, "Tiled VAE", "Encodes and decodes in 512 px tiles, to save memory.")
    preview_count: int = setting(4, "Previews", "Held-out examples drawn at each preview.", ge=0, le=1000)
    preview_steps: int = setting(20, "Preview steps", "Sampling steps for each preview.", ge=1, le=1000)
    guidance: float = setting(
        4.0, "Guidance", "How hard previews follow the prompt; 1 is off, and quickest.", ge=1, le=MAX_FACTOR
    )

    @field_validator("resolutions", mode="before")
    @classmethod
    def _listed_with_commas(cls, value: Any) -> Any:
        return _listed(value) if isinstance(value, str | int) else value

    @model_validator(mode="before")
    @classmethod
    def _several_as_resolution(cls, values: Any) -> Any:
        """Other trainers take a list there. The 1 of "1,024" is no resolution."""
        sides = _listed(values.get("resolution", "")) if isinstance(values, Mapping) else []
        if not sides or not all(side.isdecimal() and len(side) > 1 for side in sides):
            return values
        *others, largest = sorted(sides, key=int)
        return {"resolutions": others, **values, "resolution": largest}

    @property
    def all_resolutions(self) -> list[int]:
        """From the smallest to the largest."""
        return sorted({self.resolution, *self.resolutions})

    @property
    def direct(self) -> bool:
        """Whether the loss is taken on the decoded picture."""
        return False

    @property
    def part_files(self) -> dict[str, str]:
        """By the part's name."""
        named = {"text_encoder": self.text_encoder_file, "text_encoder_2": self.text_encoder_2_file}
        return {part: name for part, name in (named | {"vae": self.vae_file}).items() if name}

    @property
    def trained_side(self) -> int:
        """Of the square with as many pixels as the largest example of a step has."""
        return min(self.crop or self.all_resolutions[-1], self.all_resolutions[-1])

    def exact_savings(self) -> list[str]:
        return [f"{self.offload_share:.0%} of the base's weights in RAM"] if self.offload_share else []

    def unquantised(self) -> Self:
        """The whole base did not fit the card, so it waits in RAM."""
        whole = super().unquantised()
        return whole if whole == self else whole.model_copy(update={"offload_share": 1.0})

    @property
    def whole_base_fits(self) -> bool:
        return True

    def lossy_savings(self) -> list[str]:
        others = super().lossy_savings()
        return ["a tiled VAE", *others] if self.tiled_vae else others

    def intervals(self, examples: int) -> tuple[int, int]:
        """A short run still shows its progress five times, unless the user has asked for an interval."""
        previews, saves = super().intervals(examples)
        quarter = self.total_steps(examples) // 4
        if self.preview_share < 1 and quarter >= _FEWEST_STEPS_BETWEEN_PREVIEWS:
            previews = min(previews, quarter)
        return previews, saves


class TryOptions(Settings):
    prompt: str = setting("", "Prompt", "Empty: the run's usual caption.", basic=True)
    seed: int | None = setting(None, "Seed", "Empty: the previews' seed.", basic=True, ge=0, lt=2**32)
    variations: int = setting(1, "Variations", "Pictures to draw, each with the next seed.", basic=True, ge=1, le=16)
    strength: float = setting(1.0, "Strength", "Of the LoRA's look; 0 is the base's own.", basic=True, ge=0, le=4)
    prompts: tuple[str, ...] = setting((), "More prompts", "Each is drawn too. Separated by |.")
    add_trigger: bool = setting(True, "Add the trigger word", "Turn it off to see what a plain prompt draws now.")
    negative: str = setting("", "Negative prompt", "What to steer away from. Needs guidance above 1.")
    steps: int | None = setting(None, "Steps", "Sampling steps. Empty: as in the previews.", ge=1, le=1000)
    guidance: float | None = setting(None, "Guidance", "Empty: as in the previews.", ge=1, le=MAX_FACTOR)
    mask: str = setting("", "Mask", "A picture whose white parts are redrawn. Needs original.", path=True)
    original: str = setting("", "Original", "The earlier result that is kept outside the mask.", path=True)

    def variation(self, index: int, prompt: str, seed: int) -> Self:
        """The options of a single picture. `seed` is the first variation's."""
        settled = {"prompt": prompt, "seed": (seed + index) % 2**32, "variations": 1, "prompts": ()}
        return self.model_copy(update=settled)
