"""Builds the Gradio app and serves it."""

import gc
import logging
import socket
import sys
import time
import webbrowser
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import resources
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import gradio as gr
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Route

from studio.errors import InputError
from studio.service import Studio
from studio.ui import links
from studio.ui.access import ROLES, SIGN_OUT, Logins, role_of, sign_out
from studio.ui.answer import TABS, answer
from studio.ui.api import add_endpoints
from studio.ui.forms.bridge import PLAIN, view
from studio.ui.forms.data import data_tab
from studio.ui.forms.train import TrainForm
from studio.ui.forms.use import UseForm
from studio.ui.gradio_internals import adjust_renders, session_of
from studio.ui.guard import LOOPBACK, Gate
from studio.ui.page import Site
from studio.ui.scratch import launch_folder
from studio.ui.tunnel import Tunnel

STATIC = Path(__file__).parent / "static"
FIRST_PORT, PORTS_TRIED = 7860, 100
FORMS = {"data": data_tab, "train": TrainForm, "use": UseForm}
_SCRIPTS = (
    "patch",
    "plot",
    "uploads",
    "drafts",
    "keys",
    "captions",
    "forms",
    "editor",
    "framing",
    "labelling",
    "studio",
)


def build(site: Site) -> gr.Blocks:
    async def ask(message: dict[str, Any], request: gr.Request) -> dict[str, Any]:
        sent: Any = request  # a server function is handed Starlette's own
        return await run_in_threadpool(answer, site, message, role_of(sent) or "viewer", await session_of(sent))

    scripts = "\n".join((STATIC / f"{name}.js").read_text("utf-8") for name in _SCRIPTS)
    blocks = gr.Blocks(title="Diptych", analytics_enabled=False, fill_width=True)
    with blocks:
        gr.HTML(
            html_template='<header data-view="strip"></header><div id="toasts" role="status"></div>',
            js_on_load=scripts,
            server_functions=[ask],
            **PLAIN,
        )
        with gr.Tabs(elem_id="tabs"):
            for name in TABS:
                with gr.Tab(name.capitalize(), id=name, render_children=True):
                    FORMS[name](site) if name in FORMS else view(name)
        add_endpoints(site)
    adjust_renders(blocks)
    return blocks


def _own_routes(site: Site) -> list[Route]:
    def plotly(_: Request) -> Response:
        path = str(resources.files("plotly") / "package_data" / "plotly.min.js")
        return FileResponse(path, media_type="text/javascript", headers={"Cache-Control": "private, max-age=86400"})

    def file(request: Request) -> Response:
        return site.links[role_of(request) or "viewer"].serve(request.path_params["token"])

    return [Route("/diptych/plotly.js", plotly), Route(links.ROUTE, file), Route(SIGN_OUT, sign_out, methods=["POST"])]


def free_port(host: str, first: int) -> int:
    if not 1 <= first <= 65535:
        raise InputError(f"--port must be from 1 to 65535; got {first}.")
    for port in range(first, min(first + PORTS_TRIED, 65536)):
        with socket.socket() as probe:
            if sys.platform != "win32":  # there the option would let two servers take one port
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                probe.bind((host, port))
            except OSError:
                continue
            return port
    raise InputError(f"No port from {first} to {first + PORTS_TRIED - 1} is free on {host}. Check --port and --host.")


@contextmanager
def _fewer_full_collections() -> Iterator[None]:
    """With a large dataset open, one takes half a second, and by default every other edit would wait for one."""
    young, middle, old = gc.get_threshold()
    gc.set_threshold(young, middle, 1000)
    try:
        yield
    finally:
        gc.set_threshold(young, middle, old)


@contextmanager
def running(
    studio: Studio, port: int | None = None, share: bool = False, host: str = LOOPBACK[0], models: Sequence[Path] = ()
) -> Iterator[Site]:
    """Serves the studio for the length of the block. If others can reach it, with logins and confined."""
    if missing := [folder for folder in models if not folder.expanduser().is_dir()]:
        raise InputError(*(f"--models names {folder}, which is not a folder." for folder in missing))
    logins = Logins() if share or host not in LOOPBACK else None
    if logins:
        studio.boundary.confine([studio.workspace.root, *models])
    port = free_port(host, FIRST_PORT if port is None else port)
    with launch_folder(studio.workspace) as folder, _fewer_full_collections():
        shown = {role: links.Links(folder / role) for role in ROLES}
        site = Site(
            studio, shown, folder / "uploads", folder / "scratch", logins, [f.expanduser().absolute() for f in models]
        )
        blocks = build(site)
        _, site.address, _ = blocks.launch(
            server_name=host,
            server_port=port,
            share=False,
            auth=logins.check if logins else None,  # type: ignore[arg-type]
            auth_message="Diptych. Sign in as <b>owner</b> or <b>viewer</b>.",
            prevent_thread_lock=True,
            quiet=True,
            ssr_mode=False,
            mcp_server=False,
            pwa=False,
            run_history=False,
            enable_monitoring=False,
            footer_links=[],
            favicon_path=STATIC / "icon.svg",
            theme=gr.themes.Base(
                primary_hue="orange", neutral_hue="stone", font=["system-ui", "sans-serif"], font_mono=["monospace"]
            ),
            css_paths=[STATIC / f"{name}.css" for name in ("studio", "forms", "framing", "labelling")],
            app_kwargs={"routes": _own_routes(site), "middleware": [Middleware(Gate)]},
        )
        site.tunnel = Tunnel(urlsplit(site.address).hostname or host, port) if share else None
        try:
            yield site
        finally:
            if site.tunnel:
                site.tunnel.close()
            blocks.close(verbose=False)


def serve(studio: Studio, port: int | None, browser: bool, share: bool, host: str, models: Sequence[Path]) -> None:
    studio.workspace.root.mkdir(parents=True, exist_ok=True)
    log, layout = studio.workspace.root / "studio.log", "%(asctime)s %(name)s %(message)s"
    logging.basicConfig(filename=log, encoding="utf-8", level=logging.WARNING, format=layout)
    with running(studio, port, share, host, models) as site:
        try:
            print(f"Diptych is at {site.address}\nKeep this window open; Ctrl+C saves any training and closes.")
            if site.logins:
                for name, password in site.logins.passwords.items():
                    print(f"  Sign in as {name:<6} with {password}")
            sys.stdout.flush()
            if browser:
                webbrowser.open(site.address)
            time.sleep(1)  # importing torch would hold up the first page
            studio.device()
            studio.continue_queue()
            while True:
                time.sleep(0.5)
        except KeyboardInterrupt:
            print("Closing...", flush=True)
            studio.close()
