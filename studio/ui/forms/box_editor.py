"""The box editor, as a Gradio component.

Its value is one photo with its boxes, as `photo_value` in ui/views/labelling.py makes it, or None to hide it. A new
value waits for a drag to end, and keeps the zoom if it is of the same photo.

The event `edit` has the `dataset` and an `edit` for `Datasets.edit`, which the editor has already shown. The event
`select` asks for another photo: the one with a `key`, the one a `step` away, the one to label `after` this, or
that of the `doubt` with this number.

Both are also DOM events, `boxes-edit` and `boxes-select`. The Data tab listens to those (static/labelling.js), because
Gradio's queue would neither keep an edit ahead of a click on Propose nor send it again after a restart.
"""

from pathlib import Path
from typing import Any

import gradio as gr

from studio.ui.gradio_internals import without_type_stubs

_SOURCES = Path(__file__).parents[1] / "static" / "boxes"
_SCRIPTS = ("edits", "viewport", "painter", "pictures", "pointer", "controls", "editor")


with without_type_stubs():

    class BoxEditor(gr.HTML):
        def __init__(self, value: dict[str, Any] | None = None, **options: Any) -> None:
            own: dict[str, Any] = {
                "html_template": (_SOURCES / "editor.html").read_text("utf-8"),
                "js_on_load": "\n".join((_SOURCES / f"{name}.js").read_text("utf-8") for name in _SCRIPTS),
            }
            super().__init__(value, **options | own)

        def postprocess(self, value: Any) -> Any:
            return value

        def api_info(self) -> dict[str, Any]:
            return {"type": "object"}
