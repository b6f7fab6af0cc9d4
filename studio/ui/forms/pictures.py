"""Trying a run whose results are pictures: drawings, outlined photos or retrieved ones."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import gradio as gr

from studio.data.library import Upload
from studio.data.pictures.decode import is_picture
from studio.engine.worker import Job
from studio.errors import InputError
from studio.files import remove
from studio.recipes.diffusion.settings import DiffusionSettings
from studio.runs.history import Entry
from studio.runs.previews import read_previews
from studio.runs.sketch import Sketch
from studio.service.held_out import held_out_more_inputs, held_out_upload
from studio.service.more_inputs import leading, only_set
from studio.ui.forms.bench import Bench, Event, Updates
from studio.ui.forms.bridge import view
from studio.ui.forms.pad import SketchPad
from studio.ui.forms.redraw import Redraw
from studio.ui.forms.stage import Stage
from studio.ui.views import history

_QUICKLY = {"variations": 1, "prompts": (), "finish": "stretch"}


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
            which = "held-out" if (read_previews(self.bench.run, 0) or {}).get("held_out", True) else "training"
            self.held_out = gr.Button(f"A {which} {self.trial.label.lower()}", scale=0, min_width=0)
            self.blank = gr.Button("Blank", scale=0, min_width=0, visible=bool(self.pad))

    def add_buttons(self) -> None:
        self.go = gr.Button(self.trial.button, variant="primary", min_width=0)
        self.grid = gr.Button("Checkpoints by strength", min_width=0, visible=self.trial.draws)

    def listen(self) -> None:
        bench, shown, fields = self.bench, self.stage.outputs, self.bench.fields.components
        editors = [self.pad.editor] if self.pad else []
        pad = [*(self.pad.outputs if self.pad else ()), *([self.redraw.box] if self.redraw else ())]
        text = [self.text] if self.text else []
        entered = [field.submit for field in [*text, *fields] if hasattr(field, "submit")]
        self.stage.listen(self.result.change)
        bench.on([self.result.retry], self._reopen, (), [*pad, *text, *fields], tries=False, trigger_mode="always_last")
        bench.on([self.go.click, *entered], self._go, text, shown, editors=editors)
        if self.redraw:
            self.redraw.listen(self.result.edit)
            bench.on([self.result.change], lambda _: self._close_redraw(), outputs=[self.redraw.box], tries=False)
            bench.on([self.grid.click], partial(self._go, grid=True), outputs=shown, editors=editors)
        if self.trial.takes_pictures:
            bench.on([self.drop.upload], self._dropped, outputs=[*pad, *shown], trigger_mode="multiple")
            bench.on([self.held_out.click], self._held_out, outputs=[*pad, *shown, *fields])
            bench.on([self.result.submit], self._batch_again, outputs=shown)
        if sketch_pad := self.pad:
            sketch_pad.more.listen()
            canvas = sketch_pad.editor.canvas
            bench.on([self.blank.click, canvas.clear], lambda _: self._load(Sketch()), outputs=pad, tries=False)
            bench.on([sketch_pad.back.click], lambda _: sketch_pad.go_back(), outputs=pad, tries=False)
            stroked = [*shown, sketch_pad.back]
            changed = [self.drop.input]  # static/editor.js fires it for the pad, and says why
            bench.on(changed, self._follow_stroke, (), stroked, editors=editors, trigger_mode="always_last")

    def _close_redraw(self) -> Iterator[Updates]:
        if self.redraw and self.redraw.of:
            yield self.redraw.close()

    def _load(self, sketch: Sketch) -> Iterator[Updates]:
        self._stroke = None
        if self.pad:
            yield self.pad.load(sketch)

    def _inputs(self, event: Event) -> str | list[Upload]:
        if self.pad:
            return [self.pad.input(event)]
        if self.text:
            if not event.values[self.text].strip():
                raise InputError("Type something first.")
            return str(event.values[self.text])
        return self._shown_inputs() if self.trial.takes_pictures else ""

    def _shown_inputs(self) -> str | list[Upload]:
        if not self.stage.entry:
            raise InputError(self.trial.hint)
        return history.inputs_of(self.stage.entry)

    def _go(self, event: Event, grid: bool = False) -> Iterator[Updates]:
        yield from self.stage.when_done(event, self.bench.record(event, self._inputs(event), grid=grid))

    def _batch_again(self, event: Event) -> Iterator[Updates]:
        yield from self.stage.when_done(event, self.bench.record(event, self._shown_inputs()))

    def _follow_stroke(self, event: Event) -> Iterator[Updates]:
        if not (self.pad and self.pad.note_strokes(event)):
            return
        hidden = {self.pad.back: gr.update(visible=False)}
        settings = self.bench.recipe.settings.parse_stored(self.bench.run.record().settings)
        in_one_step = isinstance(settings, DiffusionSettings) and settings.direct
        if not in_one_step or (self.redraw and self.redraw.of):
            yield hidden
            return
        if self._stroke:
            self._stroke.cancel()  # it may still be waiting for a training
        shown, input, sketch = self.stage.entry, self.pad.input(event, full_size=False), self.pad.sketch
        replaces = shown.id if shown and self._stroke else ""
        self._stroke = self.bench.record(event, [input], _QUICKLY, live=True, replaces=replaces, sketch=sketch)
        remove(input[1].parent)
        yield hidden | next(self.stage.when_done(event, self._stroke), {})

    def _load_dropped(self, uploads: list[Upload]) -> Iterator[Updates]:
        """Only what makes a single result, which can then be drawn over."""
        if not (self.pad and all(is_picture(name) for name, _ in uploads)):
            return
        if len(uploads) == 1:
            yield from self._load(Sketch(*uploads[0]))
        elif self.pad.more.places and (names := only_set(self.bench.run, [name for name, _ in uploads])):
            inputs = {number: (name, dict(uploads)[name]) for number, name in names.items()}
            yield from self._load(Sketch(*inputs[leading(self.bench.run)]))
            yield self.pad.more.load(inputs)

    def _dropped(self, event: Event) -> Iterator[Updates]:
        uploads = self.bench.site.uploaded(event.data.files)
        if self.pad and (places := {str(n): n for n in self.pad.more.places}) and event.data.zone in places:
            yield self.pad.more.take(places[event.data.zone], uploads)
            return
        job = self.bench.record(event, uploads)
        yield from self._close_redraw()
        with suppress(InputError):  # the try reports it
            yield from self._load_dropped(uploads)
        yield from self.stage.when_done(event, job)

    def _held_out(self, event: Event) -> Iterator[Updates]:
        self._example += 1
        input, caption = held_out_upload(self.bench.run, self._example, self.bench.site.new_folder())
        prompt = {}
        if self.trial.draws and self.bench.options(event).get("prompt", "") in ("", self._caption):
            prompt["prompt"] = self._caption = caption
            yield {self.bench.fields.by_key["prompt"]: caption}
        if self.pad and self.pad.more.places:
            yield self.pad.more.load(held_out_more_inputs(self.bench.run, self._example, self.bench.site.new_folder()))
        job = self.bench.record(event, [input], prompt)
        yield from self._close_redraw()
        yield from self._load(Sketch(*input))
        yield from self.stage.when_done(event, job)

    def _reopen(self, event: Event) -> Iterator[Updates]:
        """The form's first signal brings back only the input, or a later sketch. The browser has kept the options."""
        entry, clicked, self._stroke = self.bench.shown(event), self.bench.was_reopened(event), None
        if entry and clicked:
            values = self.bench.fields.values(entry.options)
            forced = [self.bench.fields.by_key[key] for key in _QUICKLY] if entry.live else []
            yield {field: value for field, value in values.items() if field not in forced}
        if entry and self.text:
            yield {self.text: entry.text}
        if not self.pad:
            return
        if clicked and entry:
            yield self.pad.more.load_results(entry, entry.results, shared_only=len(entry.inputs) > 1)
        single = entry if entry and len(entry.inputs) == 1 else None  # a batch has nothing to put on the pad
        if not clicked and (later := next(self.pad.load_last(after=single.created if single else 0), None)):
            yield later
        elif single:
            yield self.pad.load_input(single, single.inputs[0])
