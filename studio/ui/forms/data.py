"""The Data tab's parts. Only labelled photos use those after the first."""

import gradio as gr

from studio.ui.forms.box_editor import BoxEditor
from studio.ui.forms.bridge import PLAIN, view
from studio.ui.page import Site


def data_tab(_: Site) -> None:
    view("data")
    with gr.Column(elem_id="labelling"):
        BoxEditor(**PLAIN)
        view("data_photos")
    view("data_checks")
