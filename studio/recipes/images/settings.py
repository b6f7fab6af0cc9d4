"""The images recipe's settings."""

from studio.recipes.diffusion.settings import DiffusionSettings
from studio.settings import restated, setting


class ImagesSettings(DiffusionSettings):
    heading = "Captions"

    trigger: str = restated(DiffusionSettings, "trigger", basic=True)
    prompt: str = setting("", "Default prompt", "The caption of pictures that have none.")
    caption_dropout: float = setting(
        0.05, "Caption dropout", "Share of examples trained without their caption.", ge=0, lt=1
    )
    preview_prompts: tuple[str, ...] = setting((), "Preview prompts", "Separated by |. Empty: the held-out captions.")
