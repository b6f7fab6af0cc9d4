"""Reads a run's outcome, and hands its exports over."""

import shutil
import zipfile
from pathlib import Path
from typing import Any

from studio.engine.contract import Recipe
from studio.errors import InputError
from studio.files import check_is_folder, staged, unused_path
from studio.recipes.registry import get_recipe
from studio.runs.exports import RECORD, Export, list_exports
from studio.runs.folder import Run
from studio.runs.verdict import Verdict, judge


def recipe_of(run: Run) -> Recipe[Any, Any]:
    return get_recipe(run.record().recipe)


def recommended_step(run: Run) -> int | None:
    return recipe_of(run).criterion.recommended(run.metrics.evaluations(), run.checkpoints())


def verdict(run: Run) -> Verdict:
    return judge(run.metrics.evaluations(), recipe_of(run).criterion, run.metrics.rows("train"))


def choose_step(run: Run, step: int | None) -> int:
    kept = list(run.checkpoints())
    chosen = recommended_step(run) if step is None else step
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
    """`metrics` and `exports` are those of the recommended checkpoint."""
    scores, step, state = run.metrics.evaluations(), recommended_step(run), run.state()
    scored = max((s for s in scores if 0 < s <= (step or 0)), default=None)
    return brief(run) | {
        "verdict": vars(found := verdict(run)) | {"good": found.good},
        "checkpoint": step,
        "metrics": scores[scored] if scored else {},
        "baseline": scores.get(0, {}),
        "exports": {export.format: str(export.path) for export in list_exports(run) if export.step == step},
        "skipped": state.skipped,
        "notes": state.notes,
    }


def write_bundle(export: Export, path: Path) -> None:
    """The export with its card, example and workflow, as one ZIP."""
    with staged(path, durable=False) as stage, zipfile.ZipFile(stage, "w") as archive:
        for file in sorted(export.folder.rglob("*")):
            if file.is_file() and file != export.folder / RECORD:
                archive.write(file, file.relative_to(export.folder))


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
