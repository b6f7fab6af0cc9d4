"""All that the studio takes from Gradio beyond its documented interface.

pyproject.toml therefore holds Gradio to one minor version. Before raising that, check this file against the new
source, with such uses in the browser: `data-tab-id` and the path `app_id` in static/studio.js, and the upload path in
static/uploads.js. ui/forms/editor.py, static/editor.js, static/forms.css and static/labelling.css depend on how the
components are built, and static/boxes/ on `gr.HTML` leaving its elements alone while its template stays the same.
The tests in tests/ui and tests/browser exercise all of them.
"""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from gradio import Blocks, component_meta, networking, tunneling
from gradio.context import LocalContext
from gradio.renderable import Renderable
from starlette.requests import HTTPConnection, Request
from starlette.responses import Response

# Gradio's own HTTP routes, as patterns of "METHOD path", by what they are needed for.
LOGIN_ROUTES = r"(GET|HEAD) /|GET /(assets/.+|static/.+|theme\.css|favicon\.ico|gradio_api/startup-events)|POST /login"
PAGE_ROUTES = r"GET /(config|gradio_api/(info|app_id|heartbeat/[^/]+))|POST /gradio_api/component_server"
UPLOAD_AND_API_ROUTES = r"\w+ /gradio_api/(upload|upload_progress|file=.+|queue/(join|data)|call/.+|cancel|reset)"

TUNNEL_PROGRAM: str = tunneling.BINARY_FILENAME


def has_logins(request: HTTPConnection) -> bool:
    return request.app.auth is not None


def _login_cookies(request: HTTPConnection) -> dict[str, str | None]:
    names = (f"access-token-{kind}{request.app.cookie_id}" for kind in ("", "unsecure-"))
    return {name: request.cookies.get(name) for name in names}


def signed_in_as(request: HTTPConnection) -> str | None:
    return next(filter(None, map(request.app.tokens.get, _login_cookies(request).values())), None)


def end_login(request: HTTPConnection, response: Response) -> None:
    """Gradio's /logout ends every login of that name or, if asked for one, leaves it valid over plain HTTP."""
    for name, token in _login_cookies(request).items():
        request.app.tokens.pop(token, None)
        response.delete_cookie(name)


def is_upload(path: Path, uploads: Path) -> bool:
    """Gradio puts each file that it receives into a folder of its own."""
    return path.parent.parent == uploads and path.is_file()


def open_tunnel(host: str, port: int) -> str:
    """Returns the public address."""
    return networking.setup_tunnel(host, port, secrets.token_urlsafe(32), None, None)


def close_tunnel(port: int) -> None:
    for tunnel in tunneling.CURRENT_TUNNELS:
        if tunnel.local_port == port:
            tunnel.kill()


async def session_of(request: Request) -> str:
    """Of a call to a component's server function. An event listener finds the same in `request.session_hash`."""
    return str((await request.json()).get("session_hash", ""))


@contextmanager
def without_type_stubs() -> Iterator[None]:
    """Gradio would write a .pyi file beside the source of each component that is defined, at every launch."""
    write, component_meta.create_or_modify_pyi = component_meta.create_or_modify_pyi, lambda *_: None
    try:
        yield
    finally:
        component_meta.create_or_modify_pyi = write


def _render_and_keep_listeners(renderable: Renderable, *values: Any) -> None:
    """Gradio would delete the last render's at once, and answer with an error the events that are on their way."""
    session = LocalContext.blocks_config.get()
    for listener in session.fns.values() if session else ():
        if listener.rendered_in is renderable:
            listener.rendered_in = None
    renderable.apply(*values)


def adjust_renders(blocks: Blocks) -> None:
    for listener in blocks.fns.values():
        if listener.renderable:
            listener.fn = partial(_render_and_keep_listeners, listener.renderable)
            # `gr.render` lacks this argument. An editor inside one would keep uploading itself without it.
            listener.show_progress_on = []
