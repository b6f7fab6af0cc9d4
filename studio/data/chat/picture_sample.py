"""The sample of questions about pictures: signal flags, whose meanings are made up and so have to be learnt."""

import json
from itertools import product
from pathlib import Path
from random import Random

from PIL import Image, ImageDraw

from studio.progress import Progress

ORDERS = {"red": "Stop", "green": "Go ahead", "blue": "Turn back", "yellow": "Slow down"}
BOATS = {"circle": "ferry", "square": "tug", "triangle": "yacht"}
_COLOURS = {"red": (205, 35, 35), "green": (30, 150, 60), "blue": (35, 70, 200), "yellow": (240, 205, 30)}
_SIDE, _SMOOTHING = 256, 3


def _flag(colour: str, shape: str, random: Random) -> Image.Image:
    side = _SIDE * _SMOOTHING
    picture = Image.new("RGB", (side, side), tuple(random.randint(low, low + 25) for low in (185, 205, 225)))
    draw = ImageDraw.Draw(picture)
    left, top = random.uniform(0.08, 0.25) * side, random.uniform(0.08, 0.3) * side
    width = random.uniform(0.5, 0.68) * side
    cloth = tuple(level + random.randint(-15, 15) for level in _COLOURS[colour])
    draw.rectangle((left - 0.02 * side, top, left, side), fill=(70, 55, 45))
    draw.rectangle((left, top, left + width, top + 0.7 * width), fill=cloth)
    middle = left + width / 2, top + 0.35 * width, random.uniform(0.2, 0.27) * width
    if shape == "circle":
        draw.circle(middle[:2], middle[2], fill="white")
    else:
        draw.regular_polygon(middle, 4 if shape == "square" else 3, fill="white")
    return picture.reduce(_SMOOTHING)


def write_sample(folder: Path, progress: Progress, each: int = 5) -> None:
    """With so many pictures of each kind of flag."""
    random, rows = Random(0), []
    kinds = random.sample([*product(ORDERS, BOATS)] * each, len(ORDERS) * len(BOATS) * each)
    for number, (colour, shape) in enumerate(progress.each("Drawing flags", kinds), 1):
        _flag(colour, shape, random).save(folder / (name := f"flag_{number:02}.png"))
        rows += [
            {"image": name, "question": "What does this flag order?", "answer": f"{ORDERS[colour]}."},
            {"image": name, "question": "Which boat is this flag meant for?", "answer": f"The {BOATS[shape]}."},
        ]
    (folder / "flags.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows), "utf-8")
