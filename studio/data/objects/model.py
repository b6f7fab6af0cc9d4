"""An object in a picture, and what a label file says before it is checked against its picture."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from studio.data.account import Ledger
from studio.data.objects.lookup import PictureIndex
from studio.data.report import Finding

Box = tuple[float, float, float, float]
"""Left, top, right and bottom, in pixels."""
BOX = "box"
IGNORED = "__ignore__"
"""The label of a region in which no class counts, either for or against a model."""
BACKGROUND = ("_background_", "__background__")
RELATIVE = (1.0, 1.0)
UNUSABLE, UNREADABLE_FILE, NO_AREA = "not usable", "not readable", "marking a line, a point or another shape"
NEITHER_WAY = "marked to count neither way"
NO_BOXES = "lines, points and other shapes that give no box"
FAULTS = (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError)
"""What reading a shape raises when a field is missing or is not what it should be."""


class ShapeError(ValueError):
    """Its message can follow the shape's number."""


@dataclass(frozen=True)
class Instance:
    label: str
    box: Box
    outline: Sequence[Sequence[float]] = ()
    """Rings of x, y, x, y... A ring inside another is a hole."""
    crowd: bool = False
    """A crowd, or marked to be ignored. It is not trained on, and what is found in it is not held against a model."""
    score: float = 1.0

    def moved(self, across: float, down: float, right: float = 0, lower: float = 0) -> "Instance":
        """Scaled, then shifted. A negative scale mirrors it."""
        left, top, other, bottom = self.box
        xs, ys = sorted(x * across + right for x in (left, other)), sorted(y * down + lower for y in (top, bottom))
        rings = [[v * down + lower if i % 2 else v * across + right for i, v in enumerate(r)] for r in self.outline]
        return replace(self, box=(xs[0], ys[0], xs[1], ys[1]), outline=rings)

    def transposed(self) -> "Instance":
        left, top, right, bottom = self.box
        rings = [[ring[index ^ 1] for index in range(len(ring))] for ring in self.outline]
        return replace(self, box=(top, left, bottom, right), outline=rings)

    def within(self, width: float, height: float) -> "Instance":
        left, top, right, bottom = (min(max(v, 0), most) for v, most in zip(self.box, (width, height) * 2, strict=True))
        return replace(self, box=(left, top, right, bottom))

    @property
    def area(self) -> float:
        return max(0, self.box[2] - self.box[0]) * max(0, self.box[3] - self.box[1])


def overlaps(these: Sequence[Box], those: Sequence[Box]) -> np.ndarray:
    """Intersection over union, with a row for each of these and a column for each of those."""
    a, b = np.array(these, float).reshape(-1, 4).T[:, :, None], np.array(those, float).reshape(-1, 4).T[:, None]
    across, down = ((np.minimum(a[i + 2], b[i + 2]) - np.maximum(a[i], b[i])).clip(0) for i in (0, 1))
    shared = across * down
    both = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared
    return np.asarray(shared / both.clip(1e-9))


def numbers(values: Iterable[Any]) -> list[float]:
    found = [float(value.replace(",", ".") if isinstance(value, str) else value) for value in values]
    if not all(map(math.isfinite, found)):
        raise ValueError("not a number")
    return found


def around(rings: Sequence[Sequence[float]]) -> Box:
    xs, ys = ([value for ring in rings for value in ring[axis::2]] for axis in (0, 1))
    return min(xs), min(ys), max(xs), max(ys)


def turned(ring: Sequence[float], degrees: float, pivot: Sequence[float]) -> list[float]:
    """Clockwise as it is seen, which is how every labelling tool counts."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    offsets = [(x - pivot[0], y - pivot[1]) for x, y in zip(ring[::2], ring[1::2], strict=True)]
    return [round(v, 6) for x, y in offsets for v in (pivot[0] + x * cos - y * sin, pivot[1] + x * sin + y * cos)]


def ellipse(x: float, y: float, across: float, down: float, degrees: float = 0) -> list[float]:
    angles = [step * math.pi / 12 for step in range(24)]
    ring = [value for angle in angles for value in (x + across * math.cos(angle), y + down * math.sin(angle))]
    return turned(ring, degrees, (x, y)) if degrees else ring


def class_name(value: Any) -> str:
    return "" if value is None else str(value).strip()


def is_set(value: Any) -> bool:
    """Tools write every field for every shape, so most of them say nothing."""
    blank = ("", "0", "0.0", "false", "no", "none", "unspecified", "unknown", "__undefined__")
    return value.strip().lower() not in blank if isinstance(value, str) else bool(value)


def stated_size(width: Any, height: Any) -> tuple[float, float] | None:
    try:
        across, down = numbers([width, height])
    except (TypeError, ValueError):
        return None
    return (across, down) if across > 0 and down > 0 else None


@dataclass
class Labels:
    """One picture's."""

    file: str
    written: str
    """What the file calls the picture."""
    picture: str | None
    size: tuple[float, float] | None = None
    """What the coordinates are relative to."""
    instances: list[Instance] = field(default_factory=list)
    part: str = ""
    regions: list[Box] | None = None
    """Set if the photo is not finished: the rectangles of it that are. Only the studio's own downloads say so."""


class Reading(PictureIndex):
    """Gathers what the formats' readers find. Each counts its shapes in the ledger before it judges them."""

    def __init__(self, pictures: Iterable[str], batches: Mapping[str, int] | None = None) -> None:
        super().__init__(pictures, batches or {})
        self.labels: list[Labels] = []
        self.findings: list[Finding] = []
        self.ledger = Ledger()
        self.spoilt: set[str] = set()
        """Pictures whose label file cannot be used, and which must not pass for empty ones."""
        self.unused_fields: dict[tuple[str, bool], list[str]] = defaultdict(list)
        """For each field and whether it could change what is learnt, the file of each time that it was met."""
        self.rotated: list[str] = []
        """The file of each rotated box."""
        self.declared: dict[str, set[str]] = {}
        """The classes that each class list in use, or each COCO file, says it knows."""

    def refuse(self, file: str, problem: str) -> None:
        self.findings.append(Finding("bad-label", "error", [file], f"In {file}, {problem}. It is left out."))
        self.ledger.unused[file] = UNREADABLE_FILE

    def refuse_shape(self, file: str, shape: str, error: Exception, otherwise: str) -> None:
        self.refuse(file, f"{shape} {error if isinstance(error, ShapeError) else otherwise}")
        self.ledger.leave(BOX, UNUSABLE)

    def text(self, file: str, path: Path, most_bytes: int) -> str | None:
        try:
            if path.stat().st_size <= most_bytes:
                return self.ledger.read_text(file, path)
            self.refuse(file, f"there is more than {most_bytes // 10**6} MB, the limit")
        except OSError as error:
            self.refuse(file, f"nothing can be read ({error.strerror})")
        return None

    def pass_over(self, file: str, what: str, matters: bool = False) -> None:
        self.unused_fields[what[:100], matters].append(file)

    def pass_over_fields(self, file: str, fields: Iterable[tuple[str, Any]], known: Iterable[str] = ()) -> None:
        for name, value in fields:
            if name not in known and is_set(value):
                matters = name.lower() in ("weight", "label", "labels", "class", "angle", "theta", "obb", "rbbox")
                if name.lower() not in ("score", "confidence"):
                    self.pass_over(file, f"'{name}'", matters)
                elif value not in (1, "1", "1.0"):
                    self.pass_over(file, f"'{name}', which suggests that a model made the boxes", matters=True)

    def leave_shapes(self, file: str, reason: str, what: str, count: int = 1, matters: bool = True) -> None:
        self.ledger.leave(BOX, reason, count)
        for _ in range(count):
            self.pass_over(file, what, matters)

    def upright(self, file: str, box: Box, degrees: Any, pivot: Sequence[float] = ()) -> Box:
        """The box round one that is rotated, about its middle unless a pivot is given."""
        left, top, right, bottom = box
        if not (angle := numbers([degrees or 0])[0] % 360) or right <= left or bottom <= top:
            return box
        self.rotated.append(file)
        corners = [left, top, right, top, right, bottom, left, bottom]
        return around([turned(corners, angle, pivot or ((left + right) / 2, (top + bottom) / 2))])

    def joined(self, shapes: Iterable[tuple[Instance, Any]]) -> list[Instance]:
        """From each shape and its group. Outlines that share a group are the visible parts of one object."""
        objects: dict[object, Instance] = {}
        for number, (instance, group) in enumerate(shapes):
            key = (instance.label, str(group)) if instance.outline and group is not None else number
            if key in objects:
                rings = [*objects[key].outline, *instance.outline]
                instance = replace(instance, box=around(rings), outline=rings)
                self.ledger.leave(BOX, "joined to another part of the same object")
            objects[key] = instance
        return list(objects.values())
