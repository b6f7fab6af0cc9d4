"""The sketch pad."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePosixPath

import gradio as gr
from PIL import Image

from studio.data.library import Upload
from studio.data.pictures.decode import decode
from studio.runs.history import Entry, Result
from studio.runs.sketch import Sketch, keep_sketch, kept_sketch
from studio.service.pad import pad_for
from studio.ui.forms.bench import Bench, Event, Updates
from studio.ui.forms.editor import Editor, layer, small, to_paint_on
from studio.ui.forms.more_inputs import MoreInputs


class SketchPad:
    def __init__(self, bench: Bench) -> None:
        self.bench, self._pad = bench, pad_for(bench.run)
        self.sketch = self._loaded = Sketch()
        brush = gr.Brush(
            default_size=14 if self._pad.is_label_map else 2,
            colors=[*self._pad.colours],
            color_mode="fixed" if self._pad.is_label_map else "defaults",
        )
        self.editor = Editor(bench.site, "Sketch pad", self._paper(), brush, "pad")
        self.back = gr.Button("Back to your sketch", visible=False, size="sm", elem_id="back")
        self.more = MoreInputs(bench)
        self.outputs = [self.editor.canvas, self.back, *self.more.outputs]

    def _paper(self) -> Image.Image:
        return Image.new("RGB", self._pad.size, self._pad.background)

    def _flattened(self, sketch: Sketch, full_size: bool) -> Upload:
        if sketch.under and not sketch.strokes and full_size:
            return sketch.name, sketch.under
        under = sketch.under
        image = (decode(under)[0] if full_size else small(under)) if under else self._paper()
        if sketch.strokes:
            # A label map has no colours between its labels.
            resampling = Image.Resampling.NEAREST if self._pad.is_label_map else None
            image.paste(painted := layer(sketch.strokes).resize(image.size, resampling), mask=painted)
        image.save(saved := self.bench.site.new_folder() / "input.png", compress_level=1)
        return f"{PurePosixPath(sketch.name).stem}.png", saved

    def input(self, event: Event, full_size: bool = True) -> Upload:
        return self._flattened(replace(self.sketch, strokes=self.editor.strokes(event.values)), full_size)

    def load(self, sketch: Sketch) -> Updates:
        keep_sketch(sketch, folder := self.bench.site.new_folder())  # its own files may be deleted meanwhile
        loaded = kept_sketch(folder) or sketch
        flat = Sketch(*self._flattened(loaded, full_size=True)) if loaded.strokes else loaded
        shown = self.editor.showing(to_paint_on(flat.under) if flat.under else self._paper())
        self._loaded, self.sketch = loaded, flat
        last = (kept_sketch(self.bench.run.folder) or Sketch()).strokes
        is_away = last and not (loaded.strokes and last.read_bytes() == loaded.strokes.read_bytes())
        return shown | {self.back: gr.update(visible=bool(is_away or (last and self.more.displaced())))}

    def load_input(self, entry: Entry, input: Result) -> Updates:
        return self.load(kept_sketch(entry.folder) or Sketch(input.name, entry.path(input.file)))

    def load_last(self, after: float = 0) -> Iterator[Updates]:
        """The last sketch that was drawn on, if that was after this time."""
        if (last := kept_sketch(self.bench.run.folder)) and last.strokes and last.strokes.stat().st_mtime > after:
            yield self.load(last)

    def go_back(self) -> Iterator[Updates]:
        yield self.more.load(self.more.displaced()) | next(self.load_last(), {})

    def note_strokes(self, event: Event) -> bool:
        """Keeps them in the run's folder, if they have changed, and says whether they have."""
        if (strokes := self.editor.strokes(event.values)) == self.sketch.strokes:
            return False
        self.sketch = replace(self.sketch, strokes=strokes)
        keep_sketch(self.sketch if strokes else self._loaded, self.bench.run.folder)
        self.more.keep_as_own(*self.more.places)
        return True
