"""Using a run's result on new inputs: one, many, or one over checkpoints and strengths."""

import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from PIL import Image

from studio.data.named import NamedPath
from studio.data.snapshot import read_snapshot
from studio.errors import InputError
from studio.files import staged, unused_path
from studio.progress import Progress
from studio.runs.folder import Run
from studio.runs.numbering import by_input, numbered
from studio.runs.previews import preview_files, previewed_examples
from studio.runs.sheet import labelled_sheet
from studio.service.batch import Batch, batch_of_paths
from studio.service.more_inputs import leading
from studio.service.results import recipe_of
from studio.settings import Settings
from studio.text import read_text

Apply = Callable[[Sequence[str], Settings, int, Path], list[Path]]
"""Takes inputs, options, a checkpoint's step and a folder; gives the files written."""

STRENGTHS = (0.5, 0.75, 1.0, 1.25)


class Outputs(list[Path]):
    """The files that a try wrote."""

    def __init__(self, paths: Iterable[Path], left_out: dict[str, str]) -> None:
        super().__init__(paths)
        self.left_out = left_out
        """The reason for each input that gave no result, by its name."""


@contextmanager
def pictures_in(paths: Sequence[str | Path], progress: Progress) -> Iterator[list[str]]:
    """Every readable picture in the files, folders and ZIPs."""
    with batch_of_paths(paths, progress) as batch:
        yield [*batch.pictures]


def texts_in(inputs: Sequence[str | Path]) -> list[str]:
    try:
        return [read_text(one) if isinstance(one, Path) else one.encode(errors="replace").decode() for one in inputs]
    except OSError as error:
        raise InputError(f"The input {error.filename} cannot be read: {error.strerror}.") from error


def _apply_by_name(apply: Apply, inputs: Sequence[str], options: Settings, step: int, out: Path) -> list[Path]:
    """Results take their inputs' names and folders, even if the work ends early."""
    batch, before = Batch([one for one in inputs if isinstance(one, NamedPath)]), set(out.glob("*"))
    try:
        made = apply(inputs, options, step, out)
    except BaseException:
        batch.filed(sorted(set(out.glob("*")) - before), out)
        raise
    return [*batch.filed(made, out)] if batch.pictures else made


def apply_into(apply: Apply, inputs: Sequence[str], options: Settings, step: int, out: Path) -> list[Path]:
    """`out` is a folder, or a ZIP to be written under a name that is still free."""
    if out.suffix.lower() != ".zip":
        return _apply_by_name(apply, inputs, options, step, out)
    with tempfile.TemporaryDirectory(prefix="diptych-") as scratch:
        outputs = _apply_by_name(apply, inputs, options, step, Path(scratch))
        with (
            staged(path := unused_path(out.parent, out.stem, out.suffix)) as stage,
            zipfile.ZipFile(stage, "w") as zipped,
        ):
            for output in outputs:
                zipped.write(output, output.relative_to(scratch))
    return [path]


def held_out_example(run: Run, index: int) -> tuple[Path | None, str]:
    """The leading input, if the recipe has one, and the caption of one of the run's previews."""
    examples = previewed_examples(run, 0)
    if not 0 <= index < len(examples):
        raise InputError(f"The run {run.name} previews {len(examples)} examples, so it has no example {index + 1}.")
    return preview_files(run, 0, index).get(numbered("input", leading(run))), examples[index]["caption"]


def previewed_more_inputs(run: Run, index: int) -> dict[int, Path]:
    """The other inputs of the same example, by their numbers."""
    return {n: path for n, path in by_input(preview_files(run, 0, index), "input").items() if n != leading(run)}


def held_out_input(run: Run, index: int, number: int = 1) -> Image.Image | None:
    """At its own size. None for an input that is derived from its target, at the size of the previews."""
    snapshot = read_snapshot(run.data)
    inputs = (snapshot.held_out or snapshot.training)[index].inputs
    return inputs[number - 1].load() if inputs and not inputs[number - 1].derived else None


def grid_cells(
    run: Run, input: str | Path | None, options: dict[str, Any], example: int, strengths: Sequence[float]
) -> tuple[str | Path, dict[float, Settings]]:
    """The input, and the options for each strength. Whatever draws is tried with a prompt and a strength."""
    if input is None:
        picture, caption = held_out_example(run, example)
        input, options = picture or "", options | {"prompt": options.get("prompt") or caption}
    recipe = recipe_of(run)
    several = ("variations", "prompts")  # a cell shows one picture
    options = {key: value for key, value in options.items() if key not in several} | dict(recipe.grid_options)
    return input, {strength: recipe.apply_options.parse(options | {"strength": strength}) for strength in strengths}


def draw_grid(apply: Apply, input: str, steps: Sequence[int], options: dict[float, Settings], out: Path) -> Path:
    """A row for each checkpoint and a column for each strength."""
    with tempfile.TemporaryDirectory(prefix="diptych-") as scratch:
        rows = [[apply([input], one, step, Path(scratch))[0] for one in options.values()] for step in steps]
        sheet = labelled_sheet(rows, [f"strength {s:g}" for s in options], [f"step {step:,}" for step in steps], 512)
    with staged(path := unused_path(out, "grid", ".png")) as stage:
        sheet.save(stage)
    return path
