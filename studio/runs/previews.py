"""Previews in the run folder. "Before" is simply the preview at step 0."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count, takewhile
from pathlib import Path
from typing import Any

from PIL import Image

from studio.files import read_json, staged, write_json
from studio.runs.folder import Run
from studio.runs.numbering import numbered, role_title
from studio.runs.sheet import labelled_sheet

RECORD = "preview.json"


@dataclass(frozen=True)
class Shown:
    id: str
    caption: str
    output: Image.Image
    input: Image.Image | None = None
    target: Image.Image | None = None
    scores: Mapping[str, float] = field(default_factory=dict)
    more_inputs: Sequence[Image.Image] = ()


def write_input(run: Run, index: int, image: Image.Image, role: str = "input") -> None:
    """What an example is given is the same at every step, and so is kept once."""
    if not (path := run.previews / "examples" / f"{index}_{role}.png").exists():
        with staged(path, durable=False) as stage:
            image.save(stage)


def write_previews(
    run: Run, folder: Path, shown: Sequence[Shown], held_out: bool, sampling: Mapping[str, Any], **extras: Any
) -> None:
    """Extras that Monitor shows: `labels` for the roles, a `note`, `plots`, a `table` and a `gallery`.

    `stacked` sets before above after, for pictures that a wipe between them would not suit.
    """
    examples = []
    for index, one in enumerate(shown):
        one.output.save(folder / f"{index}_after.png", compress_level=3)
        examples.append({"id": one.id, "caption": one.caption, "scores": one.scores})
        inputs = [(numbered("input", number), image) for number, image in enumerate((one.input, *one.more_inputs), 1)]
        for role, image in (*inputs, ("target", one.target)):
            if image:
                write_input(run, index, image, role)
    record = {"held_out": held_out, "sampling": sampling, "examples": examples, **extras}
    write_json(folder / RECORD, record, durable=False)


def write_texts(folder: Path, written: Sequence[tuple[str, str, str, str]], held_out: bool) -> None:
    """For each example: its id, the prompt, what the model wrote, and what the data has."""
    examples = [dict(zip(("id", "caption", "text", "reference"), one, strict=True), scores={}) for one in written]
    write_json(folder / RECORD, {"held_out": held_out, "sampling": {}, "examples": examples}, durable=False)


def preview_texts(run: Run, step: int, index: int) -> dict[str, str]:
    """Those of before, after and target that exist, for a model that writes."""
    first, now = ([*previewed_examples(run, at), *[{}] * (index + 1)][index] for at in (0, step))
    texts = {"before": first.get("text"), "after": now.get("text") if step else None, "target": now.get("reference")}
    return {role: text for role, text in texts.items() if text is not None}


def read_previews(run: Run, step: int) -> dict[str, Any] | None:
    try:
        return dict(read_json(run.preview_folder(step) / RECORD))
    except (OSError, ValueError):
        return None


def previewed_examples(run: Run, step: int) -> list[dict[str, Any]]:
    """Each one's id, caption and scores; none if that step has no previews."""
    return list((read_previews(run, step) or {}).get("examples", []))


def preview_files(run: Run, step: int, index: int) -> dict[str, Path]:
    """Those of each input, before, after and target that exist, in that order."""
    roles = (numbered("input", number) for number in count(1))
    inputs = ((role, run.previews / "examples" / f"{index}_{role}.png") for role in roles)
    paths = dict(takewhile(lambda input: input[1].is_file(), inputs)) | {
        "before": run.preview_folder(0) / f"{index}_after.png",
        "after": run.preview_folder(step) / f"{index}_after.png",
        "target": run.previews / "examples" / f"{index}_target.png",
    }
    return {role: path for role, path in paths.items() if path.is_file()}


def drawn_by(run: Run, step: int) -> int:
    """The step of the last previews at or before this one."""
    return max((drawn for drawn in run.preview_folders() if drawn <= step), default=0)


def contact_sheet(run: Run, step: int, most: int = 4) -> Image.Image | None:
    step = drawn_by(run, step)
    rows = [files for index in range(most) if "after" in (files := preview_files(run, step, index))]
    if not rows:
        return None
    columns = [f"after {step:,} steps" if role == "after" else role_title(role, rows[0]).lower() for role in rows[0]]
    return labelled_sheet([list(files.values()) for files in rows], columns)
