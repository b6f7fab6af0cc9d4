"""What the plan says of regularisation pictures, several resolutions and varied captions."""

from studio.data.pictures.caption_words import tags_of
from studio.data.pictures.model import PictureReport
from studio.data.pictures.split import split
from studio.engine.contract import Review
from studio.files import readable_size
from studio.recipes.diffusion.epoch import turns
from studio.recipes.diffusion.settings import DiffusionSettings
from studio.recipes.diffusion.tags import variant_count
from studio.text import plural


def _review_regularisation(review: Review, report: PictureReport, settings: DiffusionSettings) -> None:
    examples = [item for item in report.usable if not item.regularisation]
    others = [item for item in report.usable if item.regularisation]
    if not others:
        return
    counted, weight = plural(len(others), "picture"), settings.regularisation_weight
    review.facts["Regularisation"] = (
        f"{counted} in half of the steps, at weight {weight:g}" if weight else f"{counted} left out, at weight 0"
    )
    if not examples:
        review.errors.append("Every picture is a regularisation picture, which leaves nothing to learn.")
    trigger, default = settings.trigger or report.trigger, settings.regularisation_prompt or settings.prompt
    own = {item.trained_captions(trigger, settings.prompt)[0] for item in examples}
    theirs = {item.trained_captions(trigger, default)[0] for item in others}
    if weight and own and own <= theirs:
        review.warnings.append(
            "The regularisation pictures have the same captions as the others, so the model cannot tell which to "
            "draw. Set a trigger word."
        )
    elif weight and theirs == {""}:
        review.warnings.append(
            "The regularisation pictures have no captions, so they protect no prompt. Caption them, or set "
            "'regularisation_prompt' to what they show, such as 'a dog'."
        )


def review_variety(review: Review, report: PictureReport, settings: DiffusionSettings) -> None:
    epoch = turns(split(report.usable, settings.held_out)[0], settings)
    if (different := len({item.key for turn in epoch for item in turn.items})) < sum(turn.times for turn in epoch):
        review.facts["Different examples"] = f"{different:,}, some used several times"
    _review_regularisation(review, report, settings)
    if len(settings.all_resolutions) > 1:
        review.facts["Resolutions"] = ", ".join(map(str, settings.all_resolutions))
    if settings.shuffle_tags or settings.tag_dropout:
        counts = (len(tags_of(caption or settings.prompt)) for item in report.usable for caption in item.captions)
        if max(counts, default=0) <= settings.keep_tags + (not settings.tag_dropout):
            review.warnings.append("No caption has enough tags to shuffle or drop. Tags are the parts between commas.")


def review_variants(review: Review, report: PictureReport, settings: DiffusionSettings, caption_bytes: int) -> None:
    """Shuffling multiplies what is cached, and one caption of a large family takes megabytes."""
    captions = len({item.captions for item in report.usable})
    if captions and (settings.shuffle_tags or settings.tag_dropout) and not settings.text_encoder_lr:
        each = variant_count(settings, captions)
        review.disk_bytes += (size := captions * each * caption_bytes)
        review.facts["Caption variants"] = f"{each:,} of each caption, in about {readable_size(size)} of the disk"
