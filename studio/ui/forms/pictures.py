"""Trying a run whose results are pictures: drawings, outlined photos or retrieved ones."""

from collections.abc import Iterator
from contextlib import suppress

import gradio as gr

from studio.data.library import Upload
from studio.data.pictures.decode import is_picture
from studio.engine.worker import Job
from studio.errors import InputError
from studio.files import remove
from studio.recipes.diffusion.settings import DiffusionSettings
from studio.runs.history import Entry
from studio.service.held_out import held_out_upload
from studio.ui.forms.bench import Bench, Event, Updates
from studio.ui.forms.bridge import view
from studio.ui.forms.pad import Redraw, SketchPad
from studio.ui.forms.stage import Stage
from studio.ui.views import history


class PictureTrial:
    def __init__(self, bench: Bench) -> None:
        self.bench, self.trial = bench, bench.recipe.trial
        self._example, self._caption = -1, ""
        self._stroke: Job[Entry] | None = None
        self.pad = self.text = self.redraw = None
        if self.trial.draws and self.trial.takes_pictures:
            with gr.Column(elem_classes="side"):
                self.pad = SketchPad(bench)
                self._add_inputs()
        with gr.Column(elem_id="stage", elem_classes="side"):
            if not (self.trial.draws or self.trial.takes_pictures):
                self.text = gr.Textbox(
                    label=self.trial.label, placeholder=self.trial.label, container=False, max_lines=3
                )
            self.stage = Stage(bench)
            if self.trial.draws:
                self.redraw = Redraw(bench, self.stage, self.pad)
            self.result = view("use_result")
            if self.trial.takes_pictures and not self.pad:
                self._add_inputs()

    def _add_inputs(self) -> None:
        with gr.Row(elem_classes="line"):
            self.drop = view("use_drop")
            self.held_out = gr.Button(f"A held-out {self.trial.label.lower()}", scale=0, min_width=0)
            self.blank = gr.Button("Blank", scale=0, min_width=0, visible=bool(self.pad))

    def add_buttons(self) -> None:
        self.go = gr.Button(self.trial.button, variant="primary", min_width=0)
        self.grid = gr.Button("Checkpoints by strength", min_width=0, visible=self.trial.draws)

    def listen(self) -> None:
        bench, shown = self.bench, self.stage.outputs
        editors = [self.pad.editor] if self.pad else []
        pad = [one.canvas for one in editors]
        text = [self.text] if self.text else []
        entered = [field.submit for field in [*text, *bench.fields.components] if hasattr(field, "submit")]
        self.stage.listen(self.result.change)
        bench.on([self.result.retry], self._reopen, outputs=[*pad, *text, *bench.fields.components], tries=False)
        bench.on([self.go.click, *entered], self._go, text, shown, editors=editors)
        if redraw := self.redraw:
            redraw.listen(self.result.edit)
            bench.on(
                [self.result.change], lambda _: [redraw.close()] if redraw.of else [], outputs=[redraw.box], tries=False
            )
            bench.on([self.grid.click], self._grid, outputs=shown, editors=editors)
        if self.trial.takes_pictures:
            bench.on([self.drop.upload], self._dropped, outputs=[*pad, *shown], trigger_mode="multiple")
            bench.on([self.held_out.click], self._held_out, outputs=[*pad, *shown, *bench.fields.components])
        if self.pad:
            bench.on([self.blank.click, pad[0].clear], lambda _: self._load(None), outputs=pad, tries=False)
            settings = bench.recipe.settings.parse_stored(bench.run.record().settings)
            if isinstance(settings, DiffusionSettings) and settings.direct:  # one step is quick enough for each stroke
                # Inside gr.render, the editor fires `input` but never `change`.
                bench.on([pad[0].input], self._follow_stroke, (), shown, editors=editors, trigger_mode="always_last")

    def _load(self, under: Upload | None) -> Iterator[Updates]:
        self._stroke = None
        if self.pad:
            yield self.pad.load(under)

    def _inputs(self, event: Event) -> str | list[Upload]:
        if self.pad:
            return [self.pad.input(event)]
        if self.text:
            if not event.values[self.text].strip():
                raise InputError("Type something first.")
            return str(event.values[self.text])
        if not self.trial.takes_pictures:
            return ""
        if not (entry := self.stage.entry):
            raise InputError(self.trial.hint)
        return history.inputs_of(entry)

    def _go(self, event: Event) -> Iterator[Updates]:
        yield from self.stage.when_done(event, self.bench.record(event, self._inputs(event)))

    def _grid(self, event: Event) -> Iterator[Updates]:
        yield from self.stage.when_done(event, self.bench.record(event, self._inputs(event), grid=True))

    def _follow_stroke(self, event: Event) -> Iterator[Updates]:
        if not (self.pad and self.pad.has_changed(event)) or (self.redraw and self.redraw.of):
            return
        if self._stroke:
            self._stroke.cancel()  # it may still be waiting for a training
        shown, input = self.stage.entry, self.pad.input(event, full_size=False)
        replaces = shown.id if shown and self._stroke else ""
        options = {"variations": 1, "prompts": (), "finish": "stretch"}
        self._stroke = self.bench.record(event, [input], options, live=True, replaces=replaces)
        remove(input[1].parent)
        yield from self.stage.when_done(event, self._stroke)

    def _dropped(self, event: Event) -> Iterator[Updates]:
        uploads = self.bench.site.uploaded(event.data.files)
        job = self.bench.record(event, uploads)
        if len(uploads) == 1 and is_picture(uploads[0][0]):
            with suppress(InputError):  # the try reports it
                yield from self._load(uploads[0])
        yield from self.stage.when_done(event, job)

    def _held_out(self, event: Event) -> Iterator[Updates]:
        self._example += 1
        input, caption = held_out_upload(self.bench.run, self._example, self.bench.site.new_folder())
        prompt = {}
        if self.trial.draws and self.bench.options(event).get("prompt", "") in ("", self._caption):
            prompt["prompt"] = self._caption = caption
            yield {self.bench.fields.by_key["prompt"]: caption}
        job = self.bench.record(event, [input], prompt)
        yield from self._load(input)
        yield from self.stage.when_done(event, job)

    def _reopen(self, event: Event) -> Iterator[Updates]:
        if not (entry := history.entry_of(self.bench.run, self.bench.page(event).state.tried)):
            return
        yield self.bench.fields.values(entry.options) | ({self.text: entry.text} if self.text else {})
        if entry.inputs:
            yield from self._load((entry.inputs[0].name, entry.path(entry.inputs[0].file)))
