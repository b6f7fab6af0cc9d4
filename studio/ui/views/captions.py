"""The Data tab's captions: Caption all, reading them in turn, and their words."""

from typing import Any

from studio.data.pictures.caption_edits import tidied
from studio.data.pictures.caption_words import counts
from studio.data.pictures.model import Item, PictureReport
from studio.data.report import some
from studio.data.source import own_names
from studio.errors import InputError
from studio.files import readable_size
from studio.models.captioning.defaults import SMALL, default_for
from studio.models.captioning.wording import PURPOSES, STYLES
from studio.progress import Progress
from studio.service.captioning import WHICH, Captioned
from studio.text import plural
from studio.ui.draft import read_draft
from studio.ui.page import Page, action
from studio.ui.views.examples import UNCAPTIONED, UNCHECKED, counts_tags, filters_of, held_out_keys
from studio.ui.views.named import current_dataset, named_dataset

TERMS_SHOWN = 100
_WHICH = {
    "missing": "Those without a caption",
    "unchecked": "Those without one, or unchecked",
    "all": "All, written anew",
}


def _waiting(page: Page) -> str:
    run = page.studio.store.training()
    return f"It waits until {run.name} is done. To caption now, stop that run and resume it afterwards." if run else ""


def progress_note(page: Page) -> str:
    """The line under the progress bar."""
    if not (job := page.job("caption")):
        return ""
    if job.text:
        return f"“{job.text}”"
    return (not job.started and _waiting(page)) or "The captions appear when all are written, or on Cancel."


def _form(page: Page, report: PictureReport) -> dict[str, Any]:
    from studio.models import download, pretrained  # the hub's client is slow to import

    usable, device = report.usable, page.studio.device()
    reach = {name: sum(map(wanted, usable)) for name, wanted in WHICH.items()}
    offered = [name for name in WHICH if reach[name] and (name != "unchecked" or reach[name] > reach["missing"])]
    notes = ["What a caption leaves out is what the trigger word comes to mean."]
    if default := device and default_for(device.kind, device.total_bytes):
        short = default.name.rpartition("/")[2]
        if not download.cached(default.name, pretrained.CONFIG):
            notes.append(
                f"Unless you name a model, {short} is downloaded first ({readable_size(default.download_bytes)})."
            )
        if default == SMALL:
            notes.append("The default model is small and makes mistakes, so read its captions.")
    else:
        notes.append("A model that is not on this computer is downloaded first.")
    return {
        "purposes": {name: words for name, words in PURPOSES.items() if report.paired or name != "instruction"},
        "styles": STYLES,
        "which": {name: f"{_WHICH[name]} ({reach[name]:,})" for name in offered},
        "model": default and default.name,
        "notes": [*notes, _waiting(page)],
    }


def _words(report: PictureReport, tags: bool) -> dict[str, Any]:
    found, noun = counts(report.items, tags), "tag" if tags else "word"
    which = f"The {TERMS_SHOWN} commonest of " if len(found) > TERMS_SHOWN else ""
    sentence = f"{which}{plural(len(found), noun)}, with the number of pictures. Click one to see those."
    return {"counts": found[:TERMS_SHOWN], "counted": sentence if found else "There are no captions yet."}


def view(page: Page, report: PictureReport) -> dict[str, Any]:
    shown: dict[str, Any] = {"tags": (tags := counts_tags(page, report))}
    if page.state.captioning:
        shown |= _form(page, report)
    if page.state.counting:
        shown |= _words(report, tags)
    return shown


@action
def start(
    page: Page,
    purpose: str = "general",
    style: str = "sentence",
    which: str = "missing",
    model: str = "",
    question: str = "",
    dataset: str = "",
    created: float | None = None,
) -> None:
    found, state = current_dataset(page, dataset, created), page.state
    if (earlier := page.job("caption")) and not earlier.finished.is_set():
        raise InputError("Captions are being written already.")
    # Not `which`: to write all anew should be chosen each time.
    state.caption_options = {"purpose": purpose, "style": style, "model": model, "question": question}
    question = question if style == "question" else ""
    job = page.studio.caption(found, style=style, purpose=purpose, question=question, model=model, which=which)

    def then(page: Page, done: Captioned) -> None:
        state = page.state
        reasons = some([f"{name} ({reason})" for name, reason in done.left_out.items()])
        page.say(f"{done.sentence} Left out: {reasons}." if reasons else done.sentence, "kept" if reasons else "done")
        if state.dataset == found.name and done.captions:
            # The selected picture stays, as its caption may be half typed, and so must be among those shown.
            editing = page.studio.datasets.examples(found, Progress())
            selected = editing and editing.items.get(state.item)
            showing = "all" if isinstance(selected, Item) and not selected.captioned_by else UNCHECKED
            state.captioning, state.showing, state.page = False, showing, -1 if state.item else 0

    page.follow("caption", job, then)


def save(page: Page, dataset: str, key: str, text: str, created: float | None) -> None:
    """Each line is a caption. Words that a model wrote count as accepted."""
    try:
        found = named_dataset(page, dataset, created)
    except InputError as error:
        raise InputError(f"{error} This caption was not saved: {text}") from None
    datasets, (caption, *others) = page.studio.datasets, tidied(text.split("\n"))
    editing = datasets.examples(found, Progress())
    if not isinstance(item := editing and editing.items.get(key), Item):
        raise InputError(f"{own_names(key)} is no longer in the dataset, so this caption was not saved: {text}")
    if tidied(item.captions) != (caption, *others):
        more = {"alternatives": others} if others or item.alternatives else {}
        datasets.edit(found, {"op": "caption", "key": key, "text": caption, **more})
    elif item.captioned_by:
        datasets.edit(found, {"op": "accept_captions", "keys": [key]})


@action
def move(page: Page, dataset: str, key: str, step: int, text: str | None = None, created: float | None = None) -> None:
    """Saves the text, if there is one, and selects the next picture or the one before."""
    if text is not None:
        save(page, dataset, key, text, created)
    found, draft, state = current_dataset(page, dataset, created), read_draft(page), page.state
    if not isinstance(
        report := page.studio.datasets.report(found, draft.recipe, draft.settings, Progress()), PictureReport
    ):
        return
    keys = [item.key for item in report.items]
    at, shown = keys.index(key) if key in keys else -1, filters_of(page, report, report.items, held_out_keys(report))
    to_do = state.showing in (UNCHECKED, UNCAPTIONED)  # a picture leaves these as it is done
    if step < 0:
        ahead, among = keys[: max(at, 0)][::-1], report.items if to_do else shown.get(state.showing) or report.items
    elif to_do and (shown[state.showing] or text is not None):
        ahead, among = keys[at + 1 :] + keys[: max(at, 0)], shown[state.showing]
    else:
        ahead, among = keys[at + 1 :], shown.get(state.showing) or report.items
    wanted = {item.key for item in among}
    state.item, state.page = next((one for one in ahead if one in wanted), key), -1
    if state.item == key:
        page.say("That is the first one." if step < 0 else "That was the last one.")
        if to_do and not among:
            state.showing = "all"


@action
def accept_all(page: Page, dataset: str = "", created: float | None = None) -> None:
    found, datasets = current_dataset(page, dataset, created), page.studio.datasets
    editing = datasets.examples(found, Progress())
    keys = [key for key, item in editing.items.items() if not item.excluded] if editing else []
    count = datasets.edit(found, {"op": "accept_captions", "keys": keys}, even_if_idle=False)
    page.state.showing, page.state.page = "all", -1 if page.state.item else 0
    page.say(f"{plural(count, 'caption')} accepted.")


@action
def rename(
    page: Page,
    find: str,
    text: str = "",
    tags: bool = False,
    removing: str = "",
    dataset: str = "",
    created: float | None = None,
) -> None:
    noun = "tag" if tags else "word"
    if not (removing or text.strip()):
        raise InputError(f"Type the {noun}'s new name, or press Remove.")
    change = {"op": f"rename_{noun}", "find": find, "text": "" if removing else text}
    count = page.studio.datasets.edit(current_dataset(page, dataset, created), change, even_if_idle=False)
    page.say(f"{plural(count, 'caption')} changed." if count else f"No caption has the whole {noun} “{find}”.")
    if count:
        page.state.term = "" if removing else text.strip().lower()
