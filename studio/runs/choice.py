"""Which checkpoint to use."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

Scores = Mapping[int, Mapping[str, float]]

# A few held-out examples give a noisy score, so an earlier checkpoint has to win clearly.
MARGIN = 0.02


@dataclass(frozen=True)
class Criterion:
    metric: str = "val_loss"
    lower_is_better: bool = True

    def _costs(self, scores: Scores) -> dict[int, float]:
        sign = 1 if self.lower_is_better else -1
        return {step: sign * row[self.metric] for step, row in scores.items() if step and self.metric in row}

    def best(self, scores: Scores, kept: Collection[int]) -> int | None:
        costs = self._costs(scores)
        return min((step for step in kept if step in costs), key=costs.__getitem__, default=None)

    def recommended(self, scores: Scores, kept: Collection[int]) -> int | None:
        """The newest checkpoint, unless the held-out score has since got worse than an earlier one's."""
        costs, best = self._costs(scores), self.best(scores, kept)
        if best is not None and costs[max(costs)] - costs[best] > MARGIN * abs(costs[best]):
            return best
        return max(kept, default=None)
