"""The Train tab's form."""

from collections.abc import Callable
from typing import Any

import gradio as gr

from studio.errors import InputError
from studio.settings import SettingInfo, Settings
from studio.ui.draft import Draft, form_key, read_draft
from studio.ui.forms.bridge import act, form, view
from studio.ui.forms.fields import Fields
from studio.ui.page import Page, Site
from studio.ui.views import own_files, train


def _groups(model: type[Settings]) -> dict[str, set[str]]:
    """The keys under a heading for each class that declares some, the most specific first."""
    groups, seen = {}, set[str]()
    for parent in reversed(model.__mro__):
        if issubclass(parent, Settings):
            groups[parent.heading] = parent.model_fields.keys() - seen
            seen |= parent.model_fields.keys()
    return dict(reversed(groups.items()))


def _settings(page: Page, draft: Draft, key: str) -> Fields:
    model, device = draft.recipe.settings, page.studio.device()
    fields = Fields("setting", model, draft.preset.values, draft.values)

    def is_basic(info: SettingInfo) -> bool:
        if info.key in ("steps", "epochs") and draft.preset.values.get("epochs"):  # which overrule the steps
            return info.key == "epochs"
        return info.basic or (info.key == "processes" and bool(device and device.count > 1))

    # The base is what a user looks for first. Lists of choices span the form, so they go last.
    infos = sorted(model.infos(), key=lambda info: (not info.path or not info.basic, info.kind == "choices"))
    with gr.Column(elem_id=f"form-{key}", elem_classes="card"):
        fields.add([info for info in infos if is_basic(info)])
    with gr.Accordion("All other settings", open=False, elem_classes="card"):
        for heading, keys in _groups(model).items():
            if folded := [info for info in infos if info.key in keys and not is_basic(info)]:
                gr.HTML(f"<h4>{heading}</h4>", js_on_load=None)
                fields.add(folded)
    fields.link()
    return fields


def _line(label: str, placeholder: str, button: str, **options: Any) -> tuple[gr.Textbox, list[Any]]:
    """A text with its button, and the events that send it."""
    box = gr.Textbox(label=label, placeholder=placeholder, container=False, max_lines=1, min_width=120, **options)
    return box, [box.submit, gr.Button(button, scale=0, min_width=0).click]


class TrainForm:
    def __init__(self, site: Site) -> None:
        self.site = site
        with gr.Row(elem_id="train"):
            with gr.Column():
                presets = view("train")
                with gr.Column(elem_classes="needs-form"):
                    form(site, presets.change, self.fill)
                    self._add_tools()
            with gr.Column(elem_classes=["card", "plan"]):
                view("train_plan")
                with gr.Row(elem_classes=["line", "needs-form"]):
                    self.start = gr.Button("Start", variant="primary", size="lg", min_width=0)
                    self.measure = gr.Button("Measure", size="lg", scale=0, min_width=0)
                view("train_notes")
                with gr.Row(elem_id="save", elem_classes=["line", "needs-form"]):
                    self.title, self.save = _line("Name of the new preset", "Name these settings", "Save preset")

    def _add_tools(self) -> None:
        view("train_methods")
        with gr.Accordion(
            "Use models that you already have, from ComfyUI or Forge", open=False, elem_id="models", elem_classes="card"
        ):
            with gr.Row(elem_id="name-folder", elem_classes="line"):
                hint = r"Your ComfyUI or Forge folder, such as C:\ComfyUI"
                folder, named = _line("ComfyUI or Forge folder", hint, "Use this folder")
                act(self.site, named, own_files.name_folder, [folder])
            view("train_own_files")
            with gr.Row(elem_classes="line"):
                folder, named = _line("Models folder", "Or look, just this once, in any other folder", "List")
                act(self.site, named, train.look_in, [folder])
            view("train_models")

    def fill(self, page: Page) -> None:
        """For the dataset and the preset that the browser shows. The listeners below act on those and no others."""
        draft = read_draft(page)
        if not draft.dataset:
            return
        key = form_key(page, draft)
        fields = _settings(page, draft, key)
        with (
            gr.Accordion("Try several values of one setting", open=False, elem_classes="card"),
            gr.Row(elem_classes="line"),
        ):
            choices = sorted((info.title, info.key) for info in draft.recipe.settings.infos())
            swept = gr.Dropdown(choices, value="lr", label="Setting to sweep", container=False, interactive=True)
            each, sweep = _line(
                "Values", "Values with commas between, such as 0.001, 0.003", "Queue a run for each", scale=2
            )

        def note(page: Page, *values: Any) -> bool:
            if is_shown := form_key(page, read_draft(page)) == key:
                page.state.values = fields.changes(values)
                if page.state.values:  # until there is an edit, the recommended preset may still change
                    page.state.preset = draft.preset.name
            return is_shown

        def with_values(events: list[Any], action: Callable[..., None], *others: Any) -> None:
            def noted_first(page: Page, *values: Any) -> None:
                if not note(page, *values[len(others) :]):
                    raise InputError("The form has just changed, so nothing was done. Look again, and repeat it.")
                action(page, *values[: len(others)])

            fields.mark(act(self.site, events, noted_first, [*others, *fields.components]))

        changed = [field.change for field in fields.components]  # type: ignore[attr-defined]
        fields.mark(act(self.site, changed, note, fields.components, trigger_mode="always_last"))  # type: ignore[arg-type]
        with_values([self.start.click], train.start)
        with_values([self.measure.click], train.measure)
        with_values(self.save, train.save, self.title)
        with_values(sweep, train.sweep, swept, each)
