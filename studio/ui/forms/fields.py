"""A field for each setting, generated from its declaration."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import gradio as gr
from gradio.events import Dependency

from studio.settings import OVERRULED, SettingInfo, Settings
from studio.ui.forms.bridge import QUIET

_WIDEST_SLIDER = 5


def as_text(info: SettingInfo, value: Any) -> str:
    """As the setting reads it back, with no digit lost."""
    if isinstance(value, tuple | list):
        has_words = not info.options and any(isinstance(one, str) for one in value)
        return (" | " if has_words else ", ").join(map(str, value))
    return "" if value is None else str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _is_slider(info: SettingInfo) -> bool:
    bounded = info.at_least is not None and info.at_most is not None and info.at_most <= _WIDEST_SLIDER
    return bounded and not (info.whole or info.optional)


def as_value(info: SettingInfo, text: str) -> Any:
    """For the setting's component."""
    if info.kind == "switch":
        return text == "True"
    if info.kind == "choices":
        return [option for option in info.options if option in text.split(", ")]
    if info.kind == "choice":
        return text if text in info.options else info.default
    if _is_slider(info) or (info.whole and not info.optional):
        with suppress(ValueError):
            return float(text)
        return info.default
    return text


def _component(info: SettingInfo, text: str, form: str) -> gr.Component:
    shared: dict[str, Any] = {
        "value": as_value(info, text),
        "label": info.title,
        "info": info.description,
        "interactive": True,
        "elem_id": f"{form}-{info.key}",
        "elem_classes": ["field", info.kind],
    }
    if info.kind == "switch":
        return gr.Checkbox(**shared)
    if info.options:
        return gr.Dropdown(info.options, multiselect=info.kind == "choices", filterable=False, **shared)
    if _is_slider(info):
        return gr.Slider(info.at_least or 0, info.at_most or 1, step=0.01, buttons=[], **shared)
    if info.whole and not info.optional:
        return gr.Number(**shared)
    # A Number shows 0 for an empty value, and its arrows would take a learning rate from 0.0001 to 1.
    return gr.Textbox(max_lines=1, html_attributes=gr.InputHTMLAttributes(spellcheck=False), **shared)


class Fields:
    """The fields of one settings class, over values such as a preset's."""

    def __init__(
        self, name: str, model: type[Settings], under: Mapping[str, Any], changes: Mapping[str, Any] | None = None
    ) -> None:
        self._name, self._model, self._under = name, model, under
        self._first = self.texts(changes or {})
        self.by_key: dict[str, gr.Component] = {}

    @property
    def components(self) -> list[gr.Component]:
        return [*self.by_key.values()]

    def add(self, infos: Sequence[SettingInfo]) -> None:
        with gr.Row(elem_classes="fields"):
            self.by_key |= {info.key: _component(info, self._first[info.key], self._name) for info in infos}

    def texts(self, changes: Mapping[str, Any]) -> dict[str, str]:
        """What each field shows. A value that follows from others stays empty, and a wrong one stays as it is."""
        given = self._model.merge(self._under, changes)
        settings, refused = self._model.parse_each(given)
        texts = {}
        for info in self._model.infos():
            value = given.get(info.key, info.default)
            texts[info.key] = as_text(
                info, value if value in (None, "") or info.key in refused else getattr(settings, info.key)
            )
        return texts

    def values(self, changes: Mapping[str, Any]) -> dict[gr.Component, Any]:
        texts = self.texts(changes)
        return {field: as_value(self._model.info(key), texts[key]) for key, field in self.by_key.items()}

    def changes(self, values: Sequence[Any]) -> dict[str, str]:
        """The fewest changes that give exactly these values of the components."""
        shown = {key: as_text(self._model.info(key), value) for key, value in zip(self.by_key, values, strict=True)}
        changed: dict[str, str] = {}
        for _ in range(2):  # one change can move another setting, and the screen has the last word
            texts = self.texts(changed)
            changed |= {key: text for key, text in shown.items() if text != texts[key]}
        return changed

    def problems(self, changes: Mapping[str, str]) -> dict[str, str]:
        settings, refused = self._model.parse_each(self._model.merge(self._under, changes))
        excesses = [product for product in settings.products() if product.size > product.limit]
        return {key: one.problem for one in excesses for key in one.keys if key in changes} | refused

    def mark(self, after: Dependency) -> None:
        """Marks each wrong value at its field. A listener that reads the fields clears the marks, so this follows."""

        def validate(*values: Any) -> list[Any]:
            problems = self.problems(self.changes(values))
            # The field's label already names the setting.
            return [gr.validate(key not in problems, problems.get(key, "").split(") ", 1)[-1]) for key in self.by_key]

        after.then(
            lambda *_: None, self.components, validator=validate, preprocess=False, trigger_mode="always_last", **QUIET
        )

    def link(self) -> None:
        """Typing steps empties the epochs, which would overrule them. It happens in the browser, before any click."""
        for asked, overruled, off in OVERRULED:
            if asked in self.by_key and overruled in self.by_key:
                text = json.dumps(as_text(self._model.info(overruled), off))
                self.by_key[asked].change(None, outputs=self.by_key[overruled], js=f"() => {text}")  # type: ignore[attr-defined]
