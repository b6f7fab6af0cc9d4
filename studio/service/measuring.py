"""Measures a plan in a run folder that is thrown away."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from studio import card
from studio.engine.contract import Context
from studio.errors import InputError
from studio.files import using
from studio.home import Workspace
from studio.progress import Progress
from studio.runs.folder import Run
from studio.service.planning import Plan

if TYPE_CHECKING:
    from studio.engine.measure import Measurement


def measure_plan(plan: Plan, workspace: Workspace, progress: Progress) -> Measurement:
    from studio.engine.devices import choose_device
    from studio.engine.measure import measure

    if plan.errors or not (plan.recipe and plan.report):
        raise InputError(*plan.errors)
    workspace.cache.mkdir(parents=True, exist_ok=True)
    with using(workspace.cache, "models"), tempfile.TemporaryDirectory(None, "measuring-", workspace.cache) as folder:
        run = Run(Path(folder))
        settings = plan.recipe.freeze(plan.report, plan.settings, run, workspace, progress)
        if card.is_card(choose_device(settings.device).kind):
            card.cap_allocator()
        context = Context(run, settings, choose_device(settings.device, settings.precision), progress, workspace)
        return measure(plan.recipe.build(context), context)
