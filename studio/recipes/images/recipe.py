"""The torch-free half of the images recipe."""

from studio.data.survey import Fit, Survey
from studio.engine.contract import Context, Task, Welcome
from studio.engine.trial import Trial
from studio.recipes.diffusion.recipe import DiffusionRecipe
from studio.recipes.diffusion.settings import TryOptions
from studio.recipes.images.settings import ImagesSettings


class Images(DiffusionRecipe[ImagesSettings]):
    name = "images"
    title = "Captioned pictures"
    settings = ImagesSettings
    apply_options = TryOptions
    paired = False
    trial = Trial("text", ("drawing",))
    welcome = Welcome(
        "Teach a model a style or a subject",
        "Drop pictures, a folder or a ZIP",
        "Captions go in .txt files of the same name, or in a table.",
        "My pictures",
    )

    def suits(self, survey: Survey) -> Fit:
        return Fit.POSSIBLY if survey.pictures or survey.has_pictures_in_tables else Fit.NOT

    def build(self, context: Context[ImagesSettings]) -> Task:
        from studio.recipes.images.task import ImagesTask

        return ImagesTask(context, self.formats(context.settings))
