"""The editor in which a part of a result is marked for redrawing."""

from collections.abc import Iterator
from typing import Any

import gradio as gr
from PIL import Image

from studio.errors import InputError
from studio.runs.history import Entry, Result
from studio.ui.forms.bench import Bench, Event, Updates
from studio.ui.forms.bridge import PLAIN
from studio.ui.forms.editor import Editor, layer, to_paint_on
from studio.ui.forms.pad import SketchPad
from studio.ui.forms.stage import Stage


class Redraw:
    """It takes the result's place while it is open. The pad stays, so that the part can be sketched anew too."""

    def __init__(self, bench: Bench, stage: Stage, pad: SketchPad | None) -> None:
        self.bench, self.stage, self.pad = bench, stage, pad
        self.of: tuple[Entry, Result] | None = None
        with gr.Column(visible=False, elem_id="redraw") as self.box:
            brush = gr.Brush(default_size=24, colors=[("#ff5a1f", 0.6)], color_mode="fixed")
            # An editor that starts empty empties itself again when it is first shown, and loses its picture.
            self.editor = Editor(bench.site, "The part to redraw", Image.new("RGB", (64, 64), "white"), brush, "mask")
            hint = f"Paint over a part. To change what is there, alter the {'sketch or the ' * bool(pad)}prompt too."
            gr.HTML(f'<p class="hint">{hint}</p>', js_on_load=None, **PLAIN)
            with gr.Row(elem_classes="line"):
                self._redraw = gr.Button("Redraw what is painted", variant="primary", min_width=0)
                self._back = gr.Button("Back", scale=0, min_width=0)

    def listen(self, opened: object) -> None:
        editors = [self.editor, *([self.pad.editor] if self.pad else ())]
        changed = [self.box, self.editor.canvas, *(self.pad.outputs if self.pad else ())]
        self.bench.on([opened], self._open, outputs=changed, tries=False)
        self.bench.on([self._redraw.click], self._run, outputs=[self.box, *self.stage.outputs], editors=editors)
        self.bench.on([self._back.click], lambda _: [self.close()], outputs=[self.box], tries=False)

    def close(self) -> Updates:
        self.of = None
        return {self.box: gr.update(visible=False)}

    def _open(self, _: Event) -> Iterator[Updates]:
        if not ((entry := self.stage.entry) and entry.pictures and entry.step is not None):
            raise InputError("Draw a picture first. A part of it can then be redrawn.")
        self.of = entry, (result := entry.pictures[self.stage.picked])
        yield {self.box: gr.update(visible=True)} | self.editor.showing(to_paint_on(entry.path(result.file)))
        for input in entry.inputs:
            if self.pad and input.file == result.input:
                yield self.pad.more.load_results(entry, [result]) | self.pad.load_input(entry, input)

    def _look_of(self, entry: Entry, result: Result, event: Event) -> dict[str, Any]:
        """One of several results has a prompt and a colouring of its own. They hold until the user changes a field."""
        now, then = (self.bench.fields.texts(options) for options in (self.bench.options(event), entry.options))
        own = {key: result.options[key] for key in ("prompt", "colouring") if key in result.options}
        kept = {key: value for key, value in own.items() if now[key] in ("", then[key])}
        return kept | ({"prompts": ()} if now["prompts"] == then["prompts"] else {})

    def _run(self, event: Event) -> Iterator[Updates]:
        if not (self.of and (strokes := self.editor.strokes(event.values))):
            raise InputError("Paint over the part to redraw first.")
        (entry, result), mask = self.of, self.bench.site.new_folder() / "mask.png"
        layer(strokes).getchannel("A").point(lambda level: 255 * (level > 32)).save(mask)
        options = {"mask": str(mask), "original": str(entry.path(result.file)), **self._look_of(entry, result, event)}
        job = self.bench.record(event, [self.pad.input(event)] if self.pad else entry.text, options)
        yield self.close()
        yield from self.stage.when_done(event, job)
