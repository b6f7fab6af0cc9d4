"""A run's held-out examples, as inputs to try."""

from pathlib import Path, PurePosixPath

from studio.data.library import Upload
from studio.errors import InputError
from studio.runs.folder import Run
from studio.runs.numbering import numbered
from studio.runs.previews import previewed_examples
from studio.service import results, trying
from studio.service.more_inputs import leading


def held_out_upload(run: Run, number: int, folder: Path) -> tuple[Upload, str]:
    """The input and its caption. After the last example, the numbers go round to the first."""
    if not (examples := previewed_examples(run, 0)):
        raise InputError(f"The run {run.name} has previewed no examples. Drop an input of your own.")
    picture, caption = trying.held_out_example(run, index := number % len(examples))
    if not picture:
        raise InputError(f"The examples of {run.name} have no input pictures.")
    if results.recipe_of(run).trial.draws and (whole := trying.held_out_input(run, index, leading(run))):
        whole.save(picture := folder / "input.png", compress_level=1)
    return (f"{PurePosixPath(examples[index]['id']).stem}.png", picture), caption


def held_out_more_inputs(run: Run, number: int, folder: Path) -> dict[int, Upload]:
    """The other inputs of the example that `held_out_upload` gives, by their numbers."""
    examples, found = previewed_examples(run, 0), {}
    for which, picture in trying.previewed_more_inputs(run, index := number % max(1, len(examples))).items():
        if whole := trying.held_out_input(run, index, which):
            whole.save(folder / picture.name, compress_level=1)
        name = f"{PurePosixPath(examples[index]['id']).stem}_{numbered('input', which)}.png"
        found[which] = name, folder / picture.name if whole else picture
    return found
