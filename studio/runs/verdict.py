"""Did it work? A plain answer from the held-out figures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Literal

from studio.runs.choice import MARGIN, Criterion, Scores
from studio.runs.curves import part_names
from studio.runs.metrics import Row
from studio.runs.numbering import COUNT, by_input, has_several
from studio.runs.shortfalls import LEAST_DECIBELS, in_words, shortfall

Kind = Literal[
    "improved",
    "still-improving",
    "overfitting",
    "unstable",
    "ignoring-input",
    "no-better",
    "unproven",
    "not-following",
    "below-baseline",
]

# The held-out loss has fixed noise, so a small change is real. On a large base a few percent is much.
LEAST_GAIN = 0.005
RECENT_STEPS = 100
_SKIPPED_IN_A_ROW = 5  # fp16 skips fewer while it finds its scale
LOWER_THE_RATE = "Lower the learning rate ('lr') to a third or less, and start a new run."


@dataclass(frozen=True)
class Verdict:
    kind: Kind
    title: str
    message: str
    usable: bool = True
    """False if the figures show that no checkpoint is worth using."""
    harmed: bool = False
    """The figures show that training left the model worse than it found it."""

    @property
    def good(self) -> bool:
        return self.kind in ("improved", "still-improving")


def _gain(before: float, after: float) -> float:
    return (before - after) / max(abs(before), 1e-12)


def _ignored(row: Mapping[str, float], criterion: Criterion) -> dict[int, bool]:
    """For each input that had a wrong one to try: whether every figure with a wrong-input twin finds it unused."""
    pictures = by_input(row, "psnr_wrong_input")
    return {
        number: not (number in pictures and row["psnr"] - pictures[number] > LEAST_DECIBELS)
        and _gain(criterion.cost(wrong), criterion.cost(row[criterion.metric])) < LEAST_GAIN
        for number, wrong in by_input(row, f"{criterion.metric}_{criterion.twin}").items()
    }


def _named(ignored: Mapping[int, bool]) -> str:
    *others, last = (str(number) for number, is_ignored in ignored.items() if is_ignored)
    return f"inputs {', '.join(others)} and {last}" if others else f"input {last}"


def _naming_ignored(verdict: Verdict, ignored: Mapping[int, bool]) -> Verdict:
    """A model that uses only some of its inputs can still be of use, but is not what was asked for."""
    if not any(ignored.values()) or all(ignored.values()):
        return verdict
    said = (
        f"It does as well with another pair's {_named(ignored)}. Check on the Data tab that those pictures belong to "
        "their targets. If they do, train for longer; if the targets do not depend on them, leave them out."
    )
    if verdict.good:
        return Verdict("ignoring-input", f"Ignoring {_named(ignored)}", f"{said} {verdict.message}")
    return replace(verdict, message=f"{verdict.message} {said}")


def _with_unjudged(verdict: Verdict, row: Mapping[str, float], ignored: Mapping[int, bool]) -> Verdict:
    shared = {number: number not in ignored for number in range(1, int(row.get(COUNT, 0)) + 1)}
    if not any(shared.values()):
        return verdict
    said = f"Every pair has the same {_named(shared)}, so no wrong picture could be tried to show that it is read."
    return replace(verdict, message=f"{verdict.message} {said}")


def _change(before: Mapping[str, float], after: Mapping[str, float], criterion: Criterion) -> str:
    old, new = before[criterion.metric], after[criterion.metric]
    by = f" {abs(_gain(old, new)):.1%}," if criterion.lower_is_better else ""  # a score may start from nothing
    text = f"{criterion.label} {'fell' if new < old else 'rose'}{by} from {round(old, 4):.3g} to {new:.3g}"
    if "psnr" in before and "psnr" in after:
        text += f", and likeness to the targets went from {before['psnr']:.1f} to {after['psnr']:.1f} dB"
    return text + "."


def _training_worsened(training: Sequence[Row], since: int, until: int) -> bool:
    """An overfitted model still does well on what it trains on; one that has blown up does not."""
    before, after = (
        [row for row in training if step - RECENT_STEPS < row["step"] <= step and row["loss"] is not None]
        for step in (since, until)
    )
    # A loss that has since gained other parts is on another scale.
    before = [row for row in before if after and part_names(row) == part_names(after[-1])]
    return bool(before) and fmean(row["loss"] for row in after) > 1.5 * fmean(row["loss"] for row in before)


def _went_non_finite(scores: Scores, criterion: Criterion, training: Sequence[Row]) -> bool:
    last = [row["loss"] for row in training[-_SKIPPED_IN_A_ROW:]]
    return bool(criterion.spoilt(scores)) or (bool(last) and all(loss is None for loss in last))


def scored_by(scores: Scores, step: int, figure: str = "") -> int | None:
    """The last step of training, up to this one, that has figures, or has this figure."""
    return max((at for at, row in scores.items() if 0 < at <= step and (not figure or figure in row)), default=None)


def _pictures(scores: Scores, at: int) -> tuple[Mapping[str, float], str]:
    """The last scores of pictures beside their baselines, up to this step, and those in words."""
    if not (drawn := scored_by(scores, at, "shared_edges")):
        return {}, ""
    earlier = f"The pictures were last scored at step {drawn:,}. " if drawn < at else ""
    return scores[drawn], earlier + in_words(scores[drawn])


def _dated(verdict: Verdict, at: int, last: int, training: Sequence[Row]) -> Verdict:
    """Says which step the figures are of, unless that is the one which the run has reached."""
    reached = max(last, training[-1]["step"] if training else 0)
    if at == reached:
        return verdict
    since = f"; step {reached:,} has not been scored" if last < reached else ""
    return replace(verdict, message=f"These figures are of step {at:,}{since}. {verdict.message}")


def _trend(costs: Mapping[int, float], gained: float, said: str) -> Verdict:
    """For a run whose last score is about its best."""
    last = max(costs)
    earlier = max((step for step in costs if step <= 0.8 * last), default=None)
    if earlier and costs[last] == min(costs.values()) and (lately := _gain(costs[earlier], costs[last])) > MARGIN / 2:
        advice = f"It gained {lately:.1%} since step {earlier:,}, so extending the run should help."
        return Verdict("still-improving", "Improved, and still improving", f"{said} {advice}")
    return Verdict("improved", "Improved" if gained > MARGIN else "Improved a little", said)


def _unscored(scores: Scores, criterion: Criterion, non_finite: bool) -> Verdict:
    if non_finite:
        message = f"The loss stopped being a finite number. {LOWER_THE_RATE}"
        return Verdict("unstable", "Training blew up", message, usable=False, harmed=bool(criterion.spoilt(scores)))
    why = "It has not been scored since training began." if scores.get(0) else "Nothing was held out and scored."
    return Verdict("unproven", "Not proven", why)


def _failure(scores: Scores, criterion: Criterion, at: int, advice: str) -> Verdict | None:
    """What makes even the checkpoint at this step useless."""
    change, (pictures, said) = _change(scores[0], scores[at], criterion), _pictures(scores, at)
    gained = _gain(criterion.cost(scores[0][criterion.metric]), criterion.cost(scores[at][criterion.metric]))
    if gained < -MARGIN:
        return Verdict("no-better", "Worse than before", f"{change} {LOWER_THE_RATE}", usable=False, harmed=True)
    if (ignored := _ignored(scores[at], criterion)) and all(ignored.values()):
        which = _named(ignored) if has_several(scores[at]) else "its input"
        return Verdict("ignoring-input", f"Ignoring {which}", criterion.twin_advice, usable=False)
    if gained < LEAST_GAIN:
        message = f"{change} Try another learning rate, or more steps."
        return Verdict("no-better", "No better than before", message, usable=False)
    if pictures and (short := shortfall(pictures)):
        return Verdict(short.kind, short.title, f"{short.message} {said} {advice}", usable=False)
    return None


def judge(scores: Scores, criterion: Criterion, training: Sequence[Row] = (), advice: str = "") -> Verdict:
    """`advice` is what to try if the pictures fall short."""
    costs, non_finite = criterion.costs(scores), _went_non_finite(scores, criterion, training)
    if not costs or criterion.metric not in scores.get(0, {}):
        return _unscored(scores, criterion, non_finite)
    last, best = max(costs), min(costs, key=costs.__getitem__)
    worsened = -_gain(costs[best], costs[last])
    at = best if worsened > MARGIN else last
    failure = _failure(scores, criterion, at, advice or "Train for longer, or on more pairs.")
    said = _pictures(scores, at)[1] or _change(scores[0], scores[at], criterion)
    if non_finite or (worsened > MARGIN and _training_worsened(training, best, last)):
        what = "stopped being a finite number" if non_finite else "shot up"
        if failure:  # whatever else is wrong follows from that
            message = f"The training loss {what} before the model had learnt the job. {LOWER_THE_RATE}"
            return Verdict("unstable", "Training blew up", message, usable=False, harmed=failure.harmed)
        since = f"After that the training loss {what}, which a lower learning rate should prevent."
        found = Verdict("unstable", f"Unstable after step {at:,}", f"{said} {since}")
    elif failure:
        found = failure
    elif worsened > MARGIN:
        since = f"By step {last:,} it was {worsened:.1%} worse again; more examples would help more than more steps."
        found = Verdict("overfitting", f"Overfitting since step {best:,}", f"{said} {since}")
    else:
        found = _trend(costs, _gain(criterion.cost(scores[0][criterion.metric]), costs[at]), said)
    ignored = _ignored(scores[at], criterion)
    if not found.harmed:
        found = _naming_ignored(found, ignored)
    return _dated(_with_unjudged(found, scores[at], ignored), at, last, training)
