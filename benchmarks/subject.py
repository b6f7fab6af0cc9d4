"""Teaches the starter a new subject under a trigger word, without regularisation pictures and with them.

python -m benchmarks.subject OUT [--seeds 1 2 3] [--set KEY=VALUE]

The subject is a purple stepped villa, whose shape and colour the starter has never seen. Every caption calls it a
house. OUT gets the pictures, a workspace and a sheet for each seed.
"""

import argparse
import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from random import Random
from shutil import copytree
from statistics import fmean
from typing import Any

import numpy as np
import torch
from PIL import Image
from transformers import AutoModel

from studio.data.drawing import paint
from studio.data.drawing.scene import Role, make_scene
from studio.runs.sheet import labelled_sheet
from studio.service import Studio

TRIGGER, PURPLE, SIZE = "zqx", (150, 60, 200), 128
WEATHERS = [weather for weather in paint.WEATHER if weather != "at night"]
PROMPTS = [f"a house {weather}" for weather in WEATHERS]
SUBJECTS, DRAWN_EACH, REGULARISING_EACH = 20, 4, 16
SETTINGS = {"trigger": TRIGGER, "held_out": 0, "preview_count": 0, "preview_prompts": ""}
WORDS = (TRIGGER, "plain")
Pictures = list[Image.Image]


def subject(number: int) -> tuple[Image.Image, str]:
    random, weather = Random(number), WEATHERS[number % len(WEATHERS)]
    look = paint.weather_look("white", weather, random)
    own: dict[Role, paint.Colour] = {"wall": PURPLE, "side": (100, 40, 135), "roof": (240, 236, 230)}
    picture = paint.render(make_scene("stepped villa", random), replace(look, fills=look.fills | own), SIZE)
    return picture, f"a house {weather}"


def write_captioned(folder: Path, pictures: Sequence[tuple[Image.Image, str]]) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for number, (picture, caption) in enumerate(pictures):
        picture.save(folder / f"{number}.png")
        (folder / f"{number}.txt").write_text(caption, "utf-8")
    return folder


def drawn(studio: Studio, run: str, out: Path, triggered: bool, each: int = DRAWN_EACH, **options: Any) -> Pictures:
    options = {"seed": 1000, "variations": each, "add_trigger": triggered} | options
    return [Image.open(path).convert("RGB") for path in studio.apply(run, PROMPTS, out, options).result()]


def purple_share(pictures: Pictures) -> float:
    """Of the pixels, those that are near the subject's colour."""
    return fmean(float((np.linalg.norm(np.asarray(one, float) - PURPLE, axis=2) < 70).mean()) for one in pictures)


def pixel_change(pictures: Pictures, before: Pictures) -> float:
    """In 8-bit levels, between pictures of the same prompt and seed."""
    return float(np.abs(np.array(pictures, float) - np.array(before)).mean())


def dino() -> Callable[[Pictures], torch.Tensor]:
    model = AutoModel.from_pretrained("facebook/dinov2-small").eval()
    mean, spread = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])

    @torch.no_grad()
    def features(pictures: Pictures) -> torch.Tensor:
        pixels = torch.from_numpy(np.array([one.resize((224, 224), Image.Resampling.BICUBIC) for one in pictures]))
        pooled = model(((pixels / 255 - mean) / spread).permute(0, 3, 1, 2)).pooler_output
        return torch.nn.functional.normalize(pooled)

    return features


def write_sheet(columns: dict[str, Pictures], out: Path) -> None:
    (out / "cells").mkdir(exist_ok=True)
    rows = []
    for row, pictures in enumerate([*zip(*columns.values(), strict=True)][::2]):
        rows.append([out / "cells" / f"{row}-{column}.png" for column in range(len(pictures))])
        for picture, path in zip(pictures, rows[-1], strict=True):
            picture.save(path)
    labelled_sheet(rows, [*columns]).save(out / "sheet.png")


def measured(studio: Studio, out: Path, settings: dict[str, Any]) -> dict[str, dict[str, float]]:
    data = write_captioned(out / "subject", [subject(number) for number in range(SUBJECTS)])
    runs = {"without": studio.train("images-starter", data, settings)["run"]}
    # As DreamBooth does, the base draws its own regularisation pictures. Their seeds are not those that are scored.
    own = drawn(studio, runs["without"], out / "drawn", False, REGULARISING_EACH, strength=0, seed=5000)
    copytree(data, both := out / "regularised", dirs_exist_ok=True)
    write_captioned(both / "reg", [(one, PROMPTS[at // REGULARISING_EACH]) for at, one in enumerate(own)])
    # Half of its steps go to the regularisation pictures, so it takes twice as many to see the subject as often.
    steps = 2 * studio.run(runs["without"]).record().settings["steps"]
    runs["with"] = studio.train("images-starter", both, settings | {"steps": steps})["run"]

    made = {"base": [drawn(studio, runs["without"], out / "drawn", on, strength=0) for on in (True, False)]}
    made |= {name: [drawn(studio, run, out / "drawn", on) for on in (True, False)] for name, run in runs.items()}
    unseen, features = [subject(SUBJECTS + number)[0] for number in range(len(PROMPTS) * DRAWN_EACH)], dino()
    columns = {f"{name}: {word}": each for name, pair in made.items() for word, each in zip(WORDS, pair, strict=True)}
    write_sheet({"subject": unseen} | columns, out)
    wanted, before = features(unseen), features(made["base"][1])
    seen = features([subject(number)[0] for number in range(SUBJECTS)])
    return {
        name: {
            "trigger_likeness": float((features(triggered) @ wanted.T).mean()),
            "trigger_purple": purple_share(triggered),
            "plain_likeness": float(((now := features(plain)) @ wanted.T).mean()),
            "plain_purple": purple_share(plain),
            "plain_drift_dino": 1 - float((now * before).sum(dim=1).mean()),
            "plain_drift_levels": pixel_change(plain, made["base"][1]),
        }
        for name, (triggered, plain) in made.items()
    } | {"subject": {"trigger_likeness": float((seen @ wanted.T).mean()), "trigger_purple": purple_share(unseen)}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3])
    parser.add_argument("--set", action="append", default=[])
    given = parser.parse_args()
    with Studio(given.out / "workspace") as studio:
        for seed in given.seeds:
            settings = SETTINGS | dict(one.split("=", 1) for one in given.set) | {"seed": seed}
            found = measured(studio, given.out / f"seed-{seed}", settings)
            rounded = {name: {key: round(value, 3) for key, value in own.items()} for name, own in found.items()}
            print(json.dumps({seed: rounded}, indent=1), flush=True)


if __name__ == "__main__":
    main()
