"""The Train tab."""

import re
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from studio.data.library import Dataset
from studio.data.report import Report
from studio.engine.worker import Job
from studio.errors import InputError
from studio.files import digest_of
from studio.runs.folder import Run
from studio.service import Plan, choosing
from studio.settings import OVERRULED, SettingInfo
from studio.ui.draft import Draft, form_key, inspected, read_draft
from studio.ui.page import Page, action, in_background
from studio.ui.views import converted, own_files  # noqa: F401 (it adds an action)
from studio.ui.views.runs import MOST_COMPARED

_PLAN_SECONDS = 5


def _digest(draft: Draft) -> str:
    return digest_of(draft.dataset and draft.dataset.version(), draft.settings.model_dump())[:16]


def _plan(page: Page, draft: Draft) -> Plan:
    """Kept for a few polls. Only the free memory and disk can change meanwhile without the key changing."""
    site, training = page.site, page.studio.store.training()
    others = page.studio.store.names(), training and training.name, page.studio.datasets.awaits_captions(draft.dataset)
    key = digest_of(_digest(draft), draft.preset.name, draft.values, *others)
    known, made, plan = site.plan
    if not plan or known != key or time.monotonic() - made > _PLAN_SECONDS:
        plan = page.studio.plan(draft.preset.name, draft.dataset, draft.values)
        site.plan = key, time.monotonic(), plan
    return plan


def _choice(page: Page, draft: Draft, dataset: Dataset, report: Report | None) -> choosing.Choice | None:
    """Kept for a few polls, and through changes in the form, which it does not depend on."""
    site, studio = page.site, page.studio
    if not (device := studio.device()):
        return None
    key = dataset.version(), draft.presets, device.total_bytes, id(report)
    known, made, choice = site.choice
    if not choice or known != key or time.monotonic() - made > _PLAN_SECONDS:
        is_sample = studio.datasets.is_sample(dataset)
        choice = choosing.choose(
            draft.recipe, draft.presets, report, device, studio.boundary, is_sample, studio.own_files
        )
        site.choice = key, time.monotonic(), choice
    return choice


def view(page: Page) -> dict[str, Any]:
    draft = read_draft(page)
    if not draft.dataset:
        return {"draft": None, "conversion": draft.conversion}
    dataset = draft.dataset
    report, inspecting = inspected(page, draft, dataset)
    choice = _choice(page, draft, dataset, report) if report or (inspecting and inspecting.error) else None
    if not page.state.preset:
        # Kept by the browser, so that Start takes the preset that was on the screen.
        page.state.recommended = {dataset.name: choice.recommended if choice else draft.preset.name}
        if choice and draft.preset.name != choice.recommended:
            draft = read_draft(page)
            _, inspecting = inspected(page, draft, dataset)
    waiting = (inspecting and not inspecting.error) or not page.studio.device()
    page.busy |= bool(waiting) or page.studio.datasets.awaits_captions(dataset)
    folders: Sequence[str | Path] = [page.state.models_folder] if page.state.models_folder else page.site.model_folders
    try:
        models = [model for folder in folders for model in page.studio.models(folder)]
    except InputError:
        models = []
    return {
        "draft": draft,
        "conversion": draft.conversion,
        "choice": choice,
        "shortlist": choosing.shortlist(draft.presets, choice),
        "title": dataset.record()["title"],
        "form": form_key(page, draft),
        "plan": None if waiting else _plan(page, draft),
        "models": models,
        "own": own_files.offered(page, draft),
        "measured": page.state.measured.get(_digest(draft)),
        "training": page.studio.store.training(),
    }


@action
def choose(page: Page, preset: str) -> None:
    page.state.preset, page.state.values = preset, {}
    page.state.revision += 1


@action
def pick(page: Page, preset: str) -> None:
    """A click on the preset that is already chosen keeps the changes to it."""
    if preset != read_draft(page).preset.name:
        choose(page, preset)


@action
def change(page: Page, **values: str) -> None:
    # Editing settles which preset the values belong to; until then the default may still change.
    page.state.preset = read_draft(page).preset.name
    page.state.values |= {key: str(value) for key, value in values.items()}
    page.state.revision += 1
    for asked, overruled, _ in OVERRULED:
        if asked in values and overruled not in values:
            page.state.values.pop(overruled, None)


@action
def look_in(page: Page, folder: str) -> None:
    folder = folder.strip().strip('"')
    if folder and not page.studio.models(folder):
        raise InputError(f"There are no .safetensors checkpoints or diffusers folders in {folder}.")
    page.state.models_folder = folder


@action
def save(page: Page, title: str) -> None:
    draft = read_draft(page)
    preset = page.studio.save_preset(title, draft.preset.name, draft.values)
    choose(page, preset.name)
    page.say(f"Saved as the preset {preset.name}.")


@action
def start(page: Page) -> None:
    draft, studio = read_draft(page), page.studio
    if not draft.dataset:
        raise InputError("Choose a dataset first.")
    if not page.job("start"):  # a double click starts one run
        job = in_background(
            Job(lambda progress: studio.start(draft.preset.name, draft.dataset, draft.values, progress))
        )
        page.follow("start", job, lambda page, run: page.show_run(run.name, "monitor"))


@action
def measure(page: Page) -> None:
    draft = read_draft(page)

    def then(page: Page, found: Any) -> None:
        page.state.measured = {_digest(draft): (found.memory_bytes, found.seconds)}

    if training := page.studio.store.training():
        raise InputError(f"Measuring needs the device to itself. Try again when {training.name} is done.")
    if not page.job("measure"):
        page.follow("measure", page.studio.measure(draft.preset.name, draft.dataset, draft.values), then)


def sweep_values(text: str, info: SettingInfo | None) -> list[str]:
    """Prompts and lists hold commas of their own, so a bar separates too, and then alone."""
    if info and info.kind == "number" and "|" not in text:
        words = [word.strip(",;") for word in text.split()]
        could_be_one = len(words) > 1 or not info.whole  # as 0,5 and 1,500 are, but not the whole of 256,512
        for word in words:
            if re.search(r",0\d", word) or (could_be_one and re.fullmatch(r"\d+,\d+(e-?\d+)?", word)):
                raise InputError(
                    f"'{word}' could be one number or several. Write decimals with a point, leave out any separator "
                    "of thousands, and put a comma and a space between the values."
                )
    return [value.strip() for value in text.split("|" if "|" in text else ",") if value.strip()]


@action
def sweep(page: Page, key: str, values: str) -> None:
    draft, studio = read_draft(page), page.studio
    if not draft.dataset:
        raise InputError("Choose a dataset first.")
    each = sweep_values(values, next((info for info in draft.recipe.settings.infos() if info.key == key), None))

    def then(page: Page, runs: list[Run]) -> None:
        page.state.tab, page.state.comparing = "runs", False
        page.state.ticked = [run.name for run in runs][:MOST_COMPARED]

    if not page.job("start"):
        job = Job(lambda progress: studio.sweep(draft.preset.name, key, each, draft.dataset, draft.values, progress))
        page.follow("start", in_background(job), then)
