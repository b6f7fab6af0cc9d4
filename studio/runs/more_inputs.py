"""The other inputs that wait beside the sketch pad. Like the last sketch, they outlast a reload and a restart.

A held-out pair or an old result replaces what is in the places, so the user's `own` are also kept apart.
"""

from collections.abc import Iterable
from pathlib import Path

from studio.files import remove
from studio.runs.folder import Run
from studio.runs.numbering import numbered
from studio.runs.sketch import Sketch, keep_sketch, kept_sketch


def _place(run: Run, number: int, own: bool) -> Path:
    return run.folder / "more_inputs" / numbered("own_input" if own else "input", number)


def keep_input(run: Run, number: int, picture: tuple[str, Path] | None, own: bool = False) -> None:
    """`picture` is the user's name for it, and the file. None empties the place."""
    if picture:
        keep_sketch(Sketch(*picture), _place(run, number, own))
    else:
        remove(_place(run, number, own))


def kept_inputs(run: Run, numbers: Iterable[int], own: bool = False) -> dict[int, tuple[str, Path]]:
    kept = {number: kept_sketch(_place(run, number, own)) for number in numbers}
    return {number: (one.name, one.under) for number, one in kept.items() if one and one.under}
