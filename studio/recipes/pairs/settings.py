"""The pairs recipe's settings."""

from typing import Literal, Self

from studio.recipes.diffusion.settings import DiffusionSettings, TryOptions
from studio.settings import MAX_COUNT, MAX_FACTOR, setting


class PairsSettings(DiffusionSettings):
    heading = "Reading the input"

    inputs: int | None = setting(
        None,
        "Inputs to read",
        "Of each pair's inputs, the model reads the first so many. Empty: all.",
        ge=1,
        le=MAX_COUNT,
        affects=("pace", "loss_scale"),
    )
    objective: Literal["diffusion", "direct"] = setting(
        "diffusion",
        "Objective",
        "diffusion learns to remove noise. direct learns to draw the target in one step, and previews do the same.",
        affects=("pace", "loss_scale"),
    )
    latent_steps: int = setting(
        0,
        "Layout steps",
        "For direct: the first steps learn only a blurry layout, which is quicker.",
        ge=0,
        le=MAX_COUNT,
    )
    perceptual_model: str = setting(
        "microsoft/resnet-50",
        "Perceptual network",
        "For direct: the ResNet that judges shapes and texture. Empty: none.",
        path=True,
        affects=("loss_scale",),
    )
    edge_weight: float = setting(
        0.45,
        "Edge weight",
        "For direct: more gives straighter lines, and flatter walls.",
        ge=0,
        le=MAX_FACTOR,
        affects=("loss_scale",),
    )
    contrast_weight: float = setting(
        4.5,
        "Contrast weight",
        "For direct: more is crisper, and grainier.",
        ge=0,
        le=MAX_FACTOR,
        affects=("loss_scale",),
    )
    feature_weight: float = setting(
        0.3,
        "Shape weight",
        "For direct: of that network's features, in place.",
        ge=0,
        le=MAX_FACTOR,
        affects=("loss_scale",),
    )
    texture_weight: float = setting(
        0.35,
        "Texture weight",
        "For direct: more is richer, and less faithful.",
        ge=0,
        le=MAX_FACTOR,
        affects=("loss_scale",),
    )
    colour_hint: bool = setting(
        True, "Colour hint", "For direct: a colour that the input does not tell is not guessed, but drawn as usual."
    )
    conditioning_dropout: float = setting(
        0.05,
        "Conditioning dropout",
        "Share of examples without the caption; as many lack the input, and both.",
        ge=0,
        le=0.3,
    )
    input_lr_scale: float = setting(
        5.0, "Input learning rate", "For the new input channels, as a multiple of lr.", gt=0, le=MAX_FACTOR
    )
    image_guidance: float = setting(
        1.0, "Input guidance", "How hard previews follow the input. Needs guidance above 1.", ge=1, le=MAX_FACTOR
    )
    controlnet: str = setting(
        "",
        "ControlNet",
        "Hub name, folder or file of a frozen ControlNet that reads the input.",
        path=True,
        affects=("loss_scale",),
    )
    control_preparation: Literal["auto", "canny", "invert", "none"] = setting(
        "canny",
        "ControlNet input",
        "canny finds edges, invert makes dark lines white, none leaves the input. auto gives white lines on black.",
    )
    control_strength: float = setting(
        1.0, "ControlNet strength", "Its weight, in training and in previews.", gt=0, le=2
    )

    @property
    def direct(self) -> bool:
        return self.objective == "direct"

    @property
    def perceptual(self) -> bool:
        return self.direct and bool(self.perceptual_model) and self.feature_weight + self.texture_weight > 0


class PairsTryOptions(TryOptions):
    follow: float = setting(1.0, "Follow the input", "0 ignores the input; 1 is as trained.", basic=True, ge=0, le=2)
    finish: Literal["auto", "detail", "tiles", "stretch"] = setting(
        "auto",
        "Finish",
        "detail keeps the input's, tiles redraws in pieces, stretch enlarges. auto tests them.",
        basic=True,
    )
    colouring: int | None = setting(
        None, "Colouring", "For one-step models: 0 is the usual one; variations take the next.", ge=0, le=MAX_COUNT
    )

    def variation(self, index: int, prompt: str, seed: int) -> Self:
        one = super().variation(index, prompt, seed)
        return one if self.colouring is None else one.model_copy(update={"colouring": self.colouring + index})
