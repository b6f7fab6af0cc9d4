"""Finds exact and near duplicates, and groups them so that a split cannot part them."""

from collections import Counter, defaultdict

import numpy as np

from studio.data.pictures import edges
from studio.data.pictures.measure import Measurer
from studio.data.pictures.model import Item, Picture
from studio.data.report import Finding, Fix, some

# Resizing, recompressing, a small crop or a change of exposure keeps edge maps this alike.
SAME_EDGES = 0.8
_BLOCK, _SIDE = 1024, 32


def _join(labels: np.ndarray, members: np.ndarray) -> None:
    joined = np.unique(labels[members])
    if len(joined) > 1:
        labels[np.isin(labels, joined)] = joined[0]


class _Looks:
    """Pictures that have been compared with one another. More can be added without comparing these again."""

    def __init__(self) -> None:
        self.places: dict[str, int] = {}
        self.labels = np.zeros(0, int)
        self._maps = np.zeros((0, _SIDE**2), np.float32)

    def add(self, pictures: list[Picture], measurer: Measurer) -> None:
        if not (new := {picture.identity: picture for picture in pictures if picture.identity not in self.places}):
            return
        known, added = len(self.places), edges.unit(edges.pooled(measurer.coarse(list(new.values())), _SIDE))
        self._maps = np.concatenate([self._maps, added])
        self.labels = np.concatenate([self.labels, np.arange(known, len(self._maps))])
        self.places |= {identity: place for place, identity in enumerate(new, known)}
        for start in range(known, len(self._maps), _BLOCK):
            close = self._maps[start : start + _BLOCK] @ self._maps[: start + _BLOCK].T > SAME_EDGES
            for row in np.flatnonzero(close.sum(axis=1) > 1):
                _join(self.labels, np.flatnonzero(close[row]))


def alike(pictures: list[Picture], measurer: Measurer) -> np.ndarray:
    """A label for each picture, equal among copies of one picture: the index of the first of them."""
    # The inputs and the targets each have their own, whichever way round they are now.
    known: list[_Looks] = measurer.kept.setdefault("looks", [])
    looks = next((one for one in known if 2 * sum(p.identity in one.places for p in pictures) > len(pictures)), None)
    if not looks:
        known.append(looks := _Looks())
    looks.add(pictures, measurer)
    labels = looks.labels[[looks.places[picture.identity] for picture in pictures]]
    _, firsts, inverse = np.unique(labels, return_index=True, return_inverse=True)
    return np.asarray(firsts[inverse])


def _sets(labels: list[object]) -> list[list[int]]:
    members, counts = defaultdict(list), Counter(labels)
    for index, label in enumerate(labels):
        if counts[label] > 1:
            members[label].append(index)
    return list(members.values())


def duplicate_findings(items: list[Item], measurer: Measurer) -> list[Finding]:
    """Also sets each item's group. Excluded items are passed over."""
    if not items:
        return []
    by_target = alike([item.target for item in items], measurer)
    everything, used = items, [index for index, item in enumerate(items) if not item.excluded]
    items, by_target = [items[index] for index in used], by_target[used]
    groups, by_inputs = by_target.copy(), []
    for place in range(len(items[0].inputs) if items else 0):
        inputs = [item.inputs[place] for item in items]
        if inputs[0].reference:  # it says nothing of the target's scene, and two materials can differ in colour alone
            by_inputs.append([picture.identity for picture in inputs])
            continue
        own = [item.inputs[place] if place < len(item.inputs) else item.target for item in everything]
        own = [item.target if picture.derived else picture for item, picture in zip(everything, own, strict=True)]
        by_inputs.append(labels := alike(own, measurer)[used].tolist())
        for indices in _sets(labels):
            # One room for every chair would otherwise leave nothing to hold out.
            if not (items[0].more_inputs and 2 * len(indices) > len(items)):
                _join(groups, np.array(indices))
    for item, group in zip(items, groups.tolist(), strict=True):
        item.group = everything[group].key

    findings = []
    both = list(zip(*by_inputs, by_target.tolist(), strict=True))
    for indices in _sets(list(both)):
        copies = sorted((items[i] for i in indices), key=lambda item: -item.target.size[0] * item.target.size[1])
        exact = len({tuple(p.identity for p in item.pictures) for item in copies}) == 1
        message = f"{some([c.target.ref for c in copies])} are {'exact' if exact else 'near'} duplicates."
        fix = Fix("Keep one", {"op": "exclude", "keys": [item.key for item in copies[1:]]})
        files = [name for item in copies for name in item.files]
        findings.append(Finding("duplicate", "warning", files, message, [c.key for c in copies], [fix]))
    for indices in _sets(groups.tolist()):
        if len({both[i] for i in indices}) > 1:
            related = [items[i] for i in indices]
            message = f"{some([item.id for item in related])} share a picture, so they stay on one side of the split."
            files = [name for item in related for name in item.files]
            findings.append(Finding("duplicate", "note", files, message, [item.key for item in related]))
    return findings
