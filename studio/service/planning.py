"""The dry run. Start goes through the same code, so it is refused for exactly the reasons that the plan gives."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from studio.data.report import Report
from studio.engine.contract import Recipe, Review
from studio.errors import InputError
from studio.files import free_bytes, readable_size
from studio.home import Workspace
from studio.presets import Preset, find_preset, preset_files
from studio.progress import Progress
from studio.recipes.registry import get_recipe
from studio.runs.store import RunStore
from studio.service.boundary import Boundary
from studio.service.datasets import Data, Datasets
from studio.settings import RunSettings

_LEAST_FREE_BYTES = 200 * 10**6


@dataclass
class Plan(Review):
    preset: str = ""
    recipe: Recipe[Any, Any] | None = None
    settings: RunSettings | None = None
    dataset: str = ""
    report: Report | None = None
    examples: int = 0
    held_out: int = 0
    steps: int = 0
    device: str = ""
    seconds: float | None = None
    """From the pace of the last run like this one, if there was one."""
    output_dir: Path | None = None

    @property
    def status(self) -> str:
        return "blocked" if self.errors else "valid"

    def as_json(self) -> dict[str, Any]:
        findings = [finding.as_json() for finding in self.report.findings] if self.report else []
        return {
            "status": self.status,
            "errors": self.errors,
            "warnings": self.warnings,
            "preset": self.preset,
            "recipe": self.recipe and self.recipe.name,
            "settings": self.settings.model_dump(mode="json") if self.settings else {},
            "dataset": {
                "name": self.dataset,
                "examples": self.examples,
                "held_out": self.held_out,
                "findings": findings,
            },
            "steps": self.steps,
            "device": self.device,
            "memory_bytes": self.memory_bytes,
            "seconds": self.seconds,
            "output_dir": self.output_dir and str(self.output_dir),
            "hardware_notes": self.hardware_notes,
            "executes_training": False,
        }


def _seconds(plan: Plan, recipe: Recipe[Any, Any], settings: RunSettings, store: RunStore) -> float | None:
    wanted = recipe.anchored(settings).model_dump(mode="json")
    telling = [
        key for key in ("base", "resolution", "batch_size", "grad_accum", "gradient_checkpointing") if key in wanted
    ]
    for run in store.all()[:20]:
        state = run.stored_state()
        if state.step >= 20 and state.device == plan.device and run.readable():
            theirs = run.record().settings
            if all(theirs.get(key) == wanted[key] for key in telling):
                return state.seconds / state.step * plan.steps
    return None


def review_run(plan: Plan, recipe: Recipe[Any, Any], settings: RunSettings, store: RunStore) -> None:
    from studio.engine import devices  # imports torch

    device = None
    try:
        chosen = devices.choose_device(settings.device, settings.precision)
        device, plan.device = devices.describe(chosen.kind), chosen.label
        plan.hardware_notes += [device.warning] if device.warning else []
    except InputError as error:
        plan.errors += error.problems
    review = recipe.review(plan.report, settings, device)
    plan.errors += review.errors
    plan.warnings += review.warnings
    plan.hardware_notes += review.hardware_notes
    plan.memory_bytes = review.memory_bytes
    if plan.report:
        plan.examples, plan.held_out = recipe.split_sizes(plan.report, settings)
    plan.steps = settings.total_steps(plan.examples)
    plan.seconds = _seconds(plan, recipe, settings, store)
    plan.output_dir = store.next_folder(plan.dataset or "run")
    if (free := free_bytes(store.workspace.root)) < _LEAST_FREE_BYTES:
        plan.errors.append(
            f"Only {readable_size(free)} is free on the workspace's disk. Free some space, or set DIPTYCH_HOME."
        )


def permitted_preset(preset: str | Path, workspace: Workspace, boundary: Boundary) -> Preset:
    if str(preset) not in preset_files(workspace):
        boundary.check(preset)
    return find_preset(workspace, preset)


@contextmanager
def planned(
    preset: str | Path,
    data: Data,
    overrides: Mapping[str, Any],
    datasets: Datasets,
    store: RunStore,
    progress: Progress,
    read_only: bool,
) -> Iterator[Plan]:
    """Collects every problem instead of stopping at the first. The data stays readable inside the block."""
    plan = Plan(preset=Path(preset).stem)
    with ExitStack() as stack:
        try:
            found = permitted_preset(preset, store.workspace, datasets.boundary)
            plan.preset, plan.recipe = found.name, get_recipe(found.recipe)
            model = plan.recipe.settings
            settings, plan.errors = model.parse_leniently(model.merge(found.values, overrides))
            datasets.boundary.check_settings(settings.paths())
            plan.settings = settings
            plan.dataset, plan.report = stack.enter_context(
                datasets.open(data, plan.recipe, plan.settings, progress, read_only)
            )
        except InputError as error:
            plan.errors += error.problems
        if plan.recipe and plan.settings:
            review_run(plan, plan.recipe, plan.settings, store)
        yield plan
