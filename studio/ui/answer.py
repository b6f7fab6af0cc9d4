"""Answers a browser: does what it asked, then renders the tab that it is on."""

import inspect
import logging
from collections.abc import Callable
from typing import Any

from studio.errors import InputError, StudioError, explain
from studio.files import digest_of
from studio.pages import environment
from studio.ui.access import Role
from studio.ui.page import ACTIONS, VIEWER_ACTIONS, Page, Site, ViewState
from studio.ui.views import data, monitor, runs, strip, train, use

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


def _told(page: Page, error: Exception) -> str:
    """Errors from below can name this computer's paths, which are no business of a viewer's."""
    return explain(error) if page.owner or isinstance(error, InputError) else "That cannot be shown just now."


def _render(name: str, view: View, page: Page) -> str:
    template = environment("studio.ui").get_template
    try:
        html = template(f"{name}.html").render(view(page), state=page.state, job=page.job, owner=page.owner)
    except Exception as error:
        if not isinstance(error, StudioError):
            log.exception("The %s view failed", name)
        html = template("problem.html").render(problem=_told(page, error), state=page.state)
    return html.encode(errors="replace").decode()  # a file name need not be valid Unicode


def _act(page: Page, name: str, arguments: dict[str, Any]) -> None:
    try:
        inspect.signature(ACTIONS[name]).bind(page, **arguments)
    except (KeyError, TypeError):
        raise InputError("The studio does not know that request. Reload the page.") from None
    if not page.owner and ACTIONS[name] not in VIEWER_ACTIONS:
        raise InputError("A viewer can watch, but change nothing.")
    ACTIONS[name](page, **arguments)


def answer(site: Site, message: dict[str, Any], role: Role) -> dict[str, Any]:
    page = Page(site, ViewState.read(message.get("state")), role)
    if not page.owner:
        page.state.jobs = {}  # collecting one would hand over the owner's result
    try:
        if message.get("action"):
            _act(page, message["action"], message.get("arguments") or {})
        page.collect_jobs()
    except Exception as error:
        if not isinstance(error, StudioError):
            log.exception("The action %s failed", message.get("action"))
        page.say(_told(page, error), "error")
    if page.state.tab not in (TABS if page.owner else VIEWER_TABS):
        page.state.tab = "data" if page.owner and not site.studio.store.training() else "monitor"
    views = {page.state.tab: TABS[page.state.tab], "strip": strip.view}
    rendered = {name: _render(name, view, page) for name, view in views.items()}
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
    }
