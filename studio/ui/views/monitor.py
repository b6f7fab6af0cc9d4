"""The Monitor tab."""

import threading
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from studio.engine.contract import Score
from studio.errors import InputError
from studio.recipes.diffusion.recipe import DiffusionRecipe
from studio.runs.curves import loss_lines
from studio.runs.folder import Run, RunState
from studio.runs.numbering import by_input, numbered, role_title, with_number
from studio.runs.previews import preview_files, preview_texts, read_previews
from studio.runs.verdict import scored_by
from studio.service import results
from studio.service.compare import find_control
from studio.service.report import write_metrics_csv, write_report
from studio.ui.page import Page, action
from studio.ui.views.named import named_run

SCORES = DiffusionRecipe.scores
_finding_control = threading.Lock()  # two windows may press the button at once


def score_cards(
    before: dict[str, float],
    after: dict[str, float],
    scores: Mapping[str, Score] = SCORES,
    baselines: Mapping[str, str] | None = None,
) -> list[dict[str, Any]]:
    now = before | after

    def for_each_input(figures: dict[str, float], first: str, words: str) -> dict[str, float]:
        return {with_number(words, numbered(first, n), now): value for n, value in by_input(figures, first).items()}

    return [
        {
            "name": name,
            "label": label,
            "unit": unit,
            "before": before[name],
            "after": after.get(name),
            "wrong": after.get(wrong),
            "wrong_inputs": for_each_input(after, wrong, "wrong input") if wrong else {},
            "better": name in after and (after[name] > before[name]) == higher,
            "beside": {
                said: value
                for form, words in (baselines or {}).items()
                for said, value in for_each_input(now, form.format(name), words).items()
            },
        }
        for name, (label, unit, wrong, higher) in scores.items()
        if name in before
    ]


def _downloads(page: Page, run: Run, now: RunState) -> dict[str, str]:
    version = (run.folder, created := run.record().created, now.step, now.seconds, now.status)

    def make(write: Callable[[Run, Path], None], path: Path) -> None:
        write(named_run(page, run.name, created), path)

    return {
        label: page.links.made(version, Path(name).suffix, partial(make, write), f"{run.name}-{name}")
        for label, name, write in (("Report", "report.html", write_report), ("CSV", "metrics.csv", write_metrics_csv))
    }


def _previews(page: Page, run: Run) -> dict[str, Any] | None:
    steps = list(run.preview_folders())
    if page.state.preview not in steps[:-1]:
        page.state.preview = None
    step = max(steps, default=0) if page.state.preview is None else page.state.preview
    record = read_previews(run, step)
    if not record or not record["examples"]:
        return None
    examples = record["examples"]
    index = min(max(page.state.example, 0), len(examples) - 1)
    gallery, files = record.get("gallery"), preview_files(run, step, index)
    if gallery:
        gallery["pictures"] = [(page.links.file(run.preview_folder(step) / f), text) for f, text in gallery["pictures"]]
    return {
        **{key: record.get(key) for key in ("note", "table", "stacked")},
        "labels": record.get("labels", {}),
        "plots": record.get("plots", []),
        "gallery": gallery,
        "texts": preview_texts(run, step, index),
        "steps": steps,
        "step": step,
        "held_out": record["held_out"],
        "index": index,
        "example": examples[index],
        "files": {role: page.links.file(path) for role, path in files.items()},
        "given": {role: role_title(role, files) for role in files if role not in ("before", "after")},
        "thumbnails": [page.links.file(run.preview_folder(step) / f"{i}_after.png") for i in range(len(examples))],
    }


def view(page: Page) -> dict[str, Any]:
    if not (run := page.run()):
        return {"run": None}
    now, scores, previews = run.state(), results.recipe_of(run).evaluations(run), _previews(page, run)
    scored = page.state.preview if page.state.preview is not None else max(scores, default=0)
    # A step whose previews were skipped lacks their scores, so the last ones stand.
    after = {name: value for step, row in scores.items() if 0 < step <= scored for name, value in row.items()}
    recipe, control = results.recipe_of(run), results.recipe_of(run).control
    trouble = "failed" if now.status == "failed" else "could not go on"
    return {
        "run": run,
        "names": page.studio.store.names(),
        "record": run.record(),
        "now": now,
        "stopping": now.active and run.stop_requested(),
        "usable": bool(run.checkpoints()),
        "previews": previews,
        "cards": score_cards(scores.get(0, {}), after, recipe.telling_scores(scores.get(0, {})), recipe.baselines),
        "scored": scored_by(scores, scored),
        "scored_at": {name: scored_by(scores, scored, name) for name in after},
        "plots": (previews["plots"] if previews else []) + recipe.plots(run),
        "control": control if control and run.record().settings.get(control[1]) != control[2] else None,
        "plot": {"run": run.name, "steps": now.steps, "marks": [*recipe.milestones(run).items()]}
        | loss_lines(run.metrics.rows("train"), scores),
        "verdict": results.verdict(run) if now.step and not now.active else None,
        "recommended": results.recommended_step(run),
        # These can name this computer's paths.
        "error": now.error if page.owner else now.error and f"This run {trouble}. Its owner can see why.",
        "lost": page.studio.lost_models(run) if page.owner and not now.active else [],
        "log": run.log_tail() if page.owner else "",
        "downloads": _downloads(page, run, now) if page.owner else {},
    }


@action
def stop(page: Page, run: str, created: float | None = None) -> None:
    page.studio.stop(named_run(page, run, created))


@action
def relocate(page: Page, run: str, setting: str, path: str, created: float | None = None) -> None:
    page.say(results.relocation_text(page.studio.relocate(named_run(page, run, created), path, setting)))


@action
def resume(page: Page, run: str, steps: str = "", created: float | None = None) -> None:
    page.studio.resume(named_run(page, run, created), {"steps": steps} if steps else {})
    page.show_run(run, "monitor")


@action
def back_to_finish(page: Page, run: str, created: float | None = None) -> None:
    page.studio.back_to_finish(found := named_run(page, run, created))
    page.show_run(run, "monitor")
    page.say(f"{run} is back as it was when it finished, at step {found.state().step:,}.")


@action
def compare_with_control(page: Page, run: str, created: float | None = None) -> None:
    """Opens Compare on the run and its control, which is queued only if there is none yet."""
    found, state = named_run(page, run, created), page.state
    if not (declared := results.recipe_of(found).control):
        raise InputError("This kind of run has no control to compare with.")
    with _finding_control:
        if not (control := find_control(found, *declared[1:], page.studio.store.all())):
            control = page.studio.clone(found, {declared[1]: declared[2]})
            page.say(f"{control.name} is queued. Its figures appear here as it trains.")
        elif not (now := control.state()).active and now.status != "finished":
            page.say(f"{control.name} has not finished. To resume it, go to All runs.", "kept")
    state.tab, state.ticked, state.comparing, state.storage = "runs", [run, control.name], True, False
