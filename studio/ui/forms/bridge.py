"""Where Gradio's components meet the rendered views.

A view reaches the components by a signal, which is an event of the `gr.HTML` that holds it. A listener reaches
the views by leaving a function for its browser's next request.
"""

from collections.abc import Callable, Sequence
from typing import Any

import gradio as gr
from gradio.events import Dependency

from studio.ui.page import Page, Site

QUIET: dict[str, Any] = {
    "api_visibility": "private",  # what a program may call is in ui/api.py
    "concurrency_limit": None,  # a long job must not hold up another tab's
    "show_progress": "hidden",
    "show_progress_on": [],  # as for an input, ui/forms/editor.py says why
}
PLAIN: dict[str, Any] = {"apply_default_css": False, "elem_classes": "host"}
_REFRESH = "document.dispatchEvent(new Event('diptych-refresh'));"


def view(name: str) -> gr.HTML:
    """A place for the template of this name. A signal in the template fires the event that it names."""
    script = f"element.addEventListener('signal', ({{ detail }}) => trigger(...detail)); {_REFRESH}"
    return gr.HTML(html_template=f'<section data-view="{name}"></section>', js_on_load=script, **PLAIN)


def page_of(site: Site, request: gr.Request) -> Page:
    """For reading what the browser has selected. To change that, use `tell`."""
    return Page(site, site.window(request.session_hash).state.model_copy(deep=True), "owner")


def form(site: Site, signal: Any, fill: Callable[[Page], None]) -> None:
    """A place that `fill` puts components into, anew at each signal.

    The browser hands each new component's properties to whichever stood in its position, and one of another kind
    then fails and stops the page. So the forms take turns between two positions.
    """

    def render(request: gr.Request) -> None:
        (filled := site.window(request.session_hash).forms_filled)[fill] += 1
        places = [gr.Column(visible=turn == filled[fill] % 2) for turn in range(2)]
        with places[filled[fill] % 2]:
            fill(page_of(site, request))

    gr.render(triggers=[signal], show_progress="hidden")(render)


def tell(site: Site, request: gr.Request, action: Callable[[Page], None]) -> None:
    site.window(request.session_hash).pending.append(action)


def refresh(after: Dependency) -> Dependency:
    """Has the browser ask for its views at once, and not at its next poll."""
    after.then(None, js=f"() => {{ {_REFRESH} }}")
    return after


def act(
    site: Site, events: Sequence[Any], action: Callable[..., None], inputs: Sequence[Any] = (), **options: Any
) -> Dependency:
    """On each event, calls `action` with the page and the values that the inputs had on the screen."""

    def listener(request: gr.Request, *values: Any) -> None:
        tell(site, request, lambda page: action(page, *values))

    return refresh(gr.on(events, listener, [*inputs], preprocess=False, **QUIET | options))
