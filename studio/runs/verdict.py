"""Did it work? A plain answer from the held-out figures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from studio.runs.choice import MARGIN, Criterion, Scores
from studio.runs.metrics import Row

Kind = Literal["improved", "still-improving", "overfitting", "unstable", "ignoring-input", "no-better", "unproven"]

# The held-out loss has fixed noise, so a small change is real. On a large base a few percent is much.
LEAST_GAIN = 0.005
LEAST_DECIBELS = 0.5
RECENT_STEPS = 100


@dataclass(frozen=True)
class Verdict:
    kind: Kind
    title: str
    message: str

    @property
    def good(self) -> bool:
        return self.kind in ("improved", "still-improving")


def _gain(before: float, after: float) -> float:
    return (before - after) / max(abs(before), 1e-12)


def _ignores_input(row: Mapping[str, float], criterion: Criterion) -> bool:
    """Only if every figure that has a wrong-input twin says so."""
    if (wrong := row.get(f"{criterion.metric}_{criterion.twin}")) is None:
        return False
    pictures_differ = "psnr_wrong_input" in row and row["psnr"] - row["psnr_wrong_input"] > LEAST_DECIBELS
    return not pictures_differ and _gain(criterion.cost(wrong), criterion.cost(row[criterion.metric])) < LEAST_GAIN


def _change(before: Mapping[str, float], after: Mapping[str, float], criterion: Criterion) -> str:
    old, new = before[criterion.metric], after[criterion.metric]
    by = f" {abs(_gain(old, new)):.1%}," * criterion.lower_is_better  # a score may start from nothing
    text = f"{criterion.label} {'fell' if new < old else 'rose'}{by} from {round(old, 4):.3g} to {new:.3g}"
    if "psnr" in before and "psnr" in after:
        text += f", and likeness to the targets went from {before['psnr']:.1f} to {after['psnr']:.1f} dB"
    return text + "."


def _training_worsened(training: Sequence[Row], since: int, until: int) -> bool:
    """An overfitted model still does well on what it trains on; one that has blown up does not."""
    before, after = (
        [row["loss"] for row in training if step - RECENT_STEPS < row["step"] <= step and row["loss"] is not None]
        for step in (since, until)
    )
    return bool(before and after) and fmean(after) > 1.5 * fmean(before)


def judge(scores: Scores, criterion: Criterion, training: Sequence[Row] = ()) -> Verdict:
    costs = criterion.costs(scores)
    if not costs or criterion.metric not in scores.get(0, {}):
        why = "It has not been scored since training began." if scores.get(0) else "Nothing was held out and scored."
        return Verdict("unproven", "Not proven", why)
    last, best = max(costs), min(costs, key=costs.__getitem__)
    worsened = -_gain(costs[best], costs[last])
    at = best if worsened > MARGIN else last
    change = _change(scores[0], scores[at], criterion)
    if _ignores_input(scores[at], criterion):
        return Verdict("ignoring-input", "Ignoring its input", criterion.twin_advice)
    if (gained := _gain(criterion.cost(scores[0][criterion.metric]), costs[at])) < LEAST_GAIN:
        return Verdict("no-better", "No better than before", f"{change} Try another learning rate, or more steps.")
    if worsened > MARGIN and _training_worsened(training, best, last):
        since = "After that the training loss shot up too, which a lower learning rate should prevent."
        return Verdict("unstable", f"Unstable after step {best:,}", f"{change} {since}")
    if worsened > MARGIN:
        since = f"By step {last:,} it was {worsened:.1%} worse again; more examples would help more than more steps."
        return Verdict("overfitting", f"Overfitting since step {best:,}", f"{change} {since}")
    earlier = max((step for step in costs if step <= 0.8 * last), default=None)
    if earlier and best == last and (lately := _gain(costs[earlier], costs[last])) > MARGIN / 2:
        advice = f"It gained {lately:.1%} since step {earlier:,}, so extending the run should help."
        return Verdict("still-improving", "Improved, and still improving", f"{change} {advice}")
    return Verdict("improved", "Improved" if gained > MARGIN else "Improved a little", change)
