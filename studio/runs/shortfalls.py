"""What the held-out pictures of a run on pairs fail to do, however far its loss fell. docs/runs.md has the reasons."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from studio.runs.numbering import by_input, has_several, numbered

Figures = Mapping[str, float]

LEAST_DECIBELS = 0.5
LEAST_SHARED_EDGES = 0.12  # unrelated pictures reach about half of this by chance
# Of what the inputs themselves reach. Mush keeps a quarter of it, and a recognisable picture over half.
LEAST_SHARE_OF_EDGES, ENOUGH_SHARED_EDGES = 0.4, 0.4
CLEAR_GAIN = 0.1
SOFT = 0.35


class Shortfall(NamedTuple):
    kind: Literal["not-following", "below-baseline"]
    title: str
    message: str


def shares_edges(figures: Figures) -> bool:
    """If not, `structure` says nothing of a run."""
    return figures.get("shared_edges", 0) >= LEAST_SHARED_EDGES


def _likeness(figures: Figures) -> float:
    return max(figures["psnr"], figures.get("psnr_detail", 0))


def _beats(figures: Figures, baseline: str) -> bool:
    """In any one way: a good render can have other colours than its target, and a sketch has all the right edges."""
    names = ("structure", "palette_match") if baseline.startswith("input") else ("structure",)
    return _likeness(figures) > figures[f"psnr_{baseline}"] + LEAST_DECIBELS or any(
        figures[name] > figures[f"{name}_{baseline}"] + CLEAR_GAIN for name in names
    )


def _input(figures: Figures, number: int, alone: str = "the input") -> str:
    return f"input {number}" if has_several(figures) else alone


def _costs_in_words(figures: Figures) -> list[str]:
    costs = [
        f"{max(0, figures['psnr'] - wrong):.1f} dB for input {number}"
        for number, wrong in by_input(figures, "psnr_wrong_input").items()
    ]
    return [f"A wrong picture costs {' and '.join(costs)}."] if costs and has_several(figures) else []


def in_words(figures: Figures) -> str:
    sentences = []
    if shares_edges(figures) and (wrong := by_input(figures, "structure_wrong_input")):
        number = min(wrong, key=wrong.__getitem__)
        sentences.append(
            f"Lines and edges match the targets' at {figures['structure']:.2f} of 1, "
            f"against {wrong[number]:z.2f} from another pair's {_input(figures, number, 'input')}."
        )
    finished = " with the input's detail" if _likeness(figures) > figures["psnr"] + 1 else ""
    unchanged, closest = by_input(figures, "psnr_input"), ""
    if unchanged:  # a reference is no baseline
        number = max(unchanged, key=unchanged.__getitem__)
        closest = f"{unchanged[number]:.1f} for {_input(figures, number)} unchanged and "
    sentences.append(
        f"Likeness is {_likeness(figures) if finished else figures['psnr']:.1f} dB{finished}, against "
        f"{closest}{figures['psnr_mean']:.1f} for the targets' average."
    )
    sentences += _costs_in_words(figures)
    if not shortfall(figures) and _likeness(figures) <= figures["psnr_mean"] + LEAST_DECIBELS:
        sentences.append("That average is a blur without lines, so the pictures are the better of the two.")
    if figures["sharpness"] < SOFT:
        sentences.append("The pictures are much softer than the targets.")
    return " ".join(sentences)


def shortfall(figures: Figures) -> Shortfall | None:
    """The message says what is wrong; what to try depends on the run."""
    needed = LEAST_SHARE_OF_EDGES * min(figures["shared_edges"], ENOUGH_SHARED_EDGES)
    # Of several inputs, only one need give the lines.
    wrong = min(by_input(figures, "structure_wrong_input").values(), default=0)
    if shares_edges(figures) and figures["structure"] - wrong < needed:
        message = "What the input shows, such as windows and outlines, is not in its place in the pictures."
        return Shortfall("not-following", "The pictures do not follow their inputs", message)
    for number in by_input(figures, "psnr_input"):
        if not _beats(figures, numbered("input", number)):
            message = f"Leaving {_input(figures, number)} as it is gives a picture at least as close to the target."
            return Shortfall("below-baseline", f"No better than {_input(figures, number)} unchanged", message)
    if not _beats(figures, "mean"):
        message = "One blurred average of all the targets is at least as close to each of them."
        if not shares_edges(figures):
            message += " These pairs share no edges, so a good picture can score low too: look at the previews."
        return Shortfall("below-baseline", "No better than an average picture", message)
    return None
