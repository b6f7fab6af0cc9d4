"""The classic style or subject LoRA, from captioned pictures."""

from studio.engine.contract import Context, Task, Welcome
from studio.recipes.diffusion.recipe import DiffusionRecipe
from studio.recipes.diffusion.settings import DiffusionSettings, TryOptions
from studio.settings import setting


class ImagesSettings(DiffusionSettings):
    heading = "Captions"

    trigger: str = setting("", "Trigger word", "Put before each caption, or where it says [trigger].", basic=True)
    prompt: str = setting("", "Default prompt", "The caption of pictures that have none.")
    caption_dropout: float = setting(
        0.05, "Caption dropout", "Share of examples trained without their caption.", ge=0, lt=1
    )
    preview_prompts: tuple[str, ...] = setting((), "Preview prompts", "Separated by |. Empty: the held-out captions.")


class Images(DiffusionRecipe[ImagesSettings]):
    name = "images"
    title = "Captioned pictures"
    settings = ImagesSettings
    apply_options = TryOptions
    paired = False
    welcome = Welcome(
        "Teach a model a style or a subject",
        "Drop pictures, a folder or a ZIP",
        "Captions go in .txt files of the same name, or in a table.",
        "My pictures",
    )

    def build(self, context: Context[ImagesSettings]) -> Task:
        from studio.recipes.diffusion.images_task import ImagesTask

        return ImagesTask(context, self.formats(context.settings))
