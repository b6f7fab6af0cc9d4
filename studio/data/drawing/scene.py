"""The geometry of a building and its plot, with no colour, so a sketch and a render share it exactly.

Coordinates run from 0 to 1, with y downwards. Depth is an oblique projection to the upper right.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random
from typing import Literal

Point = tuple[float, float]
Role = Literal["wall", "side", "roof", "window", "door", "tree", "trunk", "path"]


@dataclass(frozen=True)
class Shape:
    role: Role
    points: tuple[Point, ...]


@dataclass
class Scene:
    """Shapes in painting order, back to front."""

    kind: str
    horizon: float
    ground: float
    depth: Point
    shapes: list[Shape] = field(default_factory=list)

    def add(self, role: Role, *points: Point) -> None:
        self.shapes.append(Shape(role, points))

    def rect(self, role: Role, left: float, top: float, right: float, bottom: float) -> None:
        self.add(role, (left, top), (right, top), (right, bottom), (left, bottom))

    def extrude(self, role: Role, a: Point, b: Point) -> None:
        dx, dy = self.depth
        self.add(role, a, b, (b[0] + dx, b[1] + dy), (a[0] + dx, a[1] + dy))


def _block(s: Scene, left: float, top: float, right: float, bottom: float) -> None:
    s.extrude("side", (right, top), (right, bottom))
    s.extrude("roof", (left, top), (right, top))
    s.rect("wall", left, top, right, bottom)


def _gabled(s: Scene, left: float, eaves: float, right: float, ridge: Point) -> None:
    s.extrude("side", (right, eaves), (right, s.ground))
    s.extrude("roof", (left, eaves), ridge)
    s.extrude("roof", ridge, (right, eaves))
    s.add("wall", (left, eaves), ridge, (right, eaves), (right, s.ground), (left, s.ground))


def _openings(s: Scene, r: Random, left: float, top: float, right: float, bottom: float, bay: float) -> None:
    """A grid of windows, with one door when the wall stands on the ground."""
    columns = max(1, round((right - left) / bay))
    rows = max(1, round((bottom - top) / r.uniform(0.14, 0.17)))
    width, height = (right - left) / columns, (bottom - top) / rows
    gap = width * r.uniform(0.17, 0.27)
    door = r.randrange(columns) if bottom == s.ground else None
    for row in range(rows):
        for column in range(columns):
            x, y = left + column * width, top + row * height
            if row == rows - 1 and column == door:
                s.rect("door", x + gap, y + height * 0.24, x + width - gap, bottom)
            else:
                s.rect("window", x + gap, y + height * 0.24, x + width - gap, y + height * 0.74)


def _span(r: Random, narrowest: float, widest: float) -> tuple[float, float]:
    width = r.uniform(narrowest, widest)
    left = r.uniform(0.06, max(0.07, 0.83 - width))
    return left, left + width


def _house(s: Scene, r: Random) -> None:
    left, right = _span(r, 0.34, 0.56)
    eaves = s.ground - r.uniform(0.18, 0.4)
    _gabled(s, left, eaves, right, ((left + right) / 2, eaves - r.uniform(0.12, 0.22)))
    _openings(s, r, left, eaves, right, s.ground, r.uniform(0.12, 0.17))


def _flat_roofed(widths: Point, heights: Point) -> Callable[[Scene, Random], None]:
    def build(s: Scene, r: Random) -> None:
        left, right = _span(r, *widths)
        top = s.ground - r.uniform(*heights)
        _block(s, left, top, right, s.ground)
        _openings(s, r, left, top, right, s.ground, r.uniform(0.1, 0.2))

    return build


def _terrace(s: Scene, r: Random) -> None:
    left, right = _span(r, 0.6, 0.76)
    count = r.randint(2, 3)
    width = (right - left) / count
    for index in range(count):
        x, eaves = left + index * width, s.ground - r.uniform(0.26, 0.46)
        _gabled(s, x, eaves, x + width, (x + width / 2, eaves - width * 0.5))
        _openings(s, r, x, eaves, x + width, s.ground, 0.12)


def _church(s: Scene, r: Random) -> None:
    left, right = _span(r, 0.5, 0.66)
    join, eaves, top = left + r.uniform(0.15, 0.2), s.ground - r.uniform(0.18, 0.28), s.ground - r.uniform(0.42, 0.52)
    _gabled(s, left, top, join, ((left + join) / 2, top - r.uniform(0.13, 0.2)))
    _openings(s, r, left, top, join, s.ground, 0.2)
    _gabled(s, join, eaves, right, ((join + right) / 2, eaves - 0.14))
    _openings(s, r, join, eaves, right, s.ground, 0.12)


def _factory(s: Scene, r: Random) -> None:
    left, right = _span(r, 0.58, 0.76)
    count, eaves = r.randint(2, 4), s.ground - r.uniform(0.18, 0.34)
    width = (right - left) / count
    _block(s, left + width * 0.6, eaves - r.uniform(0.22, 0.34), left + width * 0.6 + 0.05, eaves)
    for index in range(count):
        x = left + index * width
        _gabled(s, x, eaves, x + width, (x + 0.01, eaves - 0.1))
    _openings(s, r, left, eaves, right, s.ground, width)


def _villa(s: Scene, r: Random) -> None:
    left, right = _span(r, 0.56, 0.74)
    bottom = s.ground
    for _ in range(r.randint(2, 3)):
        top = bottom - r.uniform(0.16, 0.2)
        _block(s, left, top, right, bottom)
        _openings(s, r, left, top, right, bottom, r.uniform(0.15, 0.22))
        setback, share = (right - left) * r.uniform(0.2, 0.36), r.choice((0.0, 0.5, 1.0))
        left, right, bottom = left + setback * share, right - setback * (1 - share), top


def _hall(s: Scene, r: Random) -> None:
    left, right = _span(r, 0.44, 0.68)
    eaves, rise = s.ground - r.uniform(0.18, 0.36), r.uniform(0.12, 0.22)
    middle, radius = (left + right) / 2, (right - left) / 2
    arc = [(middle - radius * math.cos(a), eaves - rise * math.sin(a)) for a in _angles(math.pi, 16)]
    dx, dy = s.depth
    s.extrude("side", (right, eaves), (right, s.ground))
    s.add("roof", *arc[:5], *((x + dx, y + dy) for x, y in arc[4:]), arc[-1])
    s.add("wall", *arc, (right, s.ground), (left, s.ground))
    _disc(s, "window", (middle, eaves - rise * 0.4), rise * 0.3, rise * 0.3)
    _openings(s, r, left, eaves, right, s.ground, r.uniform(0.14, 0.2))


def _lodge(s: Scene, r: Random) -> None:
    """A tall wing under a single slope, beside a low flat one."""
    left, right = _span(r, 0.56, 0.74)
    join = left + (right - left) * r.uniform(0.42, 0.6)
    eaves, low = s.ground - r.uniform(0.3, 0.44), s.ground - r.uniform(0.16, 0.21)
    _gabled(s, left, eaves, join, (left, eaves - r.uniform(0.08, 0.16)))
    _openings(s, r, left, eaves, join, s.ground, r.uniform(0.14, 0.2))
    _block(s, join, low, right, s.ground)
    _openings(s, r, join, low, right, s.ground, r.uniform(0.14, 0.2))


def _angles(turn: float, count: int) -> list[float]:
    return [turn * index / count for index in range(count + 1)]


def _disc(s: Scene, role: Role, centre: Point, rx: float, ry: float) -> None:
    s.add(role, *((centre[0] + rx * math.cos(a), centre[1] + ry * math.sin(a)) for a in _angles(math.tau, 24)[:-1]))


def _tree(s: Scene, r: Random, x: float, foot: float) -> None:
    radius, trunk = r.uniform(0.055, 0.09), r.uniform(0.04, 0.08)
    s.rect("trunk", x - 0.011, foot - trunk - radius, x + 0.011, foot)
    if r.random() < 0.35:
        s.add("tree", (x - radius, foot - trunk), (x, foot - trunk - radius * 3.2), (x + radius, foot - trunk))
    else:
        _disc(s, "tree", (x, foot - trunk - radius * 1.2), radius, radius * 1.25)


# The two groups stay apart so that the sample set shows buildings the starter base has never seen.
PRETRAINING_KINDS: dict[str, Callable[[Scene, Random], None]] = {
    "house": _house,
    "tower": _flat_roofed((0.22, 0.36), (0.5, 0.68)),
    "office block": _flat_roofed((0.46, 0.72), (0.3, 0.56)),
    "row of townhouses": _terrace,
    "church": _church,
    "factory": _factory,
}
SAMPLE_KINDS: dict[str, Callable[[Scene, Random], None]] = {
    "stepped villa": _villa,
    "vaulted hall": _hall,
    "lodge": _lodge,
}


def make_scene(kind: str, r: Random) -> Scene:
    ground, reach = r.uniform(0.8, 0.88), r.uniform(0.07, 0.11)
    s = Scene(kind, horizon=ground - r.uniform(0.08, 0.12), ground=ground, depth=(reach, -reach * 0.5))
    for _ in range(r.randint(0, 2)):
        _tree(s, r, r.choice((r.uniform(0.04, 0.2), r.uniform(0.8, 0.96))), ground - 0.06)
    (PRETRAINING_KINDS | SAMPLE_KINDS)[kind](s, r)
    door = next((shape.points for shape in s.shapes if shape.role == "door"), None)
    if door:
        left, right = door[0][0], door[1][0]
        s.add("path", (left, ground), (right, ground), (right - 0.04, 1.02), (left - 0.14, 1.02))
    if r.random() < 0.6:
        _tree(s, r, r.choice((r.uniform(0.05, 0.12), r.uniform(0.84, 0.95))), ground + r.uniform(0.03, 0.08))
    return s
