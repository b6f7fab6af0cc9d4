"""The sketch pad, and the editor in which a part of a result is marked for redrawing."""

from collections.abc import Iterator
from pathlib import PurePosixPath

import gradio as gr
from PIL import Image

from studio.data.library import Upload
from studio.data.pictures.decode import decode
from studio.errors import InputError
from studio.files import link_or_copy
from studio.runs.history import Entry, Result
from studio.service.pad import pad_for
from studio.ui.forms.bench import Bench, Event, Updates
from studio.ui.forms.bridge import PLAIN
from studio.ui.forms.editor import Editor, small, to_paint_on
from studio.ui.forms.stage import Stage


class SketchPad:
    def __init__(self, bench: Bench) -> None:
        self.bench, self._pad = bench, pad_for(bench.run)
        self.under: Upload | None = None
        """The input that is being drawn over, at its full size."""
        self._last_strokes: Image.Image | None = None
        brush = gr.Brush(
            default_size=14 if self._pad.is_label_map else 2,
            colors=[*self._pad.colours],
            color_mode="fixed" if self._pad.is_label_map else "defaults",
        )
        self.editor = Editor(bench.site, "Sketch pad", self._paper(), brush, "pad")

    def _paper(self) -> Image.Image:
        return Image.new("RGB", self._pad.size, self._pad.background)

    def load(self, under: Upload | None) -> Updates:
        image = to_paint_on(under[1]) if under else self._paper()
        if under:  # its entry may be deleted from the history meanwhile
            link_or_copy(under[1], kept := self.bench.site.new_folder() / "under")
            under = under[0], kept
        self.under, self._last_strokes = under, None
        return {self.editor.canvas: image}

    def has_changed(self, event: Event) -> bool:
        """The editor also fires when a picture is put on it."""
        before, self._last_strokes = self._last_strokes, self.editor.strokes(event.values)
        return before != self._last_strokes

    def input(self, event: Event, full_size: bool = True) -> Upload:
        strokes = self.editor.strokes(event.values)
        if self.under and not strokes and full_size:
            return self.under
        name, path = self.under or ("sketch", None)
        image = (decode(path)[0] if full_size else small(path)) if path else self._paper()
        if strokes:
            # A label map has no colours between its labels.
            strokes = strokes.resize(image.size, Image.Resampling.NEAREST if self._pad.is_label_map else None)
            image.paste(strokes, mask=strokes)
        image.save(saved := self.bench.site.new_folder() / "input.png", compress_level=1)
        return f"{PurePosixPath(name).stem}.png", saved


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
        self.bench.on([opened], self._open, outputs=[self.box, *(one.canvas for one in editors)], tries=False)
        self.bench.on([self._redraw.click], self._run, outputs=[self.box, *self.stage.outputs], editors=editors)
        self.bench.on([self._back.click], lambda _: [self.close()], outputs=[self.box], tries=False)

    def close(self) -> Updates:
        self.of = None
        return {self.box: gr.update(visible=False)}

    def _open(self, _: Event) -> Iterator[Updates]:
        if not ((entry := self.stage.entry) and entry.pictures and entry.step is not None):
            raise InputError("Draw a picture first. A part of it can then be redrawn.")
        self.of = entry, (result := entry.pictures[self.stage.picked])
        yield {self.box: gr.update(visible=True), self.editor.canvas: to_paint_on(entry.path(result.file))}
        for input in entry.inputs:
            if self.pad and input.file == result.input:
                yield self.pad.load((input.name, entry.path(input.file)))

    def _run(self, event: Event) -> Iterator[Updates]:
        if not (self.of and (strokes := self.editor.strokes(event.values))):
            raise InputError("Paint over the part to redraw first.")
        (entry, result), mask = self.of, self.bench.site.new_folder() / "mask.png"
        strokes.getchannel("A").point(lambda level: 255 * (level > 32)).save(mask)
        options = {"mask": str(mask), "original": str(entry.path(result.file))}
        options["prompt"] = self.bench.options(event).get("prompt") or result.options.get("prompt", "")
        job = self.bench.record(event, [self.pad.input(event)] if self.pad else entry.text, options)
        yield self.close()
        yield from self.stage.when_done(event, job)
