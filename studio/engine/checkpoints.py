"""Checkpoints: written whole or not at all, and checked when read."""

from dataclasses import dataclass
from typing import Any

from safetensors.torch import load, save

from studio.engine.optimiser import Tensors
from studio.errors import StudioError
from studio.files import file_digest, read_json, remove, replace, staged, write_json
from studio.runs import pins
from studio.runs.folder import Run

WEIGHTS, TRAINER, RECORD = "weights.safetensors", "trainer.safetensors", "checkpoint.json"


@dataclass(frozen=True)
class Checkpoint:
    step: int
    weights: Tensors
    trainer: Tensors
    counters: dict[str, Any]


def write_checkpoint(run: Run, checkpoint: Checkpoint) -> None:
    with staged(run.checkpoint_folder(checkpoint.step), folder=True) as stage:
        for name, tensors in ((WEIGHTS, checkpoint.weights), (TRAINER, checkpoint.trainer)):
            (stage / name).write_bytes(save({key: value.cpu().contiguous() for key, value in tensors.items()}))
        digests = {name: file_digest(stage / name) for name in (WEIGHTS, TRAINER)}
        write_json(stage / RECORD, {"step": checkpoint.step, "counters": checkpoint.counters, "sha256": digests})


def read_checkpoint(run: Run, step: int, *, trainer: bool = True) -> Checkpoint:
    folder = run.checkpoint_folder(step)
    try:
        record, tensors = read_json(folder / RECORD), {}
        for name in (WEIGHTS, TRAINER) if trainer else (WEIGHTS,):
            if file_digest(folder / name) != record["sha256"][name]:
                raise ValueError(name)
            # Read, not mapped: Windows cannot delete a mapped file.
            tensors[name] = load((folder / name).read_bytes())
        return Checkpoint(step, tensors[WEIGHTS], tensors.get(TRAINER, {}), record["counters"])
    except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
        raise StudioError(f"The checkpoint at step {step} of {run.name} is damaged.") from error


def newest_sound_checkpoint(run: Run) -> tuple[Checkpoint | None, list[int]]:
    """Also returns the steps of newer, damaged ones, which are set aside but not deleted."""
    damaged: list[int] = []
    for step, folder in sorted(run.checkpoints().items(), reverse=True):
        try:
            return read_checkpoint(run, step), damaged
        except StudioError:
            damaged.append(step)
            remove(aside := folder.with_name(f"damaged-{folder.name}"))
            replace(folder, aside)
    return None, damaged


def prune(run: Run, newest: int, best: int | None) -> None:
    """It spares those that a job has pinned, and those of a finished run whose extension has yet to finish."""
    finished_at = finish.step if (finish := run.stored_state().finish) else 0
    if old := [step for step in sorted(run.checkpoints())[:-newest] if step != best and step > finished_at]:
        with pins.unchanging(run):
            for step in set(old) - pins.pinned_steps(run):
                run.discard_checkpoint(step)
