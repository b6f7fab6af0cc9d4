"""Delivers a result at its input's size, and finds out on the held-out pairs which finish does that best."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from PIL import Image

from studio.data.pictures.buckets import bucket_for, fit
from studio.data.pictures.finishing import Box, Draw, Finisher, letterboxed
from studio.data.pictures.model import Item
from studio.progress import Progress
from studio.recipes.diffusion import scores

FINISHES = ("stretch", "detail", "tiles")
"""From the quickest to the slowest."""
_CLEAR_WIN = 0.005


@dataclass(frozen=True)
class Painter:
    """A model with its prompt and options settled."""

    draw: Draw
    """It takes a picture of each input that lines up with the result. Any references are settled too."""
    round_trip: Callable[[Image.Image], Image.Image]
    resolution: int
    draw_whole: Draw | None = None
    """For the whole input, if that is drawn in another way than a tile of it."""
    closest: Callable[[], int] = lambda: 0
    """Which of the inputs that line up has the detail that is worth carrying over."""


@dataclass
class Drawing:
    """One input, drawn whole at the run's resolution and ready to be finished."""

    input: Image.Image
    painter: Painter
    progress: Progress
    others: Sequence[Image.Image] = ()
    """The further inputs that line up. They are cropped to the first one's shape, as in training."""
    drawn: Image.Image = field(init=False)

    def __post_init__(self) -> None:
        self._inputs = [self.input, *(fit(other, self.input.size) for other in self.others)]
        size = bucket_for(self.input.size, self.painter.resolution)
        self._padded, (self._box, *_) = zip(*(letterboxed(input, size) for input in self._inputs), strict=True)
        self.drawn = (self.painter.draw_whole or self.painter.draw)(*self._padded).crop(self._box)

    @property
    def is_large(self) -> bool:
        return self.input.width > self.drawn.width

    def finished(self, finish: str, box: Box | None = None) -> Image.Image:
        box = box or (0, 0, *self.input.size)
        if finish == "detail":
            closest = self.painter.closest()
            seen = self.painter.round_trip(self._padded[closest]).crop(self._box)
            return Finisher(self._inputs[closest], self.drawn, self.progress).detailed(box, seen)
        finisher = Finisher(self.input, self.drawn, self.progress, self._inputs[1:])
        if finish == "tiles":
            return finisher.tiled(box, self.painter.resolution, self.painter.draw)
        return finisher.stretched(box)


def _window(size: tuple[int, int], side: int, index: int) -> Box:
    """One tile's worth of a picture, at another place for each index."""
    width, height = min(side, size[0]), min(side, size[1])
    left, top = (
        round(room * ((0.5 + index * turn) % 1)) for room, turn in ((size[0] - width, 0.755), (size[1] - height, 0.57))
    )
    return left, top, left + width, top + height


def score_finishes(items: Sequence[Item], painter: Callable[[Item], Painter], progress: Progress) -> dict[str, float]:
    """SSIM at the pairs' full size, on one window of each: tiles for all of it could take longer than the run."""
    found: dict[str, list[float]] = {finish: [] for finish in FINISHES}
    quiet = Progress(should_stop=progress.should_stop)
    for index, item in enumerate(progress.each("Finding the best finish", items)):
        input, *others = (one.load() for one in item.inputs or [item.target] if not one.reference)
        if min(input.size) < 16:
            continue
        drawing = Drawing(input, painter(item), quiet, others)
        box = _window(input.size, drawing.painter.resolution, index)
        target = fit(item.target.load(), input.size).crop(box)
        for finish, values in found.items():
            values.append(scores.ssim(drawing.finished(finish, box), target))
    return {finish: round(fmean(values), 4) for finish, values in found.items() if values}


def best_finish(scored: dict[str, float]) -> str:
    """A slower finish has to win clearly."""
    return next((finish for finish, score in scored.items() if score >= max(scored.values()) - _CLEAR_WIN), FINISHES[0])
