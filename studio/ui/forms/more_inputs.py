"""The places under the sketch pad for the other inputs of a run that reads several."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path, PurePosixPath

import gradio as gr

from studio.data.library import Upload
from studio.data.pictures.decode import decode, is_picture
from studio.errors import InputError
from studio.files import link_or_copy
from studio.runs.history import Entry, Result
from studio.runs.more_inputs import keep_input, kept_inputs
from studio.service.more_inputs import other_numbers
from studio.ui import pictures
from studio.ui.forms.bench import Bench, Event, Updates


class MoreInputs:
    """Each place shows a small copy. What is tried is the file as it came, in `Bench.more_inputs`."""

    def __init__(self, bench: Bench) -> None:
        self.bench, self.places, numbers = bench, dict[int, gr.Image](), other_numbers(bench.run)
        for number, picture in kept_inputs(bench.run, numbers).items():
            self._hold(number, picture)
        if numbers:
            with gr.Row(elem_id="more-inputs"):
                self.places = {number: self._place(number) for number in numbers}
        self.outputs = [*self.places.values()]

    def _place(self, number: int) -> gr.Image:
        return gr.Image(
            self._shown(number),
            label=f"Input {number}",
            placeholder="Drop or choose a picture",
            sources=["upload"],
            buttons=[],
            interactive=True,
            min_width=120,
            elem_id=f"input{number}",
        )

    def listen(self) -> None:
        for number, place in self.places.items():
            self.bench.on([place.upload], partial(self._uploaded, number), [place], [place], tries=False)
            self.bench.on([place.clear], partial(self._cleared, number), outputs=[place], tries=False)

    def _shown(self, number: int) -> str | None:
        held = self.bench.more_inputs.get(number)
        return str(pictures.served(self.bench.site.uploads, held[1])) if held else None

    def _hold(self, number: int, picture: Upload) -> None:
        link_or_copy(picture[1], own := self.bench.site.new_folder() / "input")  # its file may be deleted meanwhile
        self.bench.more_inputs[number] = picture[0], own

    def load(self, inputs: Mapping[int, Upload]) -> Updates:
        for number, picture in (inputs := {n: one for n, one in inputs.items() if n in self.places}).items():
            self._hold(number, picture)
            keep_input(self.bench.run, number, self.bench.more_inputs[number])
        return {self.places[number]: self._shown(number) for number in inputs}

    def load_result(self, entry: Entry, result: Result, shared_only: bool = False) -> Updates:
        """A batch's results have in common only the inputs that were not matched by name."""
        own = {one.file for one in entry.matched_inputs if shared_only}
        files = {number: file for number, file in result.more_inputs.items() if file not in own}
        return self.load({number: (PurePosixPath(file).name, entry.path(file)) for number, file in files.items()})

    def _uploaded(self, number: int, event: Event) -> Iterator[Updates]:
        sent = event.values[self.places[number]] or {}
        try:
            ((name, path),) = self.bench.site.uploaded([[sent.get("orig_name") or "input.png", sent.get("path", "")]])
            _check_is_picture(name, path)
        except InputError:
            yield {self.places[number]: self._shown(number)}  # which is still the one that would be used
            raise
        yield self.load({number: (name, path)})

    def _cleared(self, number: int, _: Event) -> list[Updates]:
        self.bench.more_inputs.pop(number, None)
        keep_input(self.bench.run, number, None)
        return []


def _check_is_picture(name: str, path: Path) -> None:
    if not is_picture(name):
        raise InputError(f"{name} is not a picture that Diptych reads. Save it as PNG or JPEG.")
    decode(path, name, at_least=64)
