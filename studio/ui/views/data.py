"""The Data tab."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

from studio.data.chat.listing import ConversationListing
from studio.data.edits import Editing, edit_name
from studio.data.library import Dataset, Upload
from studio.data.listing import Listing
from studio.data.objects.inspect import ObjectReport
from studio.data.objects.labelling import Labelling
from studio.data.pictures.cleaned import write_cleaned
from studio.data.pictures.edits import Edited
from studio.data.pictures.model import PictureReport
from studio.data.report import Report, some
from studio.data.source import ZONES, input_zone, own_names
from studio.engine.worker import Job
from studio.errors import InputError
from studio.files import remove, unused_path
from studio.progress import Progress
from studio.recipes.registry import RECIPES, get_recipe
from studio.service.converting import configurations_among
from studio.text import plural
from studio.ui.draft import inspected, read_draft
from studio.ui.page import Page, action, in_background
from studio.ui.views import captions, conversations, labelling
from studio.ui.views.examples import listing_view
from studio.ui.views.named import current_dataset, named_dataset

ORPHANS_OFFERED = 1000


def _edit_name(edit: dict[str, Any], report: Report | None) -> str:
    return edit_name(edit, report.editing.kinds if isinstance(report, Listing) and report.editing else ())


def _input_zones(editing: Editing[Any] | None) -> list[str]:
    """One for each input that has come so far, and one for the next."""
    numbers = {1, *editing.further.values(), *(editing.outcome or ())} if isinstance(editing, Edited) else {1}
    return [zone for zone in map(input_zone, [*sorted(numbers), max(numbers) + 1]) if zone in ZONES]


def view(page: Page) -> dict[str, Any]:
    draft, records = read_draft(page), {dataset.name: dataset.record() for dataset in page.datasets()}
    shown: dict[str, Any] = {
        "datasets": {name: record["title"] for name, record in records.items()},
        "dataset": draft.dataset,
        "recipe": draft.recipe,
        "recipes": RECIPES.values(),
        "report": None,
        "editable": False,
        "talk": None,
        "labelling": False,
        "own_names": own_names,
        "captioning_note": captions.progress_note(page),
        "input_zones": _input_zones(None),
    }
    if not draft.dataset:
        newest = max((record["created"] for record in records.values()), default=0)
        return shown | {"named": {} if page.job("import") else {"created": newest}}
    record, files = draft.dataset.record(), draft.dataset.files_version()
    if page.state.seen not in ("", files):
        page.state.exchanging = page.state.correcting = ""  # its key may now mean another example
    history, page.state.seen = record["history"], files
    report, inspecting = inspected(page, draft, draft.dataset)
    shown |= {
        "named": {"dataset": draft.dataset.name, "created": record["created"]},
        "inspecting": inspecting,
        "undoable": _edit_name(history[-1], report) if len(history) > 1 else "",
        "offer": inspecting and inspecting.error and page.studio.datasets.offer(draft.dataset),
        "orphans": report.orphans[:ORPHANS_OFFERED] if isinstance(report, PictureReport) else [],
    }
    if isinstance(report, ObjectReport) and report.entries:
        shown |= labelling.view(page, draft, draft.dataset, report)
    elif isinstance(report, Listing):
        shown["input_zones"] = _input_zones(report.editing)
        shown |= listing_view(page, report, getattr(draft.settings, "resolution", None) or 1024)
    if isinstance(report, PictureReport):
        shown["captions"] = captions.view(page, report)
    if isinstance(report, ConversationListing):
        shown["talk"] = conversations.view(page, report, shown["selected"])
    return shown


def _forget_own_values(page: Page) -> None:
    """A value that was typed on Train for one dataset's examples must not lead another's."""
    theirs = {key for recipe in RECIPES.values() for key in recipe.settings.affecting("examples")}
    page.state.values = {key: value for key, value in page.state.values.items() if key not in theirs}


@action
def choose(page: Page, dataset: str) -> None:
    state = page.state
    if dataset != state.dataset:
        _forget_own_values(page)
    state.dataset, state.item, state.page, state.findings_page, state.showing = dataset, "", 0, 0, "all"
    state.seen = state.exchanging = state.correcting = state.counting = state.term = ""
    state.captioning = False


@dataclass
class _Imported:
    dataset: Dataset
    is_new: bool
    replaced: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    """Of earlier drops that this one waited for, which nobody else will report."""
    on_first_screen: bool = True
    """If not, the files went into a dataset that was there already, which a drop for a new one must not join."""
    configurations: list[str] = field(default_factory=list)
    repeated: str = ""
    """What to say of photos that were there already."""


def _after(earlier: Job[Any] | None, progress: Progress) -> tuple[_Imported | None, list[str]]:
    """Waits for the drop before, whose dataset this one belongs to."""
    while earlier and not earlier.finished.wait(0.1):
        if progress.should_stop():
            earlier.cancel()
        progress.update(earlier.phase, earlier.done, earlier.total)
    if not earlier or earlier.cancelled or earlier.error:
        return None, [earlier.error] if earlier and earlier.error else []
    return (done, done.failures) if isinstance(done := earlier.result(), _Imported) else (None, [])


def _dropped_on(page: Page, name: str, created: float | None) -> Dataset | None:
    """An upload takes a while, and another dataset may be open when it ends.

    The first screen names none, and gives the time of the newest: a later one was made by the drop before this.
    """
    if name:
        return named_dataset(page, name, created)
    return dataset if (dataset := page.dataset()) and dataset.record()["created"] > (created or 0) else None


def _import(
    page: Page,
    shown: Dataset | None,
    title: str,
    zone: str,
    gather: Callable[[Progress], list[Upload]],
    spent: Sequence[Upload] = (),
) -> None:
    if zone and zone not in ZONES:
        raise InputError(f"There is no drop zone '{zone}'.")
    datasets, recipe, earlier = page.studio.datasets, page.state.recipe, page.job("import")

    def work(progress: Progress) -> _Imported:
        try:
            before, failures = _after(earlier, progress)
            if into := shown or (before.dataset if before and before.on_first_screen else None):
                replaced = datasets.add(into, gather(progress), progress, zone or None)
                done = _Imported(into, False, [*(before.replaced if before else ()), *replaced], failures, not shown)
                if isinstance(examples := datasets.examples(into, Progress()), Labelling):
                    done.repeated = labelling.after_a_drop(examples)
                return done
            configurations = configurations_among(uploads := gather(progress))
            made = datasets.create(title, recipe, uploads, progress, zone or None, keep_for_another_recipe=True)
            return _Imported(made, True, failures=failures, configurations=configurations)
        finally:
            for _, path in spent:
                remove(path)

    def then(page: Page, done: _Imported) -> None:
        choose(page, done.dataset.name)
        for failure in done.failures:
            page.say(failure, "error")
        if done.configurations:
            page.say(
                f"{done.configurations[0]} is another trainer's configuration. To use it, drop it on Train.", "kept"
            )
        if done.repeated:
            page.say(f"The files were added. {done.repeated}", "kept")
        if done.replaced:
            which = f"{plural(len(done.replaced), 'earlier file')} of the same name ({own_names(some(done.replaced))})"
            page.say(f"The new files stand in for {which}. To keep both, press Undo and drop them in a folder.", "kept")
        elif not (done.is_new or done.repeated):
            page.say("The files were added.")

    page.follow("import", in_background(Job(work, "Importing")), then)


@action
def receive(
    page: Page, files: list[list[str]], zone: str = "", dataset: str = "", created: float | None = None
) -> None:
    uploads = page.site.uploaded(files)
    tops = {name.partition("/")[0] for name, _ in uploads}
    named_after = (
        PurePosixPath(tops.pop()).stem if len(tops) == 1 and not zone else get_recipe(page.state.recipe).welcome.dataset
    )
    _import(page, _dropped_on(page, dataset, created), named_after, zone, lambda _: uploads, uploads)


@action
def read_folder(page: Page, folder: str, dataset: str = "", created: float | None = None) -> None:
    path = folder.strip().strip('"')  # Windows' "Copy as path" adds the quotes
    if not path:
        raise InputError("Type the folder's path first.")
    title = PurePosixPath(path.replace("\\", "/")).stem
    into = _dropped_on(page, dataset, created)
    _import(page, into, title, "", lambda progress: page.studio.datasets.uploads_from(path, progress))


@action
def sample(page: Page) -> None:
    datasets, recipe = page.studio.datasets, page.state.recipe
    job = in_background(Job(lambda progress: datasets.sample(recipe, progress), "Making the sample"))
    page.follow("import", job, lambda page, dataset: choose(page, dataset.name))


@action
def edit(page: Page, *, dataset: str = "", created: float | None = None, **change: Any) -> None:
    op = change.get("op")
    bulk = op in ("replace", "derive") or (op == "swap" and not change.get("keys")) or len(change.get("keys") or ()) > 1
    count = page.studio.datasets.edit(current_dataset(page, dataset, created), change, even_if_idle=not bulk)
    if bulk and op != "confirm_direction":
        noun = "caption" if op == "replace" else "example"
        page.say(f"{plural(count, noun)} changed." if count else f"No {noun} was changed, as there is none like that.")
    if op in ("trigger", "columns"):
        _forget_own_values(page)


@action
def caption(page: Page, dataset: str, key: str, text: str, created: float | None = None) -> None:
    """Its dataset need not be open, because the browser sends it again later if the studio was out of reach."""
    captions.save(page, dataset, key, text, created)


@action
def pair(page: Page, input: str, target: str, dataset: str = "", created: float | None = None) -> None:
    if input == target:
        raise InputError("Choose two different pictures.")
    edit(page, dataset=dataset, created=created, op="pair", pairs=[[input, target]])


@action
def exchange(page: Page, other: str, dataset: str = "", created: float | None = None) -> None:
    """Gives two pairs each other's targets."""
    draft, first, page.state.exchanging = read_draft(page), page.state.exchanging, ""
    report = page.studio.datasets.report(
        current_dataset(page, dataset, created), draft.recipe, draft.settings, Progress()
    )
    items = [item for item in report.items if item.key in (first, other)] if isinstance(report, PictureReport) else []
    # As they are edited, they have only the input that was paired with the target, which need not be the first.
    edited = (
        [report.editing.items[item.key] for item in items] if isinstance(report, Listing) and report.editing else []
    )
    inputs = [item.input.ref for item in edited if item.input and not item.input.derived]
    if len(inputs) != 2:
        raise InputError("Choose another pair, whose input is a file of its own.")
    change: dict[str, Any] = {"together": True} if any(item.more_inputs for item in items) else {}
    edit(page, op="pair", pairs=[[inputs[0], items[1].target.ref], [inputs[1], items[0].target.ref]], **change)
    page.say(f"{items[0].id} and {items[1].id} have exchanged their targets.")


@action
def undo(page: Page, dataset: str = "", created: float | None = None) -> None:
    undone, page.state.seen = current_dataset(page, dataset, created).undo(), ""
    if undone["op"] == "boxes":  # it may be of another photo, and should be seen to happen
        page.state.item, page.state.page = undone["key"], -1
    page.say(f"Undone: {_edit_name(undone, next(iter(page.site.last_reports.values()), None))}.")


@action
def describe(page: Page, title: str, recipe: str, dataset: str = "", created: float | None = None) -> None:
    found = current_dataset(page, dataset, created)
    found.describe(title=title.strip() or found.name, recipe=get_recipe(recipe).name)


@action
def delete(page: Page, dataset: str = "", created: float | None = None) -> None:
    page.studio.datasets.library.delete(current_dataset(page, dataset, created).name)
    choose(page, "")


@action
def download(page: Page, dataset: str = "", created: float | None = None) -> None:
    draft, found, datasets = read_draft(page), current_dataset(page, dataset, created), page.studio.datasets
    path = unused_path(page.site.scratch, f"{found.name}-cleaned", ".zip")

    def work(progress: Progress) -> None:
        report = datasets.report(found, draft.recipe, draft.settings, progress)
        if isinstance(report, PictureReport) and report.count:
            write_cleaned(report, path, progress)
        elif isinstance(report, ConversationListing) and report.count and not report.sees:
            report.write_rows(path)
        else:
            raise InputError("There are no examples to download yet.")

    def then(page: Page, _: None) -> None:
        page.download = page.links.file(path, f"{found.name}-cleaned.zip")

    page.follow("import", in_background(Job(work, "Writing the ZIP")), then)
