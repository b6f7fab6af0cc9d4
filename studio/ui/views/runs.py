"""The Runs tab: the queue, the history, and comparing."""

from typing import Any

from studio.engine.contract import Recipe
from studio.errors import InputError
from studio.files import folder_bytes
from studio.recipes.registry import get_recipe
from studio.runs.folder import Run
from studio.runs.numbering import role_title
from studio.service import results
from studio.service.compare import labels_for
from studio.ui.page import Page, action, paged, viewer_action
from studio.ui.views import storage
from studio.ui.views.named import named_run

RUNS_A_PAGE, MOST_COMPARED = 15, 6


def _row(page: Page, run: Run) -> dict[str, Any]:
    """A run at rest is read once: walking its folder at every poll would slow a training."""
    version = [path.stat().st_mtime_ns for path in (run.folder, run.exports) if path.exists()]
    known, row = page.site.rows.get(run.name, (None, {}))
    if known != version or row["status"] in ("queued", "running"):
        row = results.brief(run) | {"bytes": folder_bytes(run.folder), "verdict": None}
        if row["status"] == "finished":
            row["verdict"] = results.verdict(run)
        page.site.rows[run.name] = version, row
    return row


def _as_shown(key: str, values: list[Any], recipes: list[Recipe[Any, Any]]) -> list[Any]:
    """A dash stands for a setting that the run's recipe does not have."""
    if key == "recipe":
        return [recipe.title for recipe in recipes]
    has = [key in recipe.settings.model_fields for recipe in recipes]
    return [value if own or not any(has) else "—" for value, own in zip(values, has, strict=True)]


def _comparison(page: Page, names: list[str]) -> dict[str, Any]:
    comparison = page.studio.compare(names)
    series = [{"name": n, "x": list(c), "y": list(c.values())} for n, c in zip(names, comparison.curves, strict=True)]
    recipes = [get_recipe(summary["recipe"]) for summary in comparison.summaries]
    criterion = recipes[0].criterion
    labels = labels_for([*comparison.differences, *comparison.figures, criterion.metric], recipes)
    return {
        "comparison": comparison,
        "differences": {key: _as_shown(key, values, recipes) for key, values in comparison.differences.items()},
        "plot": {"run": " ".join(names), "steps": 0, "series": series, "log": criterion.lower_is_better},
        "labels": labels,
        "plotted": labels[criterion.metric],
        "role_title": role_title,
        "link": page.links.file,
    }


def view(page: Page) -> dict[str, Any]:
    state, store = page.state, page.studio.store
    if state.storage and page.owner:
        return {"storage": storage.view(page)}
    names = store.names()
    state.ticked = [name for name in state.ticked if name in names]
    state.comparing &= len(state.ticked) > 1
    if state.comparing:
        return _comparison(page, state.ticked)
    training = store.training()
    queue = [*([training] if training else []), *store.queued()]
    waiting = {run.name for run in queue}
    history = paged([name for name in names if name not in waiting], state.runs_page, RUNS_A_PAGE)
    opened = store.get(state.opened) if state.opened in names else None
    recipe = results.recipe_of(opened) if opened and opened.readable() else None
    return {
        "comparison": None,
        "jobs": page.studio.jobs() if page.owner else [],
        "queue": [_row(page, run) for run in queue[:50]],
        "waiting": len(queue),
        "history": history,
        "rows": [_row(page, store.get(name)) for name in history["shown"]],
        "changeable": [i for i in recipe.settings.infos() if i.key not in recipe.frozen_settings] if recipe else [],
    }


@viewer_action
def show(page: Page, run: str, tab: str, created: float | None = None) -> None:
    page.show_run(named_run(page, run, created).name, tab)


@viewer_action
def tick(page: Page, run: str) -> None:
    ticked = page.state.ticked
    if run not in ticked and len(ticked) >= MOST_COMPARED:
        raise InputError(f"At most {MOST_COMPARED} runs can be compared at once. Untick one first.")
    page.state.ticked = [name for name in ticked if name != run] if run in ticked else [*ticked, run]


@action
def move(page: Page, run: str, places: int, created: float | None = None) -> None:
    page.studio.move(named_run(page, run, created), int(places))


@action
def rename(page: Page, run: str, name: str, created: float | None = None) -> None:
    state, renamed = page.state, page.studio.rename(named_run(page, run, created), name).name
    state.run, *state.ticked = (renamed if chosen == run else chosen for chosen in (state.run, *state.ticked))
    state.opened = ""


@action
def clone(page: Page, run: str, key: str, value: str, created: float | None = None) -> None:
    made = page.studio.clone(named_run(page, run, created), {key: value})
    page.state.opened, page.state.ticked = "", [run, made.name]
    page.say(f"{made.name} is queued.")


@action
def delete(page: Page, run: str, created: float | None = None) -> None:
    page.studio.delete(named_run(page, run, created))
    page.state.opened = ""  # else the next run of that name would appear with its Delete button out
    if page.state.run == run:
        page.show_run("", page.state.tab)
    page.say(f"{run} was deleted.")


@action
def cancel_job(page: Page, id: str) -> None:
    page.studio.cancel_job(id)
