"""Makes the folder of a new run, from a plan or from another run."""

import shutil
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from studio.data.listing import Listing
from studio.data.snapshot import check_snapshot
from studio.engine.memory import changes_between
from studio.errors import InputError
from studio.files import link_or_copy
from studio.progress import Progress
from studio.recipes.registry import get_recipe
from studio.runs.folder import Finish, Run, RunRecord, RunState
from studio.runs.store import RunStore
from studio.service import results
from studio.service.boundary import Boundary
from studio.service.planning import Plan, review_run
from studio.service.queue import Queue
from studio.settings import OVERRULED, RunSettings


def _apart(stored: RunSettings, own: RunSettings | None, fitted: RunSettings | None) -> dict[str, Any]:
    """A record's fields, with what the plan changed taken out of the settings."""
    savings = changes_between(own, fitted) if own and fitted else {}
    users = {key: value for key, value in (own or stored).model_dump(mode="json").items() if key in savings}
    return {"settings": stored.model_dump(mode="json") | users, "savings": savings, "fallbacks": {}}


def create_run(plan: Plan, name: str, store: RunStore, progress: Progress) -> Run:
    if plan.errors or not (plan.recipe and plan.report):
        raise InputError(*plan.errors)
    with store.create(name or plan.dataset) as run:
        settings = plan.recipe.freeze(plan.report, plan.settings, run, store.workspace, progress)
        notes = list(plan.warnings)
        if isinstance(plan.report, Listing):
            check_snapshot(plan.report, run.data)
            for tally in plan.report.account:
                run.write_log(tally.sentence)
            if note := plan.report.left_out_note():
                notes.append(note)
        if plan.conversion:
            notes.append(plan.conversion.summary)
            for line in plan.conversion.lines():
                run.write_log(line)
        for finding in plan.report.findings:
            run.write_log(f"{finding.severity}: {finding.message}")
        Queue.mark(run, steps=plan.steps, notes=notes)
        record = RunRecord(
            recipe=plan.recipe.name,
            preset=plan.preset,
            dataset=plan.dataset,
            created=time.time(),
            examples=plan.examples,
            source=plan.source,
            **_apart(settings, plan.own_settings, plan.settings),
        )
        run.write_record(record)
    return run


def changed_settings(record: RunRecord, overrides: Mapping[str, Any]) -> tuple[RunSettings, list[str]]:
    """A run's settings with the overrides, and those of their keys that really change."""
    model = get_recipe(record.recipe).settings
    settings, before = model.parse_stored(record.settings, overrides), model.parse_stored(record.settings)
    return settings, [key for key in overrides if getattr(settings, key) != getattr(before, key)]


def resumed(record: RunRecord, settings: RunSettings, overrides: Mapping[str, Any]) -> RunRecord:
    """Memory may have run out only because a game was open, so the run tries again without what that cost it."""
    lasting = {key: value for key, value in record.fallbacks.items() if not settings.info(key).resumable}
    overruled = {other for asked, other, _ in OVERRULED if asked in overrides}
    savings = {key: value for key, value in record.savings.items() if key not in (*overrides, *overruled)}
    return record.model_copy(
        update={"settings": settings.model_dump(mode="json"), "savings": savings | lasting, "fallbacks": {}}
    )


def finish_of(record: RunRecord, state: RunState, settings: RunSettings) -> dict[str, Any] | None:
    """For the state of a run that is about to be resumed with these settings."""
    finish = state.finish
    if state.status == "finished":
        finish = Finish(
            step=state.step,
            steps=state.steps,
            settings={},
            record=record.model_dump(include={"savings", "fallbacks", "earlier_windows"}),
            state=state.model_dump(include={"seconds", "skipped", "device", "notes"}),
        )
    if not finish:
        return None
    earlier = changes_between(settings, settings.parse_stored(record.settings))
    return finish.model_dump() | {"settings": earlier | finish.settings}


def settings_for_clone(original: Run, overrides: Mapping[str, Any], store: RunStore, boundary: Boundary) -> RunSettings:
    recipe = results.recipe_of(original)
    settings, changed = changed_settings(original.record(), overrides)
    if fixed := [key for key in changed if key in recipe.frozen_settings]:
        raise InputError(
            *(f"A clone keeps the run's data, which '{key}' is part of. Start a new run." for key in fixed)
        )
    boundary.check_settings({key: value for key, value in settings.paths().items() if key in changed})
    boundary.check_code(settings)
    review_run(plan := Plan(), recipe, settings, store)
    if plan.errors:
        raise InputError(*plan.errors)
    return recipe.anchored(plan.settings)  # type: ignore[no-any-return]


def clone_run(original: Run, settings: RunSettings, name: str, store: RunStore, own: RunSettings | None = None) -> Run:
    """With the original's copy of the data and its split. `own` holds the settings before the plan's savings."""
    record = original.record()
    with store.create(name) as run:
        if original.data.is_dir():
            shutil.copytree(original.data, run.data, copy_function=lambda a, b: link_or_copy(Path(a), Path(b)))
        Queue.mark(run, steps=settings.total_steps(record.examples))
        run.write_log(f"A clone of {original.name}")
        fresh = {"created": time.time(), "earlier_windows": [], **_apart(settings, own, settings)}
        run.write_record(record.model_copy(update=fresh))
    return run
