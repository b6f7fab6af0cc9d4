"""What the recipes have in common."""

import inspect
import secrets
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from studio.data.listing import Listing
from studio.data.snapshot import write_examples
from studio.engine import memory
from studio.engine.contract import Context, ParameterGroup, Recipe, Review
from studio.engine.schedule import Order
from studio.files import readable_size, staged, unused_path
from studio.home import Workspace
from studio.models.adapter_spec import MAGNITUDES
from studio.models.model_card import EXAMPLE, as_text, checks_and_settings, code_block, commands, figures_table
from studio.models.pretrained import ModelInfo
from studio.progress import Progress
from studio.runs.curves import Plot, epoch_means, series
from studio.runs.folder import Run
from studio.settings import RunSettings, public_name

S = TypeVar("S", bound=RunSettings)
L = TypeVar("L", bound=Listing[Any])


class ListingRecipe(Recipe[S, L]):
    def split_sizes(self, report: L, settings: S) -> tuple[int, int]:
        return len(report.training), len(report.held_out)

    def savings(self, settings: S) -> list[dict[str, Any]]:
        return memory.usual_savings(settings)

    def freeze(self, report: L, settings: S, run: Run, workspace: Workspace, progress: Progress) -> S:
        write_examples(report.parts(), run.data, workspace.originals, progress)
        return self.anchored(settings)

    def reviewed(self, report: L | None, wanted: int | None, errors: Sequence[str] = ()) -> Review:
        """A review that has looked at the data."""
        review = Review([*errors, *(report.refusals(wanted) if report else ())])
        if report and report.training and not report.held_out:
            review.warnings.append("Nothing is held out, so the run cannot prove that it worked.")
        return review


def adapter_groups(weights: Mapping[str, Any], lr_scale: float = 1.0) -> list[ParameterGroup]:
    """None is empty. Decay would pull a DoRA's magnitudes towards zero, and so away from the base."""
    magnitudes = {name: weight for name, weight in weights.items() if MAGNITUDES in name}
    others = {name: weight for name, weight in weights.items() if name not in magnitudes}
    groups = ParameterGroup(others, lr_scale), ParameterGroup(magnitudes, lr_scale, decays=False)
    return [group for group in groups if group.parameters]


def note_download(review: Review, model: ModelInfo, usual_bytes: int | None = None) -> None:
    """`usual_bytes` stands in when the hub does not tell."""
    if model.download_bytes == 0:
        return
    size = model.download_bytes or usual_bytes
    review.download_bytes = None if size is None or review.download_bytes is None else review.download_bytes + size
    review.hardware_notes.append(
        f"{model.name} will be downloaded first" + (f" (about {readable_size(size)})." if size else ".")
    )
    if model.trouble:
        review.warnings.append(f"{model.name} could not be checked. {model.trouble}")


def seed_sampling(seed: int | None) -> None:
    import torch

    torch.manual_seed(secrets.randbits(32) if seed is None else seed)


def write_text(folder: Path, stem: str, text: str) -> Path:
    with staged(path := unused_path(folder, stem, ".txt"), durable=False) as stage:
        stage.write_text(text, "utf-8", errors="replace")
    return path


def write_readme(
    context: Context[Any], step: int, folder: Path, what: str, use: Sequence[str], checks: Sequence[str]
) -> None:
    """`use` is the lines of Markdown that say how to use the export."""
    scores = context.run.metrics.evaluations()
    lines = [f"# {as_text(context.run.name)}", "", f"{as_text(what)} Trained with Diptych for {step:,} steps.", ""]
    lines += [*figures_table(scores.get(0, {}), scores.get(step, {})), "## Use", "", *use]
    lines += checks_and_settings(checks, context.settings.public())
    (folder / "README.md").write_text("\n".join(lines), "utf-8", errors="replace")


def write_card(
    context: Context[Any],
    step: int,
    folder: Path,
    what: str,
    example: Sequence[str],
    checks: Sequence[str],
    *,
    packages: Sequence[str] = (),
    arguments: str = "",
    notes: Sequence[str] = (),
) -> None:
    """An export's README.md and example.py.

    The example needs `packages` from pip, and is run with `arguments`. `notes` are paragraphs of Markdown, which say
    what to supply and what comes out.
    """
    code = "\n".join(example) + "\n"
    use = commands(packages, arguments) if packages else []
    for note in notes:
        use += [note, ""]
    use += [f"This is `{EXAMPLE}`:", "", *code_block(code, "python")]
    write_readme(context, step, folder, what, use, checks)
    (folder / EXAMPLE).write_text(code, "utf-8", errors="replace")


def where_to_get(role: str, model: str) -> str:
    """A card's note on a pretrained model that the example loads by its public name."""
    name = as_text(public_name(model))
    if Path(model).is_absolute():
        return f"First put your own {name}, the {role}, in this folder, which lacks it."
    return f"The first run downloads the {role}, {name}, from the Hugging Face Hub."


def carry(module: ModuleType, destination: Path) -> None:
    """Puts Diptych's own source into an export, so that there is no second version of a network to keep in step.

    The module or package must be in the contract "What exports carry" in pyproject.toml.
    """
    source = Path(inspect.getfile(module))
    if source.name == "__init__.py":
        destination.mkdir()
        for file in source.parent.glob("*.py"):
            shutil.copyfile(file, destination / file.name)
    else:
        shutil.copyfile(source, destination)


def epochs_of(recipe: Recipe[Any, Any], run: Run) -> Callable[[int], float]:
    """The epochs done after so many steps, also where a resume changed the batch size."""
    record = run.record()
    settings = recipe.settings.parse_stored(record.settings)
    return Order([0] * record.examples, settings, earlier=record.earlier_windows).epochs_after


def epoch_plot(recipe: Recipe[Any, Any], run: Run, figure: str, title: str) -> Plot:
    """A loss's mean over each epoch, beside the held-out one."""
    epoch = epochs_of(recipe, run)
    held_out = {epoch(step): row.get(f"val_{figure}") for step, row in run.metrics.evaluations().items() if step}
    lines = [series("Training", epoch_means(run.metrics.rows("train"), figure, epoch)), series("Held out", held_out)]
    return Plot(title=title, axes=["Epoch", ""], series=lines)
