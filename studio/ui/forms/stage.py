"""The pictures and the table of the entry that is on show."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gradio as gr

from studio.engine.worker import Job
from studio.files import read_csv
from studio.runs.history import Entry
from studio.ui import pictures
from studio.ui.forms.bench import Bench, Event, Updates
from studio.ui.page import Page
from studio.ui.views import history

_MOST_LETTERS = 32
_PATIENCE = 2
"""Seconds. A slower result comes by the view's signal, which takes a poll longer."""


def _width(header: str, cells: list[str]) -> str:
    """Gradio goes by the cells alone, and so breaks a class's name over a column of small numbers."""
    return f"{26 + 8 * min(max(map(len, [*header.split(), *cells]), default=0), _MOST_LETTERS)}px"


class Stage:
    def __init__(self, bench: Bench) -> None:
        self.bench, self._shown = bench, ("", 0, "")
        self.entry: Entry | None = None
        self.picked = 0
        large: dict[str, Any] = {"interactive": False, "visible": False, "min_width": 280}
        with gr.Row(elem_id="large"):
            self.single = gr.Image(buttons=["fullscreen"], elem_classes="result", **large)
            self.slider = gr.ImageSlider(buttons=["fullscreen"], elem_classes="result", **large)
            self.table = gr.Dataframe(max_height=400, wrap=True, buttons=[], elem_id="table", **large)
        self.gallery = gr.Gallery(
            label="Results",
            show_label=False,
            columns=4,
            allow_preview=False,
            interactive=False,
            visible=False,
            buttons=[],
            object_fit="contain",
            elem_id="results",
        )
        self.outputs = [self.single, self.slider, self.gallery, self.table]

    def listen(self, result_changed: object) -> None:
        self.bench.on(
            [result_changed], self.follow_the_view, outputs=self.outputs, tries=False, trigger_mode="always_last"
        )
        self.bench.on([self.gallery.select], self._pick, outputs=self.outputs, tries=False, trigger_mode="always_last")

    def follow_the_view(self, event: Event) -> Iterator[Updates]:
        page = self.bench.page(event)
        if page.state.tried != self._shown[0] or page.state.versus != self._shown[2]:
            entry, versus = (history.entry_of(self.bench.run, id) for id in (page.state.tried, page.state.versus))
            if entry or not page.state.tried:  # otherwise a later stroke has replaced it
                yield self.show(event, entry, page.state.picked, versus)

    def when_done(self, event: Event, job: Job[Entry]) -> Iterator[Updates]:
        if job.finished.wait(_PATIENCE) and not (job.error or job.cancelled):
            yield self.show(event, job.result())

    def _pick(self, event: Event) -> Iterator[Updates]:
        self.picked = picked = int(event.data.index)

        def note(page: Page) -> None:
            page.state.picked, page.state.versus = picked, ""

        self.bench.tell(event, note)
        self._shown = self._shown[0], picked, ""
        yield self._large(None)

    def _served(self, path: Path) -> str:
        return str(pictures.served(self.bench.site.uploads, path))

    def _large(self, versus: Entry | None) -> Updates:
        hidden = {self.single: gr.update(visible=False), self.slider: gr.update(visible=False)}
        if not (self.entry and self.entry.pictures):
            return hidden
        result = self.entry.pictures[self.picked]
        label = ", ".join(filter(None, (history.step_text(self.entry), history.caption(self.entry, result))))
        left = None
        if versus and versus.pictures:
            label, left = f"{history.title(versus)} | {history.title(self.entry)}", versus.path(versus.pictures[0].file)
        elif result.input and self.bench.recipe.trial.draws and self.entry.step is not None:
            label, left = f"Input | {label}", self.entry.path(result.input)
        right = self._served(self.entry.path(result.file))
        if left:
            return hidden | {self.slider: gr.update(value=(self._served(left), right), label=label, visible=True)}
        return hidden | {self.single: gr.update(value=right, label=label, visible=True)}

    def show(self, event: Event, entry: Entry | None, picked: int = 0, versus: Entry | None = None) -> Updates:
        found = entry.pictures if entry else []
        self.entry, self.picked = entry, picked if 0 <= picked < len(found) else 0
        self._shown = entry.id if entry else "", self.picked, versus.id if versus else ""
        updates = self._large(versus) | {self.gallery: gr.update(visible=False), self.table: gr.update(visible=False)}
        if entry and len(found) > 1:
            # By their addresses, so that a batch's small pictures are made only as the browser asks for them.
            origin, links = event.request.headers.get("origin", ""), self.bench.site.links["owner"]
            tiles = [
                (origin + pictures.tile(links, entry.path(one.file)), history.caption(entry, one)) for one in found
            ]
            updates[self.gallery] = gr.update(value=tiles, visible=True)
        if entry and entry.table:
            headers, *rows = read_csv(entry.path(entry.table.file))
            if headers[-1] == "total":  # many classes would push it out of view
                headers, *rows = ([row[0], row[-1], *row[1:-1]] for row in (headers, *rows))
            widths = [_width(header, cells) for header, *cells in zip(headers, *rows, strict=True)]
            value = {"headers": headers, "data": rows}
            updates[self.table] = gr.update(value=value, column_widths=widths, visible=True)
        return updates
