"""What an epoch is made of: every example at every resolution, and as many turns of regularisation pictures."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from studio.data.pictures.buckets import Size, bucket_for
from studio.data.pictures.model import Item
from studio.recipes.diffusion.settings import DiffusionSettings


@dataclass(frozen=True)
class Turn:
    items: Sequence[Item]
    """One of them is drawn each time. They have the same shapes, because batches are formed before that draw."""
    resolution: int
    times: int
    """In an epoch."""


def _regularising(items: Sequence[Item], resolution: int, times: int) -> list[Turn]:
    """About `times` turns, however many pictures there are, and every picture has its chance in them."""
    by_shape: dict[tuple[Size, ...], list[Item]] = defaultdict(list)
    for item in items:
        shaped = (picture for picture in item.pictures if picture is item.target or picture.reference)
        by_shape[tuple(bucket_for(picture.size, resolution) for picture in shaped)] += [item] * item.repeats
    total = sum(map(len, by_shape.values()))
    return [Turn(alike, resolution, max(1, round(times * len(alike) / total))) for alike in by_shape.values()]


def turns(training: Sequence[Item], settings: DiffusionSettings) -> list[Turn]:
    """Regularisation gets half of them, as in DreamBooth, so that its weight alone says how much it counts."""
    examples = [item for item in training if not item.regularisation]
    others = [item for item in training if item.regularisation and examples and settings.regularisation_weight]
    found = []
    for resolution in settings.all_resolutions:
        own = [Turn([item], resolution, item.repeats * settings.repeats) for item in examples]
        found += [*own, *_regularising(others, resolution, sum(turn.times for turn in own))]
    return found
