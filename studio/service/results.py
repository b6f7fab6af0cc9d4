"""Reads a run's outcome, and hands its exports over."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from studio.engine.contract import Recipe
from studio.errors import InputError
from studio.files import check_is_folder, staged, unused_path
from studio.recipes.registry import get_recipe
from studio.runs.exports import RECORD, Export, list_exports
from studio.runs.folder import Run
from studio.runs.verdict import Verdict
from studio.service.zip_stream import zip_stream


def recipe_of(run: Run) -> Recipe[Any, Any]:
    return get_recipe(run.record().recipe)


def default_step(run: Run) -> int | None:
    """The best that the run has, even if that is no good."""
    criterion, scores, kept = recipe_of(run).criterion, run.metrics.evaluations(), run.checkpoints()
    # A checkpoint that was saved after the last score may already have blown up.
    proven = criterion.best(scores, kept) if verdict(run).kind == "unstable" else None
    return proven or criterion.recommended(scores, kept)


def recommended_step(run: Run) -> int | None:
    return default_step(run) if verdict(run).usable else None


def verdict(run: Run) -> Verdict:
    return recipe_of(run).verdict(run)


def choose_step(run: Run, step: int | None) -> int:
    kept = list(run.checkpoints())
    chosen = default_step(run) if step is None else step
    if chosen is None:
        raise InputError(f"The run {run.name} has no checkpoint yet. Train or resume it first.")
    if chosen not in kept:
        raise InputError(
            f"The run {run.name} has no checkpoint at step {step}. It has: {', '.join(map(str, kept)) or 'none'}."
        )
    return chosen


def brief(run: Run) -> dict[str, Any]:
    """Never raises for a damaged run, which must not hide the others."""
    state = run.state()
    found = {
        "run": run.name,
        "status": state.status,
        "step": state.step,
        "steps": state.steps,
        "seconds": state.seconds,
    }
    found |= {"error": state.error, "folder": str(run.folder)}
    try:
        record = run.record()
    except InputError as error:
        return found | {
            "status": "failed",
            "error": str(error),
            "recipe": "",
            "preset": "",
            "dataset": "",
            "created": 0.0,
        }
    return found | record.model_dump(include={"recipe", "preset", "dataset", "created"})


def summary(run: Run) -> dict[str, Any]:
    """`metrics` and `exports` are those of the run's best checkpoint, which is `recommended` only if it is of use.

    A checkpoint that was never scored has the last figures before it, and `scored_step` says whose they are.
    """
    scores, step, state, found = recipe_of(run).evaluations(run), default_step(run), run.state(), verdict(run)
    scored = max((s for s in scores if 0 < s <= (step or 0)), default=None)
    return brief(run) | {
        "verdict": vars(found) | {"good": found.good},
        "checkpoint": None if found.harmed else step,
        "recommended": step if found.usable else None,
        "metrics": scores[scored] if scored else {},
        "scored_step": scored,
        "baseline": scores.get(0, {}),
        "exports": {export.format: str(export.path) for export in list_exports(run) if export.step == step},
        "skipped": state.skipped,
        "notes": state.notes,
    }


def relocation_text(changed: dict[str, bool]) -> str:
    names = " and ".join(key.replace("_", " ") for key in changed)
    if all(changed.values()):
        return f"The run now uses this as its {names}. The weights are those that it was trained on."
    return f"The run now uses this as its {names}. It has no fingerprint, so the weights could not be checked."


def bundle_name(run: Run, export: Export) -> str:
    """Of the ZIP. The files in it keep their names, which its example and workflow use."""
    return f"{run.name}-{export.format}-step{export.step}.zip"


def download_name(run: Run, export: Export) -> str:
    """Of the export's own file, or of its bundle if it needs more than that."""
    if not export.is_one_file:
        return bundle_name(run, export)
    if export.format == "gguf":  # its Modelfile and its card name it
        return export.main
    told_by_suffix = export.format in ("lora", export.path.suffix[1:])
    return f"{run.name}{'' if told_by_suffix else f'-{export.format}'}-step{export.step}{export.path.suffix}"


def stream_bundle(export: Export) -> Iterator[bytes]:
    """The export with its card, example and workflow, as one ZIP in pieces."""
    files = [file for file in sorted(export.folder.rglob("*")) if file.is_file() and file != export.folder / RECORD]
    return zip_stream({file.relative_to(export.folder).as_posix(): file for file in files})


def write_bundle(export: Export, path: Path) -> None:
    with staged(path, durable=False) as stage, stage.open("wb") as file:
        file.writelines(stream_bundle(export))


def copy_export(export: Export, run: Run, out: Path) -> Path:
    """Into `out` if that is empty, else into a new folder in it, so that nothing is ever overwritten."""
    out = out.expanduser().absolute()
    check_is_folder(out)
    occupied = out.exists() and any(out.iterdir())
    folder = unused_path(out, f"{run.name}-{export.format}") if occupied else out
    for source in export.folder.iterdir():
        if source.name != RECORD:
            with staged(folder / source.name, folder=source.is_dir()) as stage:
                if source.is_dir():
                    shutil.copytree(source, stage, dirs_exist_ok=True)
                else:
                    shutil.copyfile(source, stage)
    return folder / export.main
