"""Answers a browser: does what it asked, then renders the tab that it is on."""

import inspect
import logging
import time
from collections.abc import Callable
from typing import Any

import jinja2

from studio.errors import InputError, StudioError, explain
from studio.files import digest_of, readable_size
from studio.text import duration, plural
from studio.ui.page import ACTIONS, Page, Site, ViewState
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

# Escaping is on everywhere, which is what keeps file names and captions text.
_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("studio.ui"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {
    "duration": duration,
    "plural": plural,
    "size": readable_size,
    "number": lambda value: f"{value:,}",
    "figure": lambda value: f"{value:.3g}" if abs(value) < 100 else f"{value:,.0f}",
    "date": lambda seconds: time.strftime("%d %b, %H:%M", time.localtime(seconds)),
}


def _render(name: str, view: View, page: Page) -> str:
    try:
        html = _templates.get_template(f"{name}.html").render(view(page), state=page.state, job=page.job)
    except Exception as error:
        if not isinstance(error, StudioError):
            log.exception("The %s view failed", name)
        html = _templates.get_template("problem.html").render(problem=explain(error))
    return html.encode(errors="replace").decode()  # a file name need not be valid Unicode


def _act(page: Page, name: str, arguments: dict[str, Any]) -> None:
    try:
        inspect.signature(ACTIONS[name]).bind(page, **arguments)
    except (KeyError, TypeError):
        raise InputError("The studio does not know that request. Reload the page.") from None
    ACTIONS[name](page, **arguments)


def answer(site: Site, message: dict[str, Any]) -> dict[str, Any]:
    page = Page(site, ViewState.read(message.get("state")))
    try:
        if message.get("action"):
            _act(page, message["action"], message.get("arguments") or {})
        page.collect_jobs()
    except Exception as error:
        if not isinstance(error, StudioError):
            log.exception("The action %s failed", message.get("action"))
        page.say(explain(error), "error")
    if page.state.tab not in TABS:
        page.state.tab = "monitor" if site.studio.store.training() else "data"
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
