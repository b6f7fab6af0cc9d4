"""What `train detect-few` learns from five BCCD photos, and from one sample tray, and how long it takes.

    python -m benchmarks.few_labels PATH/TO/BCCD               # the folder that holds JPEGImages and Annotations
    python -m benchmarks.few_labels PATH/TO/BCCD --scored-on val --draws 101 102 --set steps=800    # to tune

Each run is the real command, in a process and a workspace of its own, so no feature is cached. The time is the whole
command's. The photos that it is scored on are the dataset's test set, by which a run chooses nothing.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from random import Random
from statistics import fmean

from studio.data.objects.coco import as_coco
from studio.data.objects.sample import CLASSES, tray
from studio.files import write_json
from studio.models.pretrained import with_weights
from studio.progress import Progress
from studio.recipes.detect.settings import DetectSettings

APP = Path(__file__).resolve().parent.parent / "app.py"
PHOTOS, TRAYS = 5, 20


def write_draw(bccd: Path, seed: int, scored_on: str, folder: Path) -> None:
    train, scored = ((bccd / "ImageSets" / "Main" / f"{part}.txt").read_text().split() for part in ("train", scored_on))
    for part, names in (("train", Random(seed).sample(train, PHOTOS)), ("test", scored)):
        (folder / part).mkdir(parents=True)
        for name in names:
            shutil.copy(bccd / "JPEGImages" / f"{name}.jpg", folder / part)
            shutil.copy(bccd / "Annotations" / f"{name}.xml", folder / part)


def write_trays(labelled: int, folder: Path) -> None:
    """The sample's first trays, of which one is for training."""
    for part, seeds in (("train", [labelled]), ("test", [seed for seed in range(1, TRAYS + 1) if seed != labelled])):
        (folder / part).mkdir(parents=True)
        listed = []
        for seed in seeds:
            image, instances = tray(seed)
            image.save(folder / part / (name := f"tray-{seed:02d}.jpg"), quality=92)
            listed.append((name, image.size, instances))
        write_json(folder / part / "_annotations.coco.json", as_coco(listed, CLASSES), durable=False)


def measured(title: str, write: Callable[[Path], None], overrides: Sequence[str]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        write(data := Path(folder) / "photos")
        command = [sys.executable, str(APP), "train", "detect-few", "--data", str(data), "--json"]
        command += [part for override in overrides for part in ("--set", override)]
        environment, began = os.environ | {"DIPTYCH_HOME": str(Path(folder) / "workspace")}, time.monotonic()
        done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        seconds = time.monotonic() - began
    if done.returncode:
        sys.exit(f"{title} failed:\n{done.stdout}{done.stderr[-2000:]}")
    metrics = json.loads(done.stdout)["metrics"]
    shown = ("test_map50", "test_count_error")
    figures = {name[5:]: value for name, value in metrics.items() if name.startswith(shown) or name == "test_map"}
    print(
        f"{title}: {seconds:.0f} s, {', '.join(f'{name} {value:.3f}' for name, value in figures.items())}", flush=True
    )
    return figures | {"seconds": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("bccd", type=Path)
    parser.add_argument("--draws", type=int, nargs="*", default=[1, 2, 3], help="the seed of each draw of photos")
    parser.add_argument("--trays", type=int, nargs="*", default=[1], help="the number of each tray to learn from")
    parser.add_argument("--scored-on", choices=("test", "val"), default="test", help="one of BCCD's lists")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    given = parser.parse_args()
    with_weights(DetectSettings().backbone, Progress())  # a download is no part of the time
    draws = [
        measured(f"BCCD, draw {seed}", partial(write_draw, given.bccd, seed, given.scored_on), given.set)
        for seed in given.draws
    ]
    if draws:
        mean, slowest = fmean(draw["map50"] for draw in draws), max(draw["seconds"] for draw in draws)
        print(f"BCCD, {given.scored_on} list: mean map50 {mean:.3f}; the slowest run took {slowest:.0f} s", flush=True)
    for number in given.trays:
        measured(f"From tray {number}", partial(write_trays, number), given.set)


if __name__ == "__main__":
    main()
