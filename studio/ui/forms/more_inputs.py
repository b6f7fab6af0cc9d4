"""The places under the sketch pad for the other inputs of a run that reads several."""

import filecmp
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path, PurePosixPath

import gradio as gr

from studio.data.intake import is_zip
from studio.data.library import Upload
from studio.data.pictures.decode import decode, is_picture
from studio.errors import InputError
from studio.files import link_or_copy
from studio.runs.history import Entry, Result
from studio.runs.more_inputs import keep_input, kept_inputs
from studio.service.more_inputs import other_numbers
from studio.ui import pictures
from studio.ui.forms.bench import Bench, Event, Updates

_FOR_MANY = "Drop a folder on the pad."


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
            placeholder=f"Drop or choose one picture. {_FOR_MANY}",
            sources=["upload"],
            buttons=[],
            interactive=True,
            min_width=120,
            elem_id=f"input{number}",
        )

    def listen(self) -> None:
        for number, place in self.places.items():
            # By default, Gradio ignores a picture that is chosen while the one before is still being answered.
            uploaded = partial(self._uploaded, number)
            self.bench.on([place.upload], uploaded, [place], [place], tries=False, trigger_mode="multiple")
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

    def keep_as_own(self, *numbers: int) -> None:
        for number in numbers:
            keep_input(self.bench.run, number, self.bench.more_inputs.get(number), own=True)

    def displaced(self) -> dict[int, Upload]:
        """The user's own pictures that are not in their places."""
        own, held = kept_inputs(self.bench.run, self.places, own=True), self.bench.more_inputs
        return {n: one for n, one in own.items() if not (n in held and filecmp.cmp(one[1], held[n][1]))}

    def load_results(self, entry: Entry, results: Sequence[Result], shared_only: bool = False) -> Updates:
        """A batch's results have in common only the inputs that were not matched by name."""
        matched = {one.file for one in entry.matched_inputs if shared_only}
        files = {n: file for result in results for n, file in result.more_inputs.items() if file not in matched}
        return self.load({number: (PurePosixPath(file).name, entry.path(file)) for number, file in files.items()})

    def take(self, number: int, uploads: Sequence[Upload]) -> Updates:
        """What is refused leaves the place as it was."""
        if len(uploads) > 1 or is_zip(uploads[0][0]):
            raise InputError(
                f"Input {number} takes one picture. To give each sketch its own, drop one folder or ZIP on the pad "
                "that holds control1/, control2/ and so on, with the pictures of one result named alike."
            )
        name, path = PurePosixPath(uploads[0][0]).name, uploads[0][1]
        check_is_picture(name, path)
        shown = self.load({number: (name, path)})
        self.keep_as_own(number)
        return shown

    def _uploaded(self, number: int, event: Event) -> Iterator[Updates]:
        sent = event.values[self.places[number]] or {}
        try:
            files = [[sent.get("orig_name") or "input.png", sent.get("path", "")]]
            yield self.take(number, self.bench.site.uploaded(files))
        except InputError:
            yield {self.places[number]: self._shown(number)}  # which is still the one that would be used
            raise

    def _cleared(self, number: int, _: Event) -> list[Updates]:
        if number not in self.displaced():  # removing a held-out picture is no reason to forget the user's own
            keep_input(self.bench.run, number, None, own=True)
        self.bench.more_inputs.pop(number, None)
        keep_input(self.bench.run, number, None)
        return []


def check_is_picture(name: str, path: Path) -> None:
    if not is_picture(name):
        raise InputError(f"{name} is not a picture that Diptych reads. Save it as PNG or JPEG.")
    decode(path, name, at_least=64)
