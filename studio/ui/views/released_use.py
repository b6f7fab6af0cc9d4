"""The Use tab's actions as a released program may call them, with the options in the page's state.

The tab itself uses none of these. `old_names.py` keeps each under the name that it was released with.
"""

from pathlib import Path
from typing import Any

from studio.data.library import Upload
from studio.files import link_or_copy, safe_name, unused_path
from studio.runs.folder import Run
from studio.service import results
from studio.service.held_out import held_out_upload
from studio.ui.page import ACTIONS, Page
from studio.ui.views import history, use

RECORD, TRIED = "trial.json", "tried.json"


def _record(page: Page, inputs: str | list[Upload], options: dict[str, Any] | None = None, **how: Any) -> None:
    run, step = use.chosen(page)
    known = results.recipe_of(run).apply_options.model_fields
    typed = {key: value for key, value in page.state.options.items() if key in known}
    job = page.studio.tries.record(run, inputs, typed | (options or {}), step, **how)
    history.show_when_done(page, job, run.record().created)


def trial_view(page: Page, run: Run) -> dict[str, Any]:
    return history.view(page, run)


def change(page: Page, **options: str) -> None:
    page.state.options |= {key: str(value) for key, value in options.items()}


def adjust(page: Page, **options: str) -> None:
    change(page, **options)
    if page.state.tried:
        again(page)


def gathered(page: Page, files: list[list[str]]) -> list[Path]:
    folder, paths = page.new_folder(), []
    for name, path in page.site.uploaded(files):
        paths.append(unused_path(folder, safe_name(Path(name).stem), Path(name).suffix))
        link_or_copy(path, paths[-1])
    return paths


def receive(page: Page, files: list[list[str]], zone: str = "") -> None:
    _record(page, page.site.uploaded(files))


def send(page: Page, text: str) -> None:
    run = use.chosen(page)[0]
    if (last := history.entry_of(run, page.state.tried)) and results.recipe_of(run).trial.input == "conversation":
        _record(page, text, {"earlier": history.turns(last)}, follows=last.id)
    else:
        _record(page, text)


def again(page: Page, grid: bool = False) -> None:
    run = use.chosen(page)[0]
    if last := history.entry_of(run, page.state.tried):
        earlier = {key: value for key, value in last.options.items() if key == "earlier"}
        _record(page, history.inputs_of(last), earlier, grid=grid)
    elif results.recipe_of(run).trial.takes_pictures:
        _record(page, [held_out_upload(run, page.state.example, page.new_folder())[0]], grid=grid)
    else:
        _record(page, "", grid=grid)


def export(page: Page, format: str, precision: str = "") -> None:
    use.export_of(page, *use.chosen(page), format, precision)


ACTIONS.update({f"use.{one.__name__}": one for one in (change, receive, again, export)})
ACTIONS.update({f"trial.{one.__name__}": one for one in (send, again, adjust, receive)})
