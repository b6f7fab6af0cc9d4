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


def layer(strokes: Path) -> Image.Image:
    with Image.open(strokes) as image:
        return image.convert("RGBA")


def _value(picture: Image.Image) -> Any:
    """A layer ends the editor's history, in which Undo would go back to the picture before.

    It is an empty one, because the editor misplaces what is on it if that picture was larger.
    """
    return {"background": picture, "layers": [Image.new("RGBA", picture.size)], "composite": None}


class Editor:
    """Once an editor has been the input of a Python listener, it uploads itself again at every change of any event's
    status, a dozen times for one stroke. So the browser copies the names of the uploaded layers into a hidden text,
    and listeners take that.
    """

    def __init__(self, site: Site, label: str, picture: Image.Image, brush: gr.Brush, elem_id: str) -> None:
        self._site = site
        self.canvas = gr.ImageEditor(
            _value(picture),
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

    def showing(self, picture: Image.Image) -> dict[Any, Any]:
        return {self.canvas: _value(picture)}

    def strokes(self, values: Mapping[Any, Any]) -> Path | None:
        """The editor may keep an empty layer beside the one that is painted on. Equal strokes have the same path."""
        files = [["strokes", path] for path in (values[self.upload] or "").splitlines()]
        return next((path for _, path in (self._site.uploaded(files) if files else ()) if layer(path).getbbox()), None)


def after_reading(editors: Sequence[Editor], events: Sequence[Any]) -> Any:
    """An event that follows any of these, once the editors' strokes are on the server."""
    script = r"(...values) => values.map((value) => (value?.layers ?? []).map((layer) => layer.path).join('\n'))"
    return gr.on(events, None, [one.canvas for one in editors], [one.upload for one in editors], js=script).then
