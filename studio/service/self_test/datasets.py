"""The smallest datasets that each recipe can train on."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from studio.data.chat import picture_sample
from studio.data.drawing.sample import write_sample
from studio.data.objects.coco import as_coco
from studio.data.objects.sample import CLASSES, tray
from studio.progress import Progress

ROWS = [{"prompt": f"Say {'la ' * (n % 5)}{n}?", "completion": f"Aye {n % 3}{'!' * (n % 4)}"} for n in range(20)]


def write_rows(path: Path, rows: Sequence[Mapping[str, Any]] = ROWS) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), "utf-8")
    return path


def trays(count: int = 8, side: int = 96) -> dict[str, Any]:
    return {f"tray{seed}.jpg": tray(seed, side, (4, 6)) for seed in range(count)}


def write_trays(folder: Path, count: int = 8) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for name, (image, _) in (made := trays(count)).items():
        image.save(folder / name, quality=95)
    listed = [(name, image.size, instances) for name, (image, instances) in made.items()]
    (folder / "labels.json").write_text(json.dumps(as_coco(listed, CLASSES)))
    return folder


def write_dataset(recipe: str, folder: Path) -> Path:
    """Returns one of its pictures, or whatever else is there."""
    folder.mkdir(parents=True)
    if recipe == "chat":
        write_rows(folder / "rows.jsonl")
    elif recipe == "vision":
        picture_sample.write_sample(folder, Progress(), each=1)
    elif recipe == "quantum-lm":
        (folder / "text.txt").write_text("\n".join(" ".join(row.values()) for row in ROWS * 4), "utf-8")
    elif recipe == "detect":
        write_trays(folder, 4)
    else:
        write_sample(folder, Progress(), sketches=recipe == "pairs", count=8 if recipe == "prior" else 3, size=64)
    return min(folder.iterdir(), key=lambda path: (path.suffix == ".txt" or path.suffix == ".json", path))
