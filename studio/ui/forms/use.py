"""The Use tab's components, built from what the run's recipe declares of how it is tried."""

from typing import Any

import gradio as gr

from studio.service import results
from studio.ui.forms.bench import Bench
from studio.ui.forms.bridge import QUIET, act, form, page_of, view
from studio.ui.forms.pictures import PictureTrial
from studio.ui.forms.talk import TextTrial
from studio.ui.page import Page, Site
from studio.ui.views import use


def _dropdown(label: str, **options: Any) -> gr.Dropdown:
    return gr.Dropdown(label=label, container=False, filterable=False, interactive=True, scale=0, **options)


class UseForm:
    def __init__(self, site: Site) -> None:
        self.site = site
        with gr.Column(elem_id="use"):
            with gr.Row(elem_classes=["line", "heading"]):
                heading = view("use")
                self.checkpoint = _dropdown("Checkpoint", min_width=250, elem_classes="needs-form")
                with gr.Row(elem_id="export", elem_classes=["line", "needs-form"]):
                    self.format = _dropdown("Format", min_width=175)
                    self.precision = _dropdown("Precision", min_width=90)
                    self.export = gr.Button("Export", scale=0, min_width=0)
                    view("use_download")
            view("use_notes")
            with gr.Column(elem_classes="needs-form"):
                form(site, heading.change, self.fill)
            view("use_kept")
            view("use_jobs")
        latest: dict[str, Any] = QUIET | {"trigger_mode": "always_last", "preprocess": False}
        heading.select(self.list_checkpoints, outputs=self.checkpoint, **latest)
        heading.change(self.list_formats, outputs=[self.format, self.precision], **latest)
        self.format.input(self.list_formats, [self.format, self.precision], [self.format, self.precision], **latest)
        act(
            site, [self.checkpoint.input], lambda page, step: setattr(page.state, "checkpoint", step), [self.checkpoint]
        )

    def list_checkpoints(self, request: gr.Request) -> Any:
        page = page_of(self.site, request)
        return (
            gr.update(choices=use.checkpoints(run), value=use.shown_step(page, run))
            if (run := page.run())
            else gr.skip()
        )

    def list_formats(self, request: gr.Request, format: str = "", precision: str = "") -> Any:
        """With the precisions that the chosen one can be written in."""
        if not (run := page_of(self.site, request).run()):
            return gr.skip()
        settings = (recipe := results.recipe_of(run)).settings.parse_stored(run.record().settings)
        formats = recipe.formats(settings)
        chosen = next((one for one in formats if one.name == format), formats[0])
        wanted = precision if precision in chosen.precisions else chosen.precision_for(settings.export_precision)
        return (
            gr.update(choices=[(one.title, one.name) for one in formats], value=chosen.name),
            gr.update(choices=[*chosen.precisions], value=wanted),
        )

    def fill(self, page: Page) -> None:
        if not ((run := page.run()) and run.checkpoints()):
            return
        bench = Bench(page, run, self.checkpoint)
        with gr.Row(elem_id=f"form-{use.form_key(page, run)}", elem_classes=["card", "bench"]):
            trial = (TextTrial if "text" in bench.recipe.trial.outputs else PictureTrial)(bench)
            with gr.Column(elem_id="options"):
                with gr.Row(elem_classes="line"):
                    trial.add_buttons()
                bench.add_options()
        trial.listen()
        bench.keep_options()

        def export(page: Page, step: int, format: str, precision: str) -> None:
            use.export_of(page, bench.run, step, format, precision)

        act(self.site, [self.export.click], export, [self.checkpoint, self.format, self.precision])
