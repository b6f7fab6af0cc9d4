"""Turns a scene into a coloured render or a pencil sketch."""

import colorsys
from dataclasses import dataclass
from random import Random

import numpy as np
from PIL import Image, ImageDraw

from studio.data.drawing.scene import Point, Role, Scene

Colour = tuple[int, int, int]

# Pillow draws polygons without anti-aliasing, so everything is drawn larger and then reduced.
OVERSAMPLE = 3


@dataclass(frozen=True)
class Look:
    sky: tuple[Colour, ...]
    ground: tuple[Colour, ...]
    fills: dict[Role, Colour]
    outline: Colour | None = None


SUNSET = Look(
    sky=((74, 78, 140), (168, 112, 150), (244, 160, 122), (252, 200, 138)),
    ground=((112, 112, 84), (58, 78, 72)),
    fills={
        "wall": (226, 206, 190),
        "side": (142, 116, 134),
        "roof": (84, 68, 96),
        "window": (250, 176, 72),
        "door": (132, 70, 62),
        "tree": (52, 88, 82),
        "trunk": (66, 54, 60),
        "path": (170, 146, 134),
    },
)

WALLS: dict[str, Colour] = {
    "red": (184, 78, 64),
    "yellow": (232, 200, 104),
    "white": (238, 236, 230),
    "grey": (146, 150, 156),
    "blue": (96, 138, 190),
    "green": (112, 160, 120),
    "brown": (140, 100, 70),
    "pink": (230, 160, 168),
}

# Sky from top to horizon, ground from far to near, glass, foliage, and how much light there is.
WEATHER: dict[str, tuple[tuple[Colour, ...], tuple[Colour, ...], Colour, Colour, float]] = {
    "on a sunny day": (
        ((78, 146, 226), (200, 228, 248)),
        ((138, 184, 98), (76, 134, 68)),
        (52, 80, 116),
        (50, 116, 60),
        1.0,
    ),
    "under grey clouds": (
        ((140, 148, 160), (214, 216, 220)),
        ((122, 138, 112), (84, 98, 84)),
        (56, 62, 74),
        (66, 92, 72),
        0.85,
    ),
    "at night": (((10, 14, 42), (42, 56, 104)), ((32, 46, 56), (16, 24, 32)), (250, 226, 140), (20, 44, 44), 0.42),
    "in the snow": (
        ((166, 192, 220), (228, 234, 244)),
        ((250, 250, 254), (204, 216, 234)),
        (66, 86, 116),
        (58, 94, 90),
        0.95,
    ),
    "in the desert": (
        ((104, 180, 214), (240, 230, 200)),
        ((230, 196, 136), (194, 146, 92)),
        (66, 56, 54),
        (122, 134, 66),
        1.0,
    ),
}


def _scaled(colour: Colour, light: float, r: Random, spread: float = 12) -> Colour:
    red, green, blue = (int(min(255, max(0, c * light + r.uniform(-spread, spread)))) for c in colour)
    return red, green, blue


def weather_look(wall: str, weather: str, r: Random) -> Look:
    sky, ground, glass, foliage, light = WEATHER[weather]
    fills: dict[Role, Colour] = {
        "wall": _scaled(WALLS[wall], light, r),
        "side": _scaled(WALLS[wall], light * 0.66, r, 6),
        "roof": _scaled(r.choice(((74, 76, 88), (140, 70, 54), (90, 68, 56))), light, r),
        "window": _scaled(glass, 1, r),
        "door": _scaled((92, 58, 44), light, r),
        "tree": _scaled(foliage, 1, r),
        "trunk": _scaled((84, 62, 46), light, r),
        "path": _scaled((186, 178, 164), light, r),
    }
    return Look(tuple(_scaled(c, 1, r, 8) for c in sky), tuple(_scaled(c, 1, r, 8) for c in ground), fills)


def any_colour(r: Random) -> Colour:
    red, green, blue = (int(255 * c) for c in colorsys.hsv_to_rgb(r.random(), r.random() ** 1.5, r.uniform(0.08, 1)))
    return red, green, blue


def poster_look(r: Random) -> Look:
    """Arbitrary colours, so that a model cannot tie a part of a building to one hue."""
    return Look(
        sky=tuple(any_colour(r) for _ in range(r.randint(1, 3))),
        ground=(any_colour(r), any_colour(r)),
        fills={role: any_colour(r) for role in SUNSET.fills},
        outline=any_colour(r) if r.random() < 0.25 else None,
    )


def _gradient(stops: tuple[Colour, ...], height: int) -> np.ndarray:
    at, known = np.linspace(0, 1, height), np.linspace(0, 1, len(stops))
    return np.stack([np.interp(at, known, channel) for channel in zip(*stops, strict=True)], axis=-1)


def _pixels(points: tuple[Point, ...], size: int) -> list[Point]:
    return [(x * size, y * size) for x, y in points]


def render(scene: Scene, look: Look, size: int) -> Image.Image:
    big = size * OVERSAMPLE
    horizon = round(scene.horizon * big)
    column = np.concatenate([_gradient(look.sky, horizon), _gradient(look.ground, big - horizon)])
    image = Image.fromarray(column[:, None].astype(np.uint8)).resize((big, big), Image.Resampling.NEAREST)
    draw = ImageDraw.Draw(image)
    for shape in scene.shapes:
        points = _pixels(shape.points, big)
        draw.polygon(points, fill=look.fills[shape.role])
        if look.outline:
            draw.line([*points, points[0]], fill=look.outline, width=max(1, big // 128))
    return image.reduce(OVERSAMPLE)


# How dark a pencil shades each part, and how closely it hatches it (0: not at all).
_PENCIL: dict[Role, tuple[int, float]] = {
    "wall": (252, 0),
    "side": (216, 0.02),
    "roof": (150, 0.012),
    "window": (186, 0),
    "door": (112, 0),
    "tree": (186, 0.014),
    "trunk": (100, 0),
    "path": (228, 0),
}


def sketch(scene: Scene, r: Random, size: int) -> Image.Image:
    """A shaded pencil drawing whose strokes wobble and overshoot their corners."""
    big = size * OVERSAMPLE
    image = Image.new("L", (big, big), 252)
    draw = ImageDraw.Draw(image)

    def stroke(a: Point, b: Point) -> None:
        length = float(np.hypot(b[0] - a[0], b[1] - a[1]))
        over = r.uniform(0, 0.012) * big / length if length > 0.1 * big else 0
        wobble = min(0.0016 * big, length / 30)
        line = [
            (a[0] + (b[0] - a[0]) * t + r.gauss(0, wobble / 2), a[1] + (b[1] - a[1]) * t + r.gauss(0, wobble / 2))
            for t in np.linspace(-over, 1 + over, 5)
        ]
        draw.line(line, fill=r.randint(36, 64), width=max(1, round(big * 0.0062)), joint="curve")

    stroke((0, scene.horizon * big), (big, scene.horizon * big))
    for shape in scene.shapes:
        points = _pixels(shape.points, big)
        tone, spacing = _PENCIL[shape.role]
        draw.polygon(points, fill=tone)
        if spacing:
            mask, hatch = Image.new("1", image.size), Image.new("L", image.size, tone)
            ImageDraw.Draw(mask).polygon(points, fill=1)
            for x in np.arange(0, 2 * big, spacing * big):
                ImageDraw.Draw(hatch).line([(x, 0), (x - big, big)], fill=tone - 44, width=max(1, big // 400))
            image.paste(hatch, mask=mask)
        for a, b in zip(points, [*points[1:], points[0]], strict=True):
            stroke(a, b)
    return image.reduce(OVERSAMPLE).convert("RGB")
