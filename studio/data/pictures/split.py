"""Chooses the held-out pictures."""

import functools

from studio.data.pictures.model import Item
from studio.data.split import a_tenth, split_groups
from studio.files import digest_of

MOST_BY_DEFAULT = 16
_rank = functools.lru_cache(2**16)(digest_of)  # every edit splits again


def _reluctance(group: list[Item]) -> tuple[bool, str]:
    if len(group) == 1:
        return group[0].doubted, _rank(group[0].target.whole.identity)
    return any(item.doubted for item in group), min(_rank(item.target.whole.identity) for item in group)


def split(items: list[Item], wanted: int | None) -> tuple[list[Item], list[Item]]:
    """Returns the training and the held-out items. Doubted pairs are held out last.

    Regularisation pictures are never held out, and come last in the training ones.
    """
    examples, others = [item for item in items if not item.regularisation], [i for i in items if i.regularisation]
    seen = {item.group for item in others if item.group}
    training, held_out = split_groups(
        examples,
        a_tenth(len(examples), MOST_BY_DEFAULT) if wanted is None else wanted,
        lambda group: (group[0].group in seen, *_reluctance(group)),
    )
    return training + others, held_out
