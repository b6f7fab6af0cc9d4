"""Answers a browser: does what it asked, then renders the tab that it is on."""

import inspect
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from studio.errors import InputError, StudioError, explain
from studio.files import digest_of
from studio.pages import environment
from studio.ui.access import Role
from studio.ui.page import ACTIONS, VIEWER_ACTIONS, Page, Site, ViewState, Window
from studio.ui.views import box_edits, data, monitor, released_use, runs, strip, train, use  # noqa: F401 (adds actions)

log = logging.getLogger(__name__)

View = Callable[[Page], dict[str, Any]]
TABS: dict[str, View] = {
    "data": data.view,
    "train": train.view,
    "monitor": monitor.view,
    "runs": runs.view,
    "use": use.view,
}

VIEWER_TABS = ("monitor", "runs")
# Where Gradio's components stand between a tab's rendered parts, each part has a template of its own.
PARTS = {
    "data": ("data", "data_photos", "data_checks"),
    "train": ("train", "train_methods", "train_own_files", "train_models", "train_plan", "train_notes"),
    "use": ("use", "use_download", "use_notes", "use_drop", "use_result", "use_jobs", "use_kept"),
}


def _told(page: Page, error: Exception) -> str:
    """Errors from below can name this computer's paths, which are no business of a viewer's."""
    return explain(error) if page.owner or isinstance(error, InputError) else "That cannot be shown just now."


def _render(name: str, view: View, page: Page) -> dict[str, str]:
    template, parts = environment("studio.ui").get_template, PARTS.get(name, (name,))
    try:
        shown = view(page) | {"state": page.state, "job": page.job, "owner": page.owner}
        rendered = {part: template(f"{part}.html").render(shown) for part in parts}
    except Exception as error:
        if not isinstance(error, StudioError):
            log.exception("The %s view failed", name)
        problem = template("problem.html").render(problem=_told(page, error), state=page.state)
        rendered = dict.fromkeys(parts, "") | {name: problem}
    # A file name need not be valid Unicode.
    return {part: html.encode(errors="replace").decode() for part, html in rendered.items()}


@contextmanager
def _reported(page: Page, what: object) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not isinstance(error, StudioError):
            log.exception("The action %s failed", what)
        page.say(_told(page, error), "error")


def _act(page: Page, name: str, arguments: dict[str, Any]) -> None:
    try:
        inspect.signature(ACTIONS[name]).bind(page, **arguments)
    except (KeyError, TypeError):
        raise InputError("The studio does not know that request. Reload the page.") from None
    if not page.owner and ACTIONS[name] not in VIEWER_ACTIONS:
        raise InputError("A viewer can watch, but change nothing.")
    ACTIONS[name](page, **arguments)


def answer(site: Site, message: dict[str, Any], role: Role, session: str = "") -> dict[str, Any]:
    page = Page(site, ViewState.read(message.get("state")), role)
    if not page.owner:
        page.state.jobs = {}  # collecting one would hand over the owner's result
    window = site.window(session) if page.owner else Window()
    acted = bool(message.get("action") or window.pending)
    receipt = box_edits.save(page, message.get("edits"))  # first, as they were made before the action
    while window.pending:
        with _reported(page, told := window.pending.popleft()):
            told(page)
    with _reported(page, message.get("action")):
        if message.get("action"):
            _act(page, message["action"], message.get("arguments") or {})
        page.collect_jobs()
    if page.state.tab not in (TABS if page.owner else VIEWER_TABS):
        page.state.tab = "data" if page.owner and not site.studio.store.training() else "monitor"
    rendered = _render(page.state.tab, TABS[page.state.tab], page) | _render("strip", strip.view, page)
    window.state = page.state
    digests, known = {name: digest_of(html)[:16] for name, html in rendered.items()}, message.get("known") or {}
    return {
        "views": {
            name: {"html": html, "digest": digests[name]}
            for name, html in rendered.items()
            if known.get(name) != digests[name]
        },
        "state": page.state.model_dump(),
        "messages": page.messages,
        "download": page.download,
        "busy": page.busy,
        "acted": acted,
        "edits": receipt,
    }
