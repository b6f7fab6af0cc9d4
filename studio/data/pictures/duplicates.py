"""Finds exact and near duplicates, and groups them so that a split cannot part them."""

from collections import defaultdict

import numpy as np

from studio.data.pictures import edges
from studio.data.pictures.measure import Measurer
from studio.data.pictures.model import Item, Picture
from studio.data.report import Finding, Fix, some

# Resizing, recompressing, a small crop or a change of exposure keeps edge maps this alike.
SAME_EDGES = 0.8
_BLOCK = 1024


def _join(labels: np.ndarray, members: np.ndarray) -> None:
    joined = np.unique(labels[members])
    if len(joined) > 1:
        labels[np.isin(labels, joined)] = joined[0]


def alike(pictures: list[Picture], measurer: Measurer) -> np.ndarray:
    """A label for each picture, equal among copies of one picture."""
    first_seen: dict[str, int] = {}
    labels = np.array([first_seen.setdefault(picture.identity, i) for i, picture in enumerate(pictures)])
    maps = edges.unit(edges.pooled(measurer.coarse(pictures), 32))
    for start in range(0, len(maps), _BLOCK):
        close = maps[start : start + _BLOCK] @ maps[: start + _BLOCK].T > SAME_EDGES
        for row in np.flatnonzero(close.sum(axis=1) > 1):
            _join(labels, np.flatnonzero(close[row]))
    return labels


def _sets(labels: list[object]) -> list[list[int]]:
    members = defaultdict(list)
    for index, label in enumerate(labels):
        members[label].append(index)
    return [indices for indices in members.values() if len(indices) > 1]


def duplicate_findings(items: list[Item], measurer: Measurer) -> list[Finding]:
    """Also sets each item's group."""
    if not items:
        return []
    by_target = alike([item.target for item in items], measurer)
    by_input = by_target
    if any(item.input and not item.input.derived for item in items):
        by_input = alike(
            [item.input if item.input and not item.input.derived else item.target for item in items], measurer
        )
    groups = by_target.copy()
    for indices in _sets(list(by_input)):
        _join(groups, np.array(indices))
    for item, group in zip(items, groups, strict=True):
        item.group = items[group].key

    findings = []
    both = list(zip(by_input, by_target, strict=True))
    for indices in _sets(list(both)):
        copies = sorted((items[i] for i in indices), key=lambda item: -item.target.size[0] * item.target.size[1])
        exact = len({tuple(p.identity for p in item.pictures) for item in copies}) == 1
        message = f"{some([c.target.ref for c in copies])} are {'exact' if exact else 'near'} duplicates."
        fix = Fix("Keep one", {"op": "exclude", "keys": [item.key for item in copies[1:]]})
        files = [name for item in copies for name in item.files]
        findings.append(Finding("duplicate", "warning", files, message, [c.key for c in copies], [fix]))
    for indices in _sets(list(groups)):
        if len({both[i] for i in indices}) > 1:
            related = [items[i] for i in indices]
            message = f"{some([item.id for item in related])} share a picture, so they stay on one side of the split."
            files = [name for item in related for name in item.files]
            findings.append(Finding("duplicate", "note", files, message, [item.key for item in related]))
    return findings
