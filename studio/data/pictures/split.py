"""Chooses the held-out examples."""

from collections import defaultdict

from studio.data.pictures.model import Item
from studio.files import digest_of

MOST_BY_DEFAULT = 16


def split(items: list[Item], wanted: int | None) -> tuple[list[Item], list[Item]]:
    """Returns the training and the held-out items. Those marked by hand are held out whatever is wanted.

    The choice follows content, not the seed or the names, so that runs on one dataset can be compared.
    """
    if wanted is None:
        wanted = min(MOST_BY_DEFAULT, max(min(2, len(items) // 3), round(len(items) / 10)))
    groups = defaultdict(list)
    for item in items:
        groups[item.group or item.key].append(item)
    marked = [group for group in groups.values() if any(item.held_out for item in group)]
    held = [item for group in marked for item in group]
    others = [group for group in groups.values() if not any(item.held_out for item in group)]
    others.sort(key=lambda group: (any(i.doubted for i in group), min(digest_of(i.target.identity) for i in group)))
    for group in others:
        if len(held) + len(group) <= min(wanted, len(items) - 1):
            held += group
    if wanted and not held and len(others) > 1:  # every group is larger than what was wanted
        held = min(others, key=len)
    keys = {item.key for item in held}
    return [item for item in items if item.key not in keys], held
