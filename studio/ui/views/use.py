"""The Use tab's rendered parts: its heading and the run's exports. What is tried there is in ui/forms."""

from pathlib import Path
from typing import Any

from studio.engine import provenance
from studio.errors import InputError
from studio.files import digest_of, folder_bytes
from studio.models.diffusion.bases import STARTER
from studio.models.diffusion.comfy import WORKFLOW
from studio.recipes.diffusion.recipe import DiffusionRecipe
from studio.runs.exports import Export, list_exports
from studio.runs.folder import Run
from studio.service import results
from studio.ui.page import Page, action
from studio.ui.views import history, ollama, own_files
from studio.ui.views.named import named_run


def form_key(page: Page, run: Run) -> str:
    """As the Train tab's. It stays the same when the run is renamed."""
    return digest_of(page.site.scratch, run.record().created)[:16]


def shown_step(page: Page, run: Run) -> int | None:
    return page.state.checkpoint if page.state.checkpoint in run.checkpoints() else results.default_step(run)


def checkpoints(run: Run) -> list[tuple[str, int]]:
    """Newest first, with their labels."""
    best = results.recommended_step(run)
    return [(f"Step {step:,}{' (recommended)' * (step == best)}", step) for step in reversed(run.checkpoints())]


def chosen(page: Page) -> tuple[Run, int]:
    if not (run := page.run()):
        raise InputError("Choose a run first.")
    return run, results.choose_step(run, shown_step(page, run))


def _offer(page: Page, run: Run, export: Export) -> dict[str, Any]:
    return {
        "export": export,
        "has_workflow": (export.folder / WORKFLOW).is_file(),
        "bytes": export.path.stat().st_size if export.path.is_file() else folder_bytes(export.path),
        "file": export.is_one_file and page.links.file(export.path, results.download_name(run, export)),
        "bundle": page.links.zipped(
            export.folder, lambda: results.stream_bundle(export), results.bundle_name(run, export)
        ),
    }


def _widened_path(page: Page, run: Run) -> Path:
    """In a folder for the base's weights, because two bases can have one name."""
    name = Path(run.record().settings["base"]).name.removesuffix(".safetensors")
    if (inputs := run.record().settings.get("inputs") or 1) > 1:
        name += f"-{inputs}-inputs"
    return page.studio.workspace.bases / provenance.fingerprint(run, "base") / f"{name}-widened.safetensors"


def view(page: Page) -> dict[str, Any]:
    shown: dict[str, Any] = {"run": (run := page.run()), "names": page.studio.store.names(), "step": None}
    if not run:
        return shown
    record, recipe, step = run.record(), results.recipe_of(run), shown_step(page, run)
    settings, practice = recipe.settings.parse_stored(record.settings), record.settings.get("base") == STARTER
    needs_widening = isinstance(recipe, DiffusionRecipe) and recipe.needs_widened_base(settings) and not practice
    widened = _widened_path(page, run) if needs_widening else None
    offers, jobs = [_offer(page, run, export) for export in list_exports(run)], page.studio.jobs()
    page.busy |= any(job.started for job in jobs)
    return (shown | history.view(page, run)) | {
        "named": {"run": run.name, "created": record.created},
        "trial": recipe.trial,
        "form": form_key(page, run),
        "checkpoints": checkpoints(run),
        "step": step,
        "verdict": results.verdict(run),
        "practice": practice,
        "tool": own_files.destination(page, run),
        "ollama": ollama.offered(page, run),
        "lost": page.studio.lost_models(run, training=False),
        "active": run.state().active,
        "formats": {format.name: format for format in recipe.formats(settings)},
        "offers": [offer for offer in offers if offer["export"].step == step],
        "other_offers": [offer for offer in offers if offer["export"].step != step],
        "needs_widening": needs_widening,
        "widened": widened and widened.is_file() and page.links.file(widened, widened.name),
        "jobs": jobs,
        "training": page.studio.store.training(),
    }


def export_of(page: Page, run: Run, step: int, format: str, precision: str) -> None:
    job = page.studio.export(run, format, step=step, precision=precision or None)
    page.follow(f"export-{job.id}", job, lambda page, _: page.say("The export is written and verified."))


@action
def delete_export(page: Page, run: str, created: float, export: str) -> None:
    page.studio.storage.check_unneeded(found := named_run(page, run, created), export)
    page.studio.delete_export(found, export)


@action
def widen(page: Page, run: str = "", created: float | None = None) -> None:
    found = named_run(page, run, created) if run else chosen(page)[0]
    provenance.check(results.recipe_of(found), found, page.studio.workspace, training=False)
    settings = found.record().settings
    out, inputs = _widened_path(page, found), settings.get("inputs") or 1
    job = page.studio.widen(settings["base"], out, config=settings["base_config"], inputs=inputs)
    page.follow("export", job, lambda page, _: page.say("The widened base is ready."))
