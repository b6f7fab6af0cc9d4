"""Do the two pictures of a pair belong together, the right way round, and line up?

Each check stays quiet when unsure. `benchmarks/pair_checks.py` measures what the thresholds catch.
"""

import math
from statistics import median

import numpy as np

from studio.data.pictures import edges
from studio.data.pictures.layout import CLEARLY_RICHER
from studio.data.pictures.measure import Measurer
from studio.data.pictures.model import Item, Picture
from studio.data.pictures.partners import Partners
from studio.data.report import Edit, Finding, Fix

Pair = tuple[Item, Picture, Picture]

# Below this, a correlation of edge maps is what unrelated pictures reach by chance.
CHANCE = 0.18
SURELY_FINE = 0.6
PARTNER_LEAD, ALIGNED_LEAD, ALIGNED_GAIN = 1.5, 1.3, 0.07
SHAPE_TOLERANCE = 0.02
_CHANCE_IN_SHAPE = 0.12


def same_shape(a: Picture, b: Picture) -> bool:
    difference = abs(math.log(a.size[0] * b.size[1] / (a.size[1] * b.size[0])))
    return difference <= max(SHAPE_TOLERANCE, 1.5 / min(*a.size, *b.size))


def exclude(*items: Item) -> Fix:
    return Fix("Exclude", {"op": "exclude", "keys": [item.key for item in items]})


def that_is_right(keys: list[str]) -> Fix:
    return Fix("That is right", {"op": "confirm_direction", "keys": keys})


def _better_partners(
    pairs: list[Pair], alignments: list[edges.Alignment], orphans: list[Picture], measurer: Measurer
) -> dict[int, tuple[int, float]]:
    """For each input that fits another target clearly better: that target's index, and the fit."""
    targets = [target for _, _, target in pairs] + orphans
    # A target that its own input fits well is not free to be another's.
    claimed = [alignment.as_is for alignment in alignments] + [0.0] * len(orphans)
    free = {targets[j].identity: j for j in reversed(range(len(targets))) if claimed[j] < SURELY_FINE}
    suspects = [i for i in range(len(pairs)) if claimed[i] < SURELY_FINE]
    partners: Partners = measurer.kept.setdefault("partners", Partners(_CHANCE_IN_SHAPE))
    partners.extend([pairs[i][1] for i in suspects], [targets[j] for j in free.values()], measurer)
    found = {}
    for i in suspects:
        (_, input, target), own = pairs[i], alignments[i]
        for score, identity in partners.best.get(input.identity, ()):
            if (j := free.get(identity)) is None or score < PARTNER_LEAD * claimed[j]:
                continue
            # Where only the other target has the input's shape, the edges have less to prove.
            by_shape = same_shape(input, targets[j]) and not same_shape(input, target)
            if j != i and score > max(
                PARTNER_LEAD * own.as_is, _CHANCE_IN_SHAPE if by_shape else max(CHANCE, own.best)
            ):
                found[i] = j, score
            break
    return found


def _exchanges(item: Item, input: Picture, edit: Edit, leads: bool) -> list[Fix]:
    """Of several inputs, either this one has gone astray or the target has."""
    if not item.more_inputs:
        return [Fix("Exchange targets", edit)]
    alone = Fix(f"Exchange only input {item.inputs.index(input) + 1}", edit)
    return [Fix("Exchange targets", edit | {"together": True}), alone] if leads else [alone]


def _wrong_partners(
    pairs: list[Pair], orphans: list[Picture], better: dict[int, tuple[int, float]], leads: bool
) -> list[Finding]:
    targets, findings = [target for _, _, target in pairs] + orphans, []
    for i, (j, _) in better.items():
        item, input, target = pairs[i]
        mended = [[input.ref, targets[j].ref], *([[pairs[j][1].ref, target.ref]] if j < len(pairs) else [])]
        edit = {"op": "pair", "pairs": mended}
        fixes = [*(_exchanges(item, input, edit, leads) if j < len(pairs) else [Fix("Pair them", edit)]), exclude(item)]
        message = f"{input.ref} does not match {target.ref}. Its edges fit {targets[j].ref} much better."
        measures = {"suggestion": {"input": input.name, "target": targets[j].name}}
        files = [*item.files, targets[j].name]
        findings.append(Finding("wrong-partner", "warning", files, message, [item.key], fixes, measures))
    return findings


def _misaligned(pair: Pair, a: edges.Alignment) -> Finding | None:
    item, input, target = pair
    moved = max(abs(a.right), abs(a.down)) > 0.018 or abs(a.scale - 1) > 0.02
    if not moved or a.best < max(CHANCE, ALIGNED_LEAD * a.as_is, a.as_is + ALIGNED_GAIN, 1.1 * a.runner_up):
        return None
    moves = [
        f"{abs(share):.0%} ({abs(share) * side:.0f} px) {forwards if share > 0 else backwards}"
        for share, side, (backwards, forwards) in (
            (a.right, target.size[0], ("left", "right")),
            (a.down, target.size[1], ("up", "down")),
        )
        if abs(share) > 0.01
    ]
    how = [f"shifted {' and '.join(moves)}"] if moves else []
    if a.scale != 1:
        how.append(f"scaled to {a.scale:.0%}")
    message = f"{target.ref} does not line up with {input.ref}: it is {' and '.join(how)}."
    edit = {"op": "align", "key": item.key, "right": a.right, "down": a.down, "scale": a.scale}
    fix = Fix("Line them up", edit | ({"picture": input.mark} if item.more_inputs else {}))
    measures = {"shift": [round(a.right, 3), round(a.down, 3)], "scale": a.scale}
    return Finding("misaligned", "warning", item.files, message, [item.key], [fix, exclude(item)], measures)


def _reversed(pairs: list[Pair], measurer: Measurer) -> list[Finding]:
    """A pair whose input looks like the other targets, and whose target like the other inputs."""
    inputs, targets = (measurer.facts([pair[side] for pair in pairs]) for side in (1, 2))  # type: ignore[misc]
    styles = np.array([[a.style, b.style] for a, b in zip(inputs, targets, strict=True)])
    typical = np.median(styles[:, 1] - styles[:, 0], axis=0)
    if len(pairs) < 3 or np.linalg.norm(typical) < 0.15:
        return []
    along = (styles[:, 1] - styles[:, 0]) @ typical / (typical @ typical)
    findings = [
        Finding(
            "swapped",
            "warning",
            item.files,
            f"{input.ref} and {target.ref} seem to be the wrong way round: the input looks like the other targets.",
            [item.key],
            [Fix("Swap them", {"op": "swap", "keys": [item.key]}), that_is_right([item.key])],
        )
        for (item, input, target), agreement in zip(pairs, along, strict=True)
        if agreement < -0.5
    ]
    if median(b.richness - a.richness for a, b in zip(inputs, targets, strict=True)) < -2 * CLEARLY_RICHER:
        message = "The inputs look more finished than the targets. If the model should go the other way, swap them."
        keys = [item.key for item, _, _ in pairs]
        fixes = [Fix("Swap inputs and targets", {"op": "swap", "keys": keys}), that_is_right(keys)]
        findings.append(Finding("direction", "note", pairs[0][0].files, message, keys, fixes))
    return findings


def matching_findings(
    pairs: list[Pair], orphans: list[Picture], measurer: Measurer, leads: bool = True
) -> list[Finding]:
    """`leads`: these are the inputs that the targets were paired with, and that a swap would move."""
    if not pairs:
        return []
    alignments = measurer.alignments([(input, target) for _, input, target in pairs])
    better = _better_partners(pairs, alignments, orphans, measurer)
    findings, typical = _wrong_partners(pairs, orphans, better, leads), median(a.as_is for a in alignments)
    for index, (pair, alignment) in enumerate(zip(pairs, alignments, strict=True)):
        if index in better or (alignment.as_is > SURELY_FINE and alignment.best == alignment.as_is):
            continue
        if not same_shape(pair[1], pair[2]):  # that is a finding already, and shifts mean nothing across shapes
            continue
        if finding := _misaligned(pair, alignment):
            findings.append(finding)
        elif len(pairs) >= 5 and typical > SURELY_FINE and alignment.best < typical / 2:
            item, input, target = pair
            message = f"{input.ref} and {target.ref} share far fewer edges than the other pairs do. Are they a pair?"
            findings.append(Finding("mismatch", "warning", item.files, message, [item.key], [exclude(item)]))
    return findings + (_reversed(pairs, measurer) if leads else [])
