"""How a picture was made. The PNG carries this itself, so it is known wherever the file goes."""

import json
import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from PIL import Image, PngImagePlugin, UnidentifiedImageError

from studio.files import staged

_KEY, _SETTINGS_KEY = "diptych", "diptych-settings"
_HOW = {
    "detail": "finished at {} with the input's own detail",
    "tiles": "drawn again at {} in overlapping tiles",
    "stretch": "stretched to {}, which adds no detail",
}


@dataclass(frozen=True)
class Made:
    size: tuple[int, int]
    drawn_size: tuple[int, int]
    finish: str
    finish_scores: Mapping[str, float] = field(default_factory=dict)
    """What `auto` chose by; empty if it had no choice to make."""
    held_out: bool = True
    """Whether those scores are of pairs that the run never trained on."""
    steps_unused: bool = False
    """Several steps were asked of a model that can take only one."""
    cropped_inputs: tuple[int, ...] = ()
    """The numbers of those that have to line up with the result, and came in another shape."""

    @property
    def sentence(self) -> str:
        steps = " This model draws in one step, so Steps was not used." if self.steps_unused else ""
        crops = (f" Input {number} has to line up, so it was cropped to this shape." for number in self.cropped_inputs)
        return self._sizes() + steps + "".join(crops)

    def _sizes(self) -> str:
        size, drawn = (f"{width} x {height}" for width, height in (self.size, self.drawn_size))
        if self.finish == "stretch" and self.size[0] <= self.drawn_size[0]:
            return f"Drawn at {drawn}." if size == drawn else f"Drawn at {drawn}, then reduced to {size}."
        text = f"Drawn at {drawn}, then {_HOW[self.finish].format(size)}."
        if self.finish_scores:
            text += f" No other finish did clearly better on the {'held-out' if self.held_out else 'training'} pairs."
        return text

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {"note": self.sentence}


@dataclass(frozen=True)
class Origin:
    options: dict[str, Any]
    """Those that draw this one picture again, from the same input."""
    run: str
    step: int | None
    redrawn: bool
    """Drawing it again also takes its mask and its original, which are files and so are not among the options."""


def save_output(image: Image.Image, made: Made | None, path: Path, origin: Origin | None = None) -> None:
    text = PngImagePlugin.PngInfo()
    for key, facts in ((_KEY, made), (_SETTINGS_KEY, origin)):
        if facts:
            text.add_text(key, json.dumps(vars(facts), ensure_ascii=False).encode(errors="replace").decode())
    with staged(path, durable=False) as stage:
        image.save(stage, "PNG", pnginfo=text, compress_level=3)


def read_origin(file: Path | IO[bytes]) -> Origin | None:
    """None for any file that the studio did not draw."""
    try:
        with Image.open(file, formats=["PNG"]) as image:
            stored = json.loads(image.info[_SETTINGS_KEY])
        return Origin(dict(stored["options"]), stored["run"], stored["step"], stored["redrawn"])
    except (UnidentifiedImageError, KeyError, TypeError, ValueError):
        return None


def read_settings(path: Path | IO[bytes]) -> dict[str, Any]:
    """The options of `apply` that draw the picture again. Empty for a file that holds none."""
    return origin.options if (origin := read_origin(path)) else {}


def how_made(file: Path | IO[bytes]) -> Made | None:
    with Image.open(file) as image:
        if _KEY not in image.info:
            return None
        stored = json.loads(image.info[_KEY])
    return Made(**stored | {key: tuple(value) for key, value in stored.items() if isinstance(value, list)})


def how_all_made(outputs: Iterable[Path]) -> dict[str, Made]:
    """By each picture's path or, within a ZIP, its name."""
    found = {}
    for path in outputs:
        if path.suffix.lower() == ".png":
            found[str(path)] = how_made(path)
        elif path.suffix.lower() == ".zip":
            with zipfile.ZipFile(path) as archive:
                for name in (name for name in archive.namelist() if name.endswith(".png")):
                    with archive.open(name) as file:
                        found[name] = how_made(file)
    return {name: made for name, made in found.items() if made}
