"""Pairs whose target takes its shapes from the first input and its colours from the second."""

import colorsys
from random import Random

from PIL import Image, ImageDraw, ImageOps


def shapes(seed, size=(64, 64)):
    """White boxes and discs on black."""
    chance, picture = Random(f"shapes {seed}"), Image.new("L", size)
    draw = ImageDraw.Draw(picture)
    for _ in range(3):
        width, height = (side * chance.uniform(0.25, 0.5) for side in size)
        left, top = chance.uniform(0, size[0] - width), chance.uniform(0, size[1] - height)
        chance.choice([draw.rectangle, draw.ellipse])((left, top, left + width, top + height), 255)
    return picture


def colour(seed):
    chance = Random(f"colour {seed}")
    return tuple(round(255 * level) for level in colorsys.hsv_to_rgb(chance.random(), chance.uniform(0.6, 1), 0.95))


def material(seed, size=(96, 48)):
    """Stripes in two shades of one colour."""
    picture, own = Image.new("RGB", size, colour(seed)), colour(seed)
    for left in range(Random(seed).randrange(8), size[0], 16):
        ImageDraw.Draw(picture).rectangle((left, 0, left + 3, size[1]), tuple(level * 7 // 8 for level in own))
    return picture


def painted(shapes_seed, colour_seed, size=(64, 64)):
    """The shapes in the colour, on a dark shade of it."""
    own = colour(colour_seed)
    return ImageOps.colorize(shapes(shapes_seed, size), tuple(level // 3 for level in own), own)


def files(count, size=(64, 64), material_size=(96, 48), shared=False):
    found = {}
    for number in range(count):
        which = 0 if shared else number
        found[f"control1/{number}.png"] = shapes(number, size)
        found[f"control2/{number}.png"] = material(which, material_size)
        found[f"target/{number}.png"] = painted(number, which, size)
    return found
