"""Trains full-size SDXL with random weights for a few steps, and compares the export with a table of keys.

It needs about 19 GB of memory and 8 GB of disk.
"""

import argparse
import csv
import sys
import tempfile
from pathlib import Path

from benchmarks.full_size import write_random_sdxl
from studio.data.drawing.sample import write_sample
from studio.models.header import read_header
from studio.progress import Progress
from studio.service import Studio


def disagreements(lora: Path, table: Path) -> tuple[int, list[str]]:
    """How many layers the file adapts, and those whose name or shape the table does not have."""
    with table.open(encoding="utf-8") as file:
        known = {row["lora_key"]: row["weight_shape"] for row in csv.DictReader(file, delimiter="\t")}
    shapes = read_header(lora).shapes
    changes = {
        key: "x".join(map(str, [shapes[f"{key}.lora_up.weight"][0], *shapes[f"{key}.lora_down.weight"][1:]]))
        for key in {name.partition(".")[0] for name in shapes}
    }
    return len(changes), [f"{k}: {v}, and {known.get(k)} in the table" for k, v in changes.items() if known.get(k) != v]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="a TSV file with the columns lora_key and weight_shape")
    parser.add_argument("--resolution", type=int, default=128)
    parser.add_argument("--steps", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, Studio(Path(scratch) / "home") as studio:
        write_random_sdxl(base := Path(scratch) / "random-sdxl")
        write_sample(data := Path(scratch) / "pairs", Progress(), sketches=True, count=3)
        settings = {"base": str(base), "resolution": arguments.resolution, "steps": arguments.steps}
        settings |= {"held_out": 0, "preview_count": 1, "preview_steps": 1, "guidance": 1, "warmup_steps": 0}
        summary = studio.train("pairs-sdxl", data, settings)
        print(f"{summary['status']} at step {summary['step']} in {summary['seconds']:.0f} s {summary['error']}")
        if summary["status"] != "finished":
            return 1
        print("losses:", [round(row["loss"], 4) for row in studio.run(summary["run"]).metrics.rows("train")])
        count, wrong = disagreements(Path(summary["exports"]["lora"]), arguments.table)
    print(f"{count} layers, of which these differ:", *wrong, sep="\n  ")
    return int([line.partition(",")[0] for line in wrong] != ["lora_unet_input_blocks_0_0: 320x8x3x3"])


if __name__ == "__main__":
    sys.exit(main())
