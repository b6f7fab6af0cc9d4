"""The other inputs that wait beside the sketch pad. Like the last sketch, they outlast a reload and a restart."""

from collections.abc import Iterable
from pathlib import Path

from studio.files import remove
from studio.runs.folder import Run
from studio.runs.numbering import numbered
from studio.runs.sketch import Sketch, keep_sketch, kept_sketch


def _place(run: Run, number: int) -> Path:
    return run.folder / "more_inputs" / numbered("input", number)


def keep_input(run: Run, number: int, picture: tuple[str, Path] | None) -> None:
    """`picture` is the user's name for it, and the file. None empties the place."""
    if picture:
        keep_sketch(Sketch(*picture), _place(run, number))
    else:
        remove(_place(run, number))


def kept_inputs(run: Run, numbers: Iterable[int]) -> dict[int, tuple[str, Path]]:
    kept = {number: kept_sketch(_place(run, number)) for number in numbers}
    return {number: (one.name, one.under) for number, one in kept.items() if one and one.under}
