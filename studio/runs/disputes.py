"""A run's list of the training labels that its model disagrees with."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from studio.files import read_json, write_json
from studio.runs.folder import Run

RECORD, MOST = "disputes.json", 200
NEAR = 0.2
"""The overlap from which a label and a found box have to do with each other."""


class Disputed(NamedTuple):
    picture: str
    """Its identity, by which it is found again whatever it is called by then."""
    kind: Literal["class", "size", "unseen", "unlabelled"]
    label: str
    box: tuple[float, float, float, float]
    strength: float
    """About 1 where the model is as sure that the label is wrong as it usually is that one is right."""
    instead: str = ""
    """The class that the model sees, or whose size it has."""


def write_disputes(run: Run, disputes: Sequence[Disputed]) -> None:
    write_json(run.folder / RECORD, [dispute._asdict() for dispute in disputes[:MOST]], durable=False)


def read_disputes(run: Run) -> list[Disputed] | None:
    """None for a run that has made no such list."""
    try:
        return [Disputed(**stored | {"box": tuple(stored["box"])}) for stored in read_json(run.folder / RECORD)]
    except (OSError, ValueError):
        return None
