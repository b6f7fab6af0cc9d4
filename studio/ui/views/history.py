"""A run's tries on the Use tab: the one on show, and all that came before."""

import time
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

from studio.data.library import Upload
from studio.engine.worker import Job
from studio.errors import InputError
from studio.runs import history
from studio.runs.folder import Run
from studio.runs.history import Entry, Result
from studio.runs.outputs import how_made
from studio.service import results
from studio.service.recording import stream_zip
from studio.text import plural
from studio.ui import pictures
from studio.ui.page import Page, action, paged
from studio.ui.views.named import named_run

ENTRIES_A_PAGE = 12


def entry_of(run: Run, id: str) -> Entry | None:
    with suppress(InputError):
        return history.read_entry(run, id) if id else None
    return None


def inputs_of(entry: Entry) -> str | list[Upload]:
    """To try them again."""
    return [(one.name, entry.path(one.file)) for one in (*entry.inputs, *entry.matched_inputs)] or entry.text


def answer_of(entry: Entry) -> str:
    return entry.path(entry.results[0].file).read_text("utf-8")


def turns(entry: Entry) -> list[str]:
    """The conversation up to and with its answer."""
    return [*entry.options.get("earlier", ()), entry.text, answer_of(entry)]


def step_text(entry: Entry) -> str:
    return "Checkpoints by strength" if entry.step is None else f"Step {entry.step:,}"


def title(entry: Entry) -> str:
    return f"{time.strftime('%H:%M:%S', time.localtime(entry.created))}, {step_text(entry).lower()}"


def caption(entry: Entry, result: Result) -> str:
    """What sets one of an entry's pictures apart from the others."""
    words = [one.name for one in entry.inputs if one.file == result.input] if len(entry.inputs) > 1 else []
    for key, form in (("prompt", "{}"), ("seed", "seed {}")):
        if any(other.options.get(key) != result.options.get(key) for other in entry.pictures):
            words.append(form.format(result.options.get(key)))
    return ", ".join(words)


def _on_show(page: Page, run: Run, entry: Entry) -> dict[str, Any]:
    def link(result: Result) -> str:
        return page.links.file(entry.path(result.file), PurePosixPath(result.name).name)

    found = entry.pictures
    picture = found[page.state.picked if 0 <= page.state.picked < len(found) else 0] if found else None
    options, recipe = (picture and picture.options) or entry.options, results.recipe_of(run)
    return {
        "entry": entry,
        "answer": answer_of(entry) if "text" in recipe.trial.outputs else None,
        "picture": picture and link(picture),
        "made": how_made(entry.path(picture.file)) if picture and picture.file.endswith(".png") else None,
        "files": {result.name: link(result) for result in entry.results if result not in found},
        "inputs": {one.name: link(one) for one in entry.inputs if picture and one.file == picture.input},
        "more_inputs": {
            number: page.links.file(entry.path(file), PurePosixPath(file).name)
            for number, file in (picture.more_inputs if picture else {}).items()
        },
        "zip": len(entry.results) > 1
        and page.links.zipped(entry.folder, lambda: stream_zip(entry), f"{run.name}-results.zip"),
        "settings": {
            info.title: options[info.key]
            for info in recipe.apply_options.infos()
            if info.key != "earlier" and options.get(info.key) not in (None, "", [], info.default)
        },
    }


def view(page: Page, run: Run) -> dict[str, Any]:
    def tile(entry: Entry) -> dict[str, Any]:
        found, count = entry.pictures, len(entry.inputs)
        words = plural(count, "picture") if count > 1 else entry.inputs[0].name if count else entry.text
        return {
            "entry": entry,
            "title": "Quick look" if entry.live else step_text(entry),
            "words": words or (found and found[0].options.get("prompt")) or "",
            "picture": found and pictures.tile(page.links, entry.path(found[0].file)),
        }

    entry, entries = entry_of(run, page.state.tried), paged(history.heads(run), page.state.history_page, ENTRIES_A_PAGE)
    return {"shown": entry and _on_show(page, run, entry), "entries": entries, "tiles": [*map(tile, entries["shown"])]}


def show_when_done(page: Page, job: Job[Entry], created: float) -> None:
    """`created` is its run's, which the browser may have left by then."""

    def show(page: Page, entry: Entry) -> None:
        state = page.state
        if created in state.run_created.values():
            state.tried, state.versus, state.picked, state.history_page = entry.id, "", 0, 0

    page.follow(f"try-{job.id}", job, show, patience=0)


@action
def reopen(page: Page, entry: str) -> None:
    page.state.tried, page.state.versus, page.state.picked = entry, "", 0
    page.state.reopened += 1


@action
def delete(page: Page, run: str, created: float, entry: str) -> None:
    history.delete_entry(named_run(page, run, created), entry)
    page.state.tried = page.state.versus = ""
