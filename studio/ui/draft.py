"""The run that a browser is putting together: its dataset, preset and changed settings."""

from dataclasses import dataclass, replace
from typing import Any

from studio import card
from studio.data.library import Dataset
from studio.data.report import Report
from studio.engine.contract import Recipe
from studio.engine.worker import Job
from studio.files import digest_of
from studio.foreign.conversion import Conversion
from studio.presets import Preset
from studio.recipes.registry import get_recipe
from studio.service import converting
from studio.service.choosing import in_order
from studio.settings import RunSettings
from studio.ui.page import Page, in_background


@dataclass(frozen=True)
class Draft:
    dataset: Dataset | None
    recipe: Recipe[Any, Any]
    presets: list[Preset]
    preset: Preset
    values: dict[str, str]
    settings: RunSettings
    conversion: Conversion | None = None


def _default_preset(page: Page, recipe: Recipe[Any, Any], presets: list[Preset], dataset: Dataset | None) -> Preset:
    """The recommended one. That takes a report, so until there is one, it is a first guess to inspect with."""
    device = page.studio.device()  # the first call sets off the loading of torch
    if not dataset or dataset.record().get("sample"):
        return presets[0]
    guesses = [
        *(preset for preset in presets if preset.name == page.state.recommended.get(dataset.name)),
        *(preset for preset in presets if preset.needs_gpu and device and card.is_card(device.kind)),
        *(preset for preset in presets if preset.name == recipe.cpu_preset),
    ]
    return guesses[0] if guesses else presets[0]


def read_draft(page: Page) -> Draft:
    dataset = page.dataset()
    recipe = get_recipe(dataset.record()["recipe"] if dataset else page.state.recipe)
    presets = in_order(page.studio.presets(), recipe)
    preset = next((p for p in presets if p.name == page.state.preset), None)
    conversion = converting.kept(page.studio.workspace, page.state.preset)
    if conversion and conversion.preset.recipe == recipe.name:
        preset = replace(conversion.preset, name=page.state.preset)
        conversion = converting.as_used(conversion, dataset)
    else:
        conversion = None
    if not preset:
        if page.state.preset:  # another recipe's, and the changes were to that
            page.state.preset, page.state.values = "", {}
        preset = _default_preset(page, recipe, presets, dataset)
    values = {key: value for key, value in page.state.values.items() if key in recipe.settings.model_fields}
    settings, _ = recipe.settings.parse_leniently(recipe.settings.merge(preset.values, values))
    return Draft(dataset, recipe, presets, preset, values, settings, conversion)


def inspected(page: Page, draft: Draft, dataset: Dataset) -> tuple[Report | None, Job[Report] | None]:
    """The report, and the job that is making a newer one, if any. Inspecting never holds up a page."""
    datasets, site = page.studio.datasets, page.site
    shown = dataset.files_version() + draft.recipe.name  # in a report of other files, a key may mean another example
    if not (report := datasets.ready_report(dataset, draft.recipe, draft.settings)):
        key = datasets.report_key(dataset, draft.recipe, draft.settings)
        with site.lock:
            known, job = site.inspections.get(dataset.name, (None, None))
            if not job or known != key or (job.finished.is_set() and not job.error):
                job = in_background(
                    Job(lambda progress: datasets.report(dataset, draft.recipe, draft.settings, progress))
                )
                site.inspections[dataset.name] = key, job
        if not job.finished.wait(0.7) or job.error:
            page.busy = not job.error
            return None if job.error else site.last_reports.get(shown), job
        report = job.result()
    site.inspections.pop(dataset.name, None)
    site.last_reports = {shown: report}
    return report, None


def form_key(page: Page, draft: Draft) -> str:
    """Changes whenever the form must be filled anew. That includes a restart, as Gradio then forgets its listeners."""
    device = page.studio.device()
    shown = draft.dataset and draft.dataset.name, draft.recipe.name, draft.preset.name, draft.preset.values
    return digest_of(page.site.scratch, shown, page.state.revision, bool(device and device.count > 1))[:16]
