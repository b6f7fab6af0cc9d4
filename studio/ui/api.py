"""Named endpoints for `gradio_client`. The gate lets only the owner reach them."""

import functools
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gradio as gr
from gradio.events import api

from studio.errors import StudioError, explain
from studio.files import link_or_copy, remove
from studio.service.results import download_name, write_bundle
from studio.ui.page import Site

Json = dict[str, Any]


def _explained(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        try:
            return function(*arguments)
        except (StudioError, OSError) as error:
            raise gr.Error(explain(error), print_exception=False) from None

    return call


def add_endpoints(site: Site) -> None:
    """Inside the Blocks. Each function's name and docstring are what a client sees."""
    studio = site.studio

    def upload(files: list[gr.FileData], title: str = "Upload", recipe: str = "pairs") -> str:
        """Makes a dataset of pictures or a ZIP, and gives its name."""
        sent: list[Any] = files  # they arrive as plain dictionaries
        uploads = site.uploaded([[Path(file["path"]).name, file["path"]] for file in sent])
        try:
            return studio.datasets.create(title, recipe, uploads).name
        finally:
            for _, path in uploads:
                remove(path)

    def plan(preset: str, dataset: str = "", settings: Json | None = None) -> Json:
        """A dry run. With no dataset, on the sample."""
        return studio.plan(preset, dataset or None, settings).as_json()

    def start(preset: str, dataset: str = "", settings: Json | None = None) -> str:
        """Queues a run, and gives its name."""
        return studio.start(preset, dataset or None, settings).name

    def poll(run: str) -> Json:
        """The run's status, step, held-out figures and verdict."""
        return studio.summary(run)

    def stop(run: str) -> Json:
        """Stops the run at a checkpoint, and gives the same as poll once it has."""
        studio.stop(run)
        return studio.wait(run)

    def resume(run: str, settings: Json | None = None) -> str:
        """Continues a run, or extends it when given more steps."""
        return studio.resume(run, settings).name

    def download(run: str, format: str = "", precision: str = "") -> gr.FileData:
        """A verified export of the recommended checkpoint: its file, or a ZIP if it is a folder."""
        export = (job := studio.export(run, format or None, precision=precision or None)).result()
        # The one place that Gradio serves files from.
        path = site.uploads / uuid.uuid4().hex / download_name(studio.run(job.run), export)
        path.parent.mkdir(parents=True)
        if export.is_one_file:
            link_or_copy(export.path, path)
        else:
            write_bundle(export, path)
        return gr.FileData(path=str(path), orig_name=path.name)

    for function in (upload, plan, start, poll, stop, resume, download):
        api(_explained(function), api_name=function.__name__, concurrency_limit=4)
