"""Sends exports and widenings to the worker."""

from collections.abc import Iterable
from pathlib import Path

from studio.engine.contract import ExportFormat
from studio.engine.worker import Job, Worker
from studio.errors import InputError
from studio.home import Workspace
from studio.progress import Progress
from studio.runs.exports import Export
from studio.runs.folder import Run
from studio.service import results
from studio.service.boundary import Boundary
from studio.service.run_jobs import submit_for
from studio.settings import RunSettings, nearest


def _has_room() -> bool:
    from studio.engine.devices import room_for_another_model

    return room_for_another_model()


def _precision(chosen: ExportFormat, formats: Iterable[ExportFormat], asked: str) -> str:
    """A format may have precisions that the setting 'export_precision' has not. A GGUF's fp16 is known as F16."""
    name = "fp16" if asked.lower() == "f16" else asked.lower()
    if name in chosen.precisions or name in ExportFormat.precisions:
        return name
    if other := next((one for one in formats if name in one.precisions), None):
        raise InputError(f"The precision '{asked}' is for the format '{other.name}', not '{chosen.name}'.")
    raise InputError(f"There is no precision '{asked}'. The format '{chosen.name}' has {', '.join(chosen.precisions)}.")


def export(
    worker: Worker, workspace: Workspace, run: Run, format: str | None, step: int | None, precision: str | None
) -> Job[Export]:
    recipe = results.recipe_of(run)
    settings = recipe.settings.parse_stored(run.record().settings)
    known = {one.name: one for one in recipe.formats(settings)}
    if not (chosen := known.get(name := format or next(iter(known)))):
        if why := recipe.why_not_as(name, settings):
            raise InputError(f"This run has no format '{name}': {why} Formats: {', '.join(known)}.")
        raise InputError(f"There is no format '{name}'.{nearest(name, [*known])} Formats: {', '.join(known)}.")
    precision = _precision(chosen, known.values(), precision) if precision else settings.export_precision
    at = results.choose_step(run, step)

    def work(run: Run, progress: Progress) -> Export:
        from studio.engine import session

        return session.export(recipe, run, workspace, name, precision, at, progress)

    # Verifying takes the adapter off the model, so an export never borrows a training's model but loads its own.
    # A merge may load a larger base than the training holds, and so there is no telling whether it has room.
    title = f"{chosen.title} of step {at:,}"
    return submit_for(worker, run, [at], title, work, guest=not chosen.merges, has_room=_has_room)


def widen(
    worker: Worker, boundary: Boundary, base: str, out: str | Path, config: str, precision: str, inputs: int = 1
) -> Job[Path]:
    path = Path(out).expanduser().absolute()
    precision = RunSettings.parse({"export_precision": precision}).export_precision
    boundary.check_settings({"base": base, "out": str(path), **({"base_config": config} if config else {})})

    def work(progress: Progress) -> Path:
        from studio.engine.devices import DTYPES
        from studio.models.diffusion.exports.widened import write_widened

        write_widened(base, config, path, DTYPES[precision], progress, inputs)
        return path

    return worker.submit(Job(work, "Waiting for the device", f"Widened base {path.name}"))
