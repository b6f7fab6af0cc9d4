"""Gives a run that was stored without the pictures' baselines those figures, from the previews that it kept."""

from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from studio.data.pictures.buckets import fit
from studio.data.pictures.decode import decode
from studio.data.snapshot import read_snapshot
from studio.errors import InputError
from studio.recipes.diffusion.scores import Baselines, DrawnPair, pair_scores
from studio.runs.folder import Run
from studio.runs.previews import preview_files, previewed_examples


# `created` is in each key because a folder's name can pass to another run.
@lru_cache(64)
def _baselines(folder: Path, created: float) -> Baselines:
    return Baselines.of([item for item in read_snapshot(Run(folder).data).training if not item.regularisation])


@lru_cache(4096)
def _rescored(folder: Path, created: float, step: int) -> dict[str, float]:
    run = Run(folder)
    with suppress(InputError, OSError, KeyError, ValueError):  # a run that has lost files keeps the figures it has
        files = [preview_files(run, step, index) for index in range(len(previewed_examples(run, step)))]
        inputs, outputs, targets = ([decode(one[role])[0] for one in files] for role in ("input", "after", "target"))
        pairs = [
            DrawnPair(input, output, target, fit(outputs[index - 1], target.size) if len(files) > 1 else None)
            for index, (input, output, target) in enumerate(zip(inputs, outputs, targets, strict=True))
        ]
        if pairs:
            return pair_scores(pairs, _baselines(folder, created))
    return {}


def with_baselines(run: Run, evaluations: dict[int, dict[str, float]]) -> dict[int, dict[str, float]]:
    """Nothing is written: the run's folder stays as it was."""
    created = run.record().created
    return {
        step: _rescored(run.folder, created, step) | row if "psnr" in row and "shared_edges" not in row else row
        for step, row in evaluations.items()
    }
