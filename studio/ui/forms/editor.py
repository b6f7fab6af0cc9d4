"""Gradio's picture editor, as something to paint strokes on."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import gradio as gr
from PIL import Image, ImageOps

from studio.data.pictures.decode import decode
from studio.ui.page import Site

LONGEST = 768
"""The editor uploads its whole picture with the strokes, so it is given a small copy."""
_SHORTEST = 512


def small(path: Path) -> Image.Image:
    (image := decode(path, at_least=LONGEST)[0]).thumbnail((LONGEST, LONGEST))
    return image


def to_paint_on(path: Path) -> Image.Image:
    """A tiny picture is enlarged, because the brush is measured in its pixels."""
    return image if max((image := small(path)).size) >= _SHORTEST else ImageOps.contain(image, (_SHORTEST, _SHORTEST))


class Editor:
    """Once an editor has been the input of a Python listener, it uploads itself again at every change of any event's
    status, a dozen times for one stroke. So the browser copies the name of the uploaded strokes into a hidden text,
    and listeners take that.
    """

    def __init__(self, site: Site, label: str, picture: Image.Image, brush: gr.Brush, elem_id: str) -> None:
        self._site = site
        self.canvas = gr.ImageEditor(
            picture,
            label=label,
            show_label=False,
            sources=(),  # its own upload would clip a 16-bit picture
            transforms=(),
            layers=False,
            buttons=[],
            format="png",
            canvas_size=picture.size,
            brush=brush,
            interactive=True,
            elem_id=elem_id,
        )
        self.upload = gr.Textbox(visible=False)

    def strokes(self, values: Mapping[Any, Any]) -> Image.Image | None:
        """Transparent where nothing is painted."""
        if not (path := values[self.upload]):
            return None
        with Image.open(self._site.uploaded([["strokes", path]])[0][1]) as layer:
            return strokes if (strokes := layer.convert("RGBA")).getbbox() else None


def after_reading(editors: Sequence[Editor], events: Sequence[Any]) -> Any:
    """An event that follows any of these, once the editors' strokes are on the server."""
    script = "(...values) => values.map((value) => value?.layers?.[0]?.path ?? '')"
    return gr.on(events, None, [one.canvas for one in editors], [one.upload for one in editors], js=script).then
