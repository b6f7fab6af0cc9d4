"""The dry run. Start goes through the same code, so it is refused for exactly the reasons that the plan gives."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from studio import card
from studio.data.library import Dataset
from studio.data.listing import Listing
from studio.data.report import Report
from studio.engine import memory
from studio.engine.contract import Recipe, Review
from studio.errors import InputError
from studio.files import digest_of, free_bytes, readable_size
from studio.foreign.conversion import Conversion
from studio.home import Workspace, launched_processes
from studio.presets import Preset
from studio.progress import Progress
from studio.recipes.registry import get_recipe
from studio.runs.store import RunStore
from studio.service import converting
from studio.service.boundary import Boundary
from studio.service.datasets import Data, Datasets
from studio.service.own_files import OwnFiles
from studio.settings import RunSettings

if TYPE_CHECKING:
    from studio.engine.devices import DeviceInfo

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
    source: str = ""
    """Tells datasets of one name apart, without giving away their paths."""
    own_settings: RunSettings | None = None
    """As the user gave them, before any savings."""
    ram_bytes: int | None = None
    """Of the computer's own memory, for a run on a card."""
    card: float | None = None
    """In GB, if the plan is for a card that is not here."""
    conversion: Conversion | None = None
    """If the preset is another trainer's configuration."""

    @property
    def savings(self) -> str:
        return memory.in_words(self.settings) if self.settings else ""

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
                "account": self.report.account_json() if isinstance(self.report, Listing) else {},
            },
            "facts": self.facts,
            "steps": self.steps,
            "device": self.device,
            "memory_bytes": self.memory_bytes,
            "ram_bytes": self.ram_bytes,
            "offers": list(self.offers.values()),
            "memory_savings": self.savings,
            "trainable_parameters": self.trainable_parameters,
            "download_bytes": self.download_bytes,
            "disk_bytes": self.disk_bytes,
            "seconds": self.seconds,
            "output_dir": self.output_dir and str(self.output_dir),
            "hardware_notes": self.hardware_notes,
            "executes_training": False,
        } | ({"conversion": self.conversion.as_json()} if self.conversion else {})


def _seconds(plan: Plan, recipe: Recipe[Any, Any], settings: RunSettings, store: RunStore) -> float | None:
    wanted = recipe.anchored(settings).model_dump(mode="json")
    telling = settings.affecting("pace")
    for run in store.all()[:20]:
        state = run.stored_state()
        if state.step >= 20 and state.device == plan.device and run.readable():
            theirs = recipe.settings.parse_leniently(run.record().in_force)[0].model_dump(mode="json")
            if run.record().recipe == recipe.name and all(theirs.get(key) == wanted[key] for key in telling):
                return state.seconds / state.step * plan.steps
    return None


def _device(plan: Plan, settings: RunSettings, store: RunStore) -> "DeviceInfo | None":
    from studio.engine import devices  # imports torch

    if plan.card:
        plan.device = (imagined := memory.card_of(plan.card, devices.describe("cpu"))).name
        return imagined
    try:
        chosen = devices.choose_device(settings.device, settings.precision)
    except InputError as error:
        plan.errors += error.problems
        return None
    device, plan.device = devices.describe(chosen.kind), chosen.label
    if device.warning:
        plan.hardware_notes.append(device.warning)
    if device.kind != "cpu" and settings.processes > max(device.count, launched_processes()):
        plan.errors.append(f"The setting 'processes' is {settings.processes}, but there are only {device.count} GPUs.")
    # This run will have the memory that the one now training holds. CPU processes share theirs.
    free = max(device.free_bytes, int(0.9 * device.total_bytes)) if store.training() else device.free_bytes
    if card.is_card(device.kind):  # a model that Use keeps loaded makes way
        free = max(free, device.free_bytes + card.api().memory_reserved())
    return replace(device, free_bytes=free // (settings.processes if device.kind == "cpu" else 1))


def _review_disk(plan: Plan, settings: RunSettings, workspace: Workspace) -> None:
    # Beside those kept there are the best checkpoint and the one being written.
    checkpoints = memory.trainable_bytes(settings, plan.trainable_parameters or 0) * (settings.keep_checkpoints + 2)
    plan.disk_bytes += _LEAST_FREE_BYTES + checkpoints
    if (free := free_bytes(workspace.root)) < plan.disk_bytes:
        plan.errors.append(
            f"Only {readable_size(free)} is free on the workspace's disk, and the run needs about "
            f"{readable_size(plan.disk_bytes)}. Free some space, or set DIPTYCH_HOME."
        )
    if plan.download_bytes:
        from huggingface_hub.constants import HF_HUB_CACHE

        if (free := free_bytes(Path(HF_HUB_CACHE))) < plan.download_bytes:
            plan.errors.append(
                f"The download needs {readable_size(plan.download_bytes)}, and only {readable_size(free)} is free "
                "on the disk of Hugging Face's cache. Free some space, or set HF_HOME."
            )


def review_run(plan: Plan, recipe: Recipe[Any, Any], settings: RunSettings, store: RunStore) -> None:
    """Leaves in the plan the settings with the savings that it takes to fit the memory."""
    device = _device(plan, settings, store)
    plan.own_settings = own = settings
    plan.settings = settings = memory.fitted(recipe, plan.report, own, device) if device else own
    review = recipe.review(plan.report, settings, device)
    if device and card.is_card(device.kind):
        plan.ram_bytes = recipe.ram(plan.report, settings, device)
        if own.memory == "auto" and not memory.is_within(recipe, plan.report, settings, device):
            memory.refuse_too_large(plan, recipe, plan.report, own, device)
        elif problem := memory.merging_problem(recipe, settings, device):
            review.hardware_notes.append(problem)
    plan.errors += review.errors
    plan.warnings += review.warnings
    plan.facts |= review.facts
    plan.offers |= review.offers
    plan.hardware_notes += review.hardware_notes
    plan.memory_bytes, plan.download_bytes = review.memory_bytes, review.download_bytes
    plan.trainable_parameters, plan.disk_bytes = review.trainable_parameters, review.disk_bytes
    if device and device.kind == "cpu" and not (device.warning or review.warns_of_cpu):
        plan.hardware_notes.append("This trains on the CPU, which is slow and suits only small models.")
    plan.hardware_notes.append("Weights and checkpoints are large: keep them out of git.")
    if plan.report:
        plan.examples, plan.held_out = recipe.split_sizes(plan.report, settings)
    plan.steps = settings.total_steps(plan.examples)
    if plan.examples and (epochs := settings.epochs_of(settings.steps_per_epoch(plan.examples))) != settings.epochs:
        why = f"to make at least {settings.min_steps:,} steps. Another number under Epochs is taken as it is"
        plan.hardware_notes.insert(0, f"The dataset is small, so it gets {epochs:,} epochs, {why}.")
    plan.seconds = _seconds(plan, recipe, settings, store)
    plan.output_dir = store.next_folder(plan.dataset or "run")
    _review_disk(plan, settings, store.workspace)


def permitted_preset(preset: str | Path, workspace: Workspace, boundary: Boundary) -> Preset:
    return converting.read(preset, workspace, boundary)[0]


def _brings_data(conversion: Conversion | None, data: Data) -> Conversion | None:
    """The conversion, if the run is to take the dataset that it names."""
    return conversion if conversion and data is None and (conversion.subsets or conversion.data_problems) else None


def _identify(preset: str | Path, conversion: Conversion | None, data: Data, datasets: Datasets) -> tuple[str, str]:
    if bringing := _brings_data(conversion, data):
        return bringing.preset.name, digest_of("configured", Path(preset).expanduser().absolute())[:16]
    return datasets.identify(data)


def preset_and_data(preset: str | Path, data: Data, datasets: Datasets) -> tuple[Preset, tuple[str, str]]:
    """The preset, and its dataset's name and source as a run of it records them."""
    found, conversion = converting.read(preset, datasets.workspace, datasets.boundary)
    return found, _identify(preset, conversion, data, datasets)


@contextmanager
def planned(
    preset: str | Path,
    data: Data,
    overrides: Mapping[str, Any],
    datasets: Datasets,
    store: RunStore,
    progress: Progress,
    read_only: bool,
    card: float | None = None,
) -> Iterator[Plan]:
    """Collects every problem instead of stopping at the first. The data stays readable inside the block."""
    plan = Plan(preset=Path(preset).stem, source=datasets.identify(data)[1], card=card)
    with ExitStack() as stack:
        try:
            found, plan.conversion = converting.read(preset, store.workspace, datasets.boundary, progress)
            plan.source = _identify(preset, plan.conversion, data, datasets)[1]
            plan.preset, plan.recipe = found.name, get_recipe(found.recipe)
            model = plan.recipe.settings
            settings, plan.errors = model.parse_leniently(values := model.merge(found.values, overrides))
            # That is refused at once, unless the data has been read already, as in the browser.
            if model.is_oversized(values) and not isinstance(data, Dataset):
                raise InputError
            if datasets.awaits_captions(data):
                plan.errors.append(
                    "Captions are being written for this dataset, and a run that started now would lack them. "
                    "Wait for them, or press Cancel on the Data tab."
                )
            datasets.boundary.check_settings(settings.paths())
            datasets.boundary.check_code(settings)
            plan.settings = OwnFiles(store.workspace, datasets.boundary).preferred(settings)
            if bringing := _brings_data(plan.conversion, data):
                source = stack.enter_context(converting.source_of(bringing))
                plan.dataset = source.name
                plan.report = datasets.inspect_source(source, plan.recipe, plan.settings, progress, read_only)
            else:
                if plan.conversion:
                    plan.conversion = converting.as_used(plan.conversion, datasets.kept(data))
                    plan.warnings += plan.conversion.warnings
                if plan.conversion and data is None:
                    plan.warnings.append(f"{plan.conversion.file} brings no dataset, so this trains on the sample.")
                plan.dataset, plan.report = stack.enter_context(
                    datasets.open(data, plan.recipe, plan.settings, progress, read_only)
                )
        except InputError as error:
            plan.errors += error.problems
        if plan.recipe and plan.settings:
            review_run(plan, plan.recipe, plan.settings, store)
        yield plan
