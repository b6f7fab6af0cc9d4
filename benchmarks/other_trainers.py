"""Counts how many of kohya_ss's LoRA presets and ai-toolkit's examples are converted, and why the others are refused.

python -m benchmarks.other_trainers KOHYA_SS_CHECKOUT AI_TOOLKIT_CHECKOUT [--show]

It fails if a file is neither, if a result is not valid as settings, or if a key of a file goes unmentioned.
"""

import argparse
import json
import re
import subprocess
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from studio.errors import InputError
from studio.foreign.conversion import Conversion
from studio.foreign.keys import parse
from studio.foreign.read import convert_file
from studio.progress import Progress
from studio.recipes.registry import get_recipe


def _names(content: Any) -> Iterator[str]:
    """Of the keys that hold a plain value."""
    if isinstance(content, list):
        for one in content:
            yield from _names(one)
    for name, value in content.items() if isinstance(content, dict) else ():
        if name in ("process", "datasets", "subsets") or (isinstance(value, dict) and value):
            yield from _names(value)
        elif value not in (None, {}):
            yield name


def _check(path: Path, conversion: Conversion) -> None:
    model = get_recipe(conversion.preset.recipe).settings
    model.parse(model.merge(conversion.preset.values, {}))
    mentioned = {note.key.rpartition(".")[2] for note in conversion.notes}
    if unmentioned := set(_names(parse(path.read_text("utf-8"), path.name))) - mentioned:
        raise SystemExit(f"{path.name}: nothing is said of {', '.join(sorted(unmentioned))}")


def _count(title: str, checkout: Path, pattern: str, show: bool) -> None:
    if not (paths := sorted(checkout.glob(pattern))):
        raise SystemExit(f"{checkout} has no {pattern}")
    refusals = Counter[str]()
    for path in paths:
        try:
            conversion = convert_file(path, lambda _: None, Progress())
        except InputError as error:
            refusals[re.split(r"\. |, (?:which|and|a kind)", str(error).removeprefix(path.name))[0].strip()] += 1
            if show:
                print(f"{error}\n")
            continue
        _check(path, conversion)
        if show:
            print(*conversion.lines(), *conversion.data_problems, json.dumps(conversion.preset.values), "", sep="\n")
    asked = ["git", "-C", str(checkout), "rev-parse", "--short", "HEAD"]
    commit = subprocess.run(asked, capture_output=True, text=True, check=False).stdout.strip()
    refused = refusals.total()
    print(f"{title} at {commit}: {len(paths)} files, {len(paths) - refused} converted, {refused} refused")
    for reason, count in refusals.most_common():
        print(f"  {count:>3} {reason}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kohya_ss", type=Path)
    parser.add_argument("ai_toolkit", type=Path)
    parser.add_argument("--show", action="store_true", help="print each file's result")
    given = parser.parse_args()
    _count("kohya_ss's LoRA presets", given.kohya_ss, "presets/lora/*.json", given.show)
    _count("kohya_ss's test configurations", given.kohya_ss, "test/config/*.[jt][so][om][nl]", given.show)
    _count("ai-toolkit's examples", given.ai_toolkit, "config/examples/**/*.y*ml", given.show)


if __name__ == "__main__":
    main()
