"""Times `diptych inspect` on generated pairs of 1024 px JPEGs, first cold and then with nothing changed."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path
from random import Random

import numpy as np
import psutil
from PIL import Image, ImageChops

from studio.data.drawing import paint
from studio.data.drawing.scene import PRETRAINING_KINDS, SAMPLE_KINDS, make_scene
from studio.home import PACKAGE

SIZE = 1024


@cache
def _grain() -> Image.Image:
    return Image.fromarray(np.random.default_rng(0).integers(0, 12, (SIZE, SIZE, 3), np.uint8))


def write_pair(folder: Path, index: int) -> None:
    random = Random(index)
    scene = make_scene(random.choice([*SAMPLE_KINDS, *PRETRAINING_KINDS]), random)
    for role, image in (
        ("input", paint.sketch(scene, random, 256)),
        ("target", paint.render(scene, paint.SUNSET, 256)),
    ):
        # The grain gives the file a photograph's size, and so its cost to decode.
        large = ImageChops.subtract(image.resize((SIZE, SIZE), Image.Resampling.BILINEAR), _grain())
        large.save(folder / f"{index}_{role}.jpg", quality=90)


def timed(folder: Path, home: str) -> str:
    """In a new process, start-up included."""
    command = [sys.executable, str(PACKAGE.parent / "app.py"), "inspect", str(folder), "--json"]
    with tempfile.TemporaryFile() as output:
        began, peak = time.monotonic(), 0
        child = psutil.Popen(command, stdout=output, stderr=subprocess.DEVNULL, env=os.environ | {"DIPTYCH_HOME": home})
        while child.poll() is None:
            peak = max(peak, child.memory_info().rss)
            time.sleep(0.02)
        seconds = time.monotonic() - began
        output.seek(0)
        return f"{json.load(output)['count']:,} pairs in {seconds:.1f} s and {peak / 1e9:.2f} GB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the generated pairs are kept between runs")
    parser.add_argument("--pairs", type=int, nargs="+", default=[1000, 10_000])
    arguments = parser.parse_args()
    for count in arguments.pairs:
        if not (folder := arguments.folder / str(count)).exists():
            folder.mkdir(parents=True)
            with ProcessPoolExecutor() as pool:
                list(pool.map(partial(write_pair, folder), range(count), chunksize=20))
        with tempfile.TemporaryDirectory() as home:
            print(f"cold: {timed(folder, home)}; unchanged: {timed(folder, home)}", flush=True)


if __name__ == "__main__":
    main()
