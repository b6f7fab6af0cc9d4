"""The plan's warning about pictures that would be trained without a single word."""

from studio.data.pictures.model import PictureReport
from studio.data.pictures.quality import wordless_share
from studio.engine.contract import Review
from studio.recipes.diffusion.settings import DiffusionSettings


def review_captions(review: Review, report: PictureReport, settings: DiffusionSettings) -> None:
    """Pairs need no words, because their input tells the model what to draw."""
    worded = report.paired or report.trigger or settings.trigger.strip() or settings.prompt.strip()
    if not worded and (share := wordless_share(report.usable)):
        review.warnings.append(
            f"{share}, and there is no trigger word or default prompt, so no prompt would call up what is learnt. "
            "Use Caption all on the Data tab or the command 'caption', or set 'trigger' or 'prompt'."
        )
