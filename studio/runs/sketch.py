"""What is on the sketch pad. A run keeps the last sketch, and so does the quick answer to a stroke."""

from dataclasses import dataclass
from pathlib import Path

from studio.errors import InputError
from studio.files import link_or_copy, read_record, staged, write_json

FORMAT, _FOLDER = 1, "sketch"
_RECORD, _UNDER, _STROKES = "sketch.json", "under", "strokes.png"


@dataclass(frozen=True)
class Sketch:
    name: str = "sketch"
    under: Path | None = None
    """The picture that is drawn over, at its full size. Without one, it is the pad's paper."""
    strokes: Path | None = None
    """Transparent where nothing is painted."""


def keep_sketch(sketch: Sketch, parent: Path) -> None:
    with staged(parent / _FOLDER, folder=True, durable=False) as stage:
        for name, file in ((_UNDER, sketch.under), (_STROKES, sketch.strokes)):
            if file:
                link_or_copy(file, stage / name)
        write_json(stage / _RECORD, {"format": FORMAT, "name": sketch.name}, durable=False)


def kept_sketch(parent: Path) -> Sketch | None:
    try:
        name = str(read_record(parent / _FOLDER / _RECORD, FORMAT)["name"])
    except (InputError, OSError, KeyError):
        return None
    return Sketch(name, *(path if (path := parent / _FOLDER / file).is_file() else None for file in (_UNDER, _STROKES)))
