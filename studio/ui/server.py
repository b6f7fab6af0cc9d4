"""Builds the Gradio app and serves it on loopback."""

import logging
import secrets
import socket
import sys
import time
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import resources
from pathlib import Path
from typing import Any

import gradio as gr
from starlette.middleware import Middleware
from starlette.routing import Route

from studio.errors import InputError
from studio.service import Studio
from studio.ui import links
from studio.ui.answer import TABS, answer
from studio.ui.guard import SameOriginOnly
from studio.ui.page import Site
from studio.ui.scratch import launch_folder

STATIC = Path(__file__).parent / "static"
FIRST_PORT, PORTS_TRIED = 7860, 100


def build(site: Site) -> gr.Blocks:
    def ask(message: dict[str, Any]) -> dict[str, Any]:
        return answer(site, message)

    plotly = site.links.file(Path(str(resources.files("plotly"))) / "package_data" / "plotly.min.js")
    scripts = "\n".join((STATIC / f"{name}.js").read_text("utf-8") for name in ("patch", "plot", "uploads", "studio"))
    plain: dict[str, Any] = {"apply_default_css": False, "elem_classes": "host"}
    blocks = gr.Blocks(title="Diptych", analytics_enabled=False, fill_width=True)
    with blocks:
        gr.HTML(
            html_template='<header data-view="strip"></header><div id="toasts" role="status"></div>',
            js_on_load=f"const PLOTLY = '{plotly}';\n{scripts}",
            server_functions=[ask],
            **plain,
        )
        with gr.Tabs(elem_id="tabs"):
            for name in TABS:
                with gr.Tab(name.capitalize(), id=name, render_children=True):
                    gr.HTML(html_template=f'<section data-view="{name}"></section>', js_on_load=None, **plain)
    return blocks


def free_port(first: int) -> int:
    if not 1 <= first <= 65535:
        raise InputError(f"--port must be from 1 to 65535; got {first}.")
    for port in range(first, min(first + PORTS_TRIED, 65536)):
        with socket.socket() as probe:
            if sys.platform != "win32":  # there the option would let two servers take one port
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
            return port
    raise InputError(f"Ports {first} to {first + PORTS_TRIED - 1} are all busy. Choose another with --port.")


@contextmanager
def running(studio: Studio, port: int | None = None, share: bool = False) -> Iterator[str]:
    """Serves the studio for the length of the block, and gives its local address."""
    with launch_folder(studio.workspace) as folder:
        site = Site(studio, links.Links(folder / "made"), folder / "uploads", folder / "scratch")
        blocks, login = build(site), ("owner", secrets.token_urlsafe(12)) if share else None
        _, local, public = blocks.launch(
            server_name="127.0.0.1",
            server_port=free_port(FIRST_PORT if port is None else port),
            share=share,
            auth=login,
            prevent_thread_lock=True,
            quiet=True,
            ssr_mode=False,
            run_history=False,
            enable_monitoring=False,
            footer_links=[],
            favicon_path=STATIC / "icon.svg",
            theme=gr.themes.Base(
                primary_hue="orange", neutral_hue="stone", font=["system-ui", "sans-serif"], font_mono=["monospace"]
            ),
            css_paths=STATIC / "studio.css",
            app_kwargs={
                "routes": [Route(links.ROUTE, site.links.serve)],
                "middleware": [Middleware(SameOriginOnly, shared=share)],
            },
        )
        try:
            if login:
                print(
                    f"Public link: {public or 'none; the tunnel could not be opened'}\n"
                    f"Sign in as {login[0]} with {login[1]}"
                )
            yield local
        finally:
            blocks.close(verbose=False)


def serve(studio: Studio, port: int | None, browser: bool, share: bool) -> None:
    studio.workspace.root.mkdir(parents=True, exist_ok=True)
    layout = "%(asctime)s %(name)s %(message)s"
    logging.basicConfig(
        filename=studio.workspace.root / "studio.log", encoding="utf-8", level=logging.WARNING, format=layout
    )
    with running(studio, port, share) as address:
        print(f"Diptych is at {address}\nKeep this window open; Ctrl+C saves any training and closes.", flush=True)
        studio.device()
        studio.continue_queue()
        if browser:
            webbrowser.open(address)
        try:
            while True:
                time.sleep(0.5)
        except KeyboardInterrupt:
            print("Closing...", flush=True)
            studio.close()
