"""The wordings of a caption that training draws from: its alternatives, with their tags shuffled and dropped."""

import math
from collections.abc import Sequence
from random import Random

from studio.data.pictures.caption_words import tags_of
from studio.data.pictures.model import with_trigger
from studio.engine.schedule import derive_seed
from studio.recipes.diffusion.settings import DiffusionSettings

_USUAL_VARIANTS, _FEWEST_VARIANTS, _VARIANTS_IN_ALL = 16, 2, 4096


def varied(caption: str, settings: DiffusionSettings, random: Random) -> str:
    tags, trigger = tags_of(caption), tags_of(settings.trigger)
    others = [at for at, tag in enumerate(tags) if not any(with_trigger(tag, part) == tag for part in trigger)]
    free = others[settings.keep_tags :]
    order = random.sample(free, len(free)) if settings.shuffle_tags else free
    moved = {
        at: tags[source] if random.random() >= settings.tag_dropout else ""
        for at, source in zip(free, order, strict=True)
    }
    # Training without any caption has a setting of its own.
    return ", ".join(filter(None, (moved.get(at, tag) for at, tag in enumerate(tags)))) or caption


def variant_count(settings: DiffusionSettings, examples: int) -> int:
    """Each is encoded before training and kept on disk, so that the text encoder need not stay in memory."""
    return settings.caption_variants or max(_FEWEST_VARIANTS, min(_USUAL_VARIANTS, _VARIANTS_IN_ALL // examples))


def wordings(captions: Sequence[str], settings: DiffusionSettings, variants: int) -> list[str]:
    """Each is as likely as any other. They follow from the seed alone, so a resumed run has the same."""
    if not (settings.shuffle_tags or settings.tag_dropout):
        return list(captions)
    return [
        varied(caption, settings, Random(derive_seed("tags", settings.seed, caption, number)))
        for caption in captions
        for number in range(math.ceil(variants / len(captions)))
    ]
