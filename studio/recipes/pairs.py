"""A LoRA that turns an input picture into its target, such as a sketch into a render."""

from typing import Literal

from studio.engine.contract import Context, Task, Welcome
from studio.recipes.diffusion.recipe import DiffusionRecipe
from studio.recipes.diffusion.settings import DiffusionSettings, TryOptions
from studio.settings import setting


class PairsSettings(DiffusionSettings):
    heading = "Reading the input"

    conditioning_dropout: float = setting(
        0.05,
        "Conditioning dropout",
        "Share of examples without the caption; as many lack the input, and both.",
        ge=0,
        le=0.3,
    )
    input_lr_scale: float = setting(
        5.0, "Input learning rate", "For the new input channels, as a multiple of lr.", gt=0
    )
    image_guidance: float = setting(
        1.0, "Input guidance", "How hard previews follow the input. Needs guidance above 1.", ge=1
    )
    controlnet: str = setting(
        "", "ControlNet", "Hub name, folder or file of a frozen ControlNet that reads the input.", path=True
    )
    control_preparation: Literal["canny", "invert", "none"] = setting(
        "canny",
        "ControlNet input",
        "What the ControlNet expects: found edges, white lines on black, or the input as it is.",
    )
    control_strength: float = setting(
        1.0, "ControlNet strength", "Its weight, in training and in previews.", gt=0, le=2
    )


class Pairs(DiffusionRecipe[PairsSettings]):
    name = "pairs"
    title = "Input/target pairs"
    settings = PairsSettings
    apply_options = TryOptions
    paired = takes_pictures = True
    welcome = Welcome(
        "Teach a model to turn this into that",
        "Drop pictures, a folder or a ZIP",
        "Name them alike, such as 12_input.png and 12_target.jpg, or keep them in two folders.",
        "My pictures",
    )
    routes = (
        (
            "Extra channels (SDXL, SD1.5)",
            "Any kind of input, followed closely",
            "Many pairs, a long run",
            "ComfyUI and diffusers, on a widened base",
        ),
        (
            "ControlNet (SDXL)",
            "A look on top of lines or depth",
            "A ControlNet that suits the input",
            "ComfyUI, Forge and diffusers",
        ),
        (
            "Edit model (FLUX.2 klein)",
            "Edits that move or add things",
            "About 16 GB of GPU memory",
            "ComfyUI and diffusers",
        ),
    )

    def controlnet(self, settings: PairsSettings) -> str:
        return settings.controlnet

    def build(self, context: Context[PairsSettings]) -> Task:
        from studio.recipes.diffusion.pairs_task import PairsTask

        return PairsTask(context, self.formats(context.settings))
