"""A real run's loop, stepped by hand."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from studio.engine.loop import Loop
from studio.engine.reporter import Reporter
from studio.engine.session import open_context
from studio.progress import Progress
from studio.service import Studio, starting
from studio.service.planning import planned
from studio.service.results import recipe_of


def open_loop(studio: Studio, preset: str, data: Path | None, settings: Mapping[str, Any]) -> Loop:
    with planned(preset, data, settings, studio.datasets, studio.store, Progress(), read_only=False) as plan:
        run = starting.create_run(plan, "", studio.store, Progress())
    recipe, reporter = recipe_of(run), Reporter(run, lambda: False)
    context = open_context(recipe, run, studio.workspace, reporter.progress)
    return Loop(recipe.build(context), context, recipe.criterion, reporter)
