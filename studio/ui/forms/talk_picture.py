"""The picture that a conversation is about, for a run that sees."""

from pathlib import Path, PurePosixPath

import gradio as gr

from studio.files import link_or_copy
from studio.runs.history import Entry
from studio.ui import pictures
from studio.ui.forms.bench import Bench, Event, Updates
from studio.ui.forms.more_inputs import check_is_picture

OPTION = "picture"


class TalkPicture:
    """The place shows a small copy. What is asked about is the file as it came."""

    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        self._held: Path | None = None
        with gr.Row(elem_id="talk-picture"):
            self.place = gr.Image(
                label="Picture",
                placeholder="Drop or choose the picture to ask about",
                sources=["upload"],
                buttons=[],
                interactive=True,
            )

    def options(self, event: Event) -> dict[str, str]:
        """Only while the place is filled."""
        return {OPTION: str(self._held)} if self._held and event.values[self.place] else {}

    @property
    def shown(self) -> Updates:
        return {self.place: str(pictures.served(self.bench.site.uploads, self._held)) if self._held else None}

    def _hold(self, path: Path | None) -> None:
        self._held = path and self.bench.site.new_folder() / "picture"  # its file may be deleted meanwhile
        if path and self._held:
            link_or_copy(path, self._held)

    def take(self, event: Event) -> None:
        """What is refused leaves the earlier picture in use."""
        sent = event.values[self.place] or {}
        [(name, path)] = self.bench.site.uploaded([[sent.get("orig_name") or "picture.png", sent.get("path", "")]])
        check_is_picture(PurePosixPath(name).name, path)
        self._hold(path)

    def follow(self, entry: Entry) -> Updates:
        """An earlier conversation comes back with its own picture."""
        self._hold(entry.path(entry.pictures[0].file) if entry.pictures else None)
        return self.shown
