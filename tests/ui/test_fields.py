"""What the form's components hold is what the run gets."""

from contextlib import nullcontext

import gradio as gr
import pytest

from studio.errors import InputError
from studio.presets import SHIPPED, read_preset
from studio.recipes.registry import get_recipe
from studio.ui.forms.fields import Fields
from studio.ui.views.train import sweep_values


def form(preset, **changes):
    model, under = get_recipe(preset.recipe).settings, preset.values
    with gr.Blocks(analytics_enabled=False):
        (fields := Fields("setting", model, under, changes)).add(model.infos())
    return fields, model, {key: field.value for key, field in fields.by_key.items()}


@pytest.mark.slow
def test_an_untouched_form_changes_nothing_in_any_preset():
    for path in SHIPPED.glob("*.yaml"):
        fields, _, shown = form(read_preset(path))
        assert fields.changes([*shown.values()]) == {}, path.stem


@pytest.mark.parametrize(
    ("under", "typed", "expected"),
    [
        ({"rank": 4, "alpha": 4}, {"rank": 8}, {"rank": 8, "alpha": 4}),
        ({"rank": 4}, {"rank": 8}, {"rank": 8, "alpha": 8}),
        ({"epochs": 3}, {"steps": 7}, {"steps": 7, "epochs": 3}),
        ({}, {"lr": "0.00123456789"}, {"lr": 0.00123456789}),
        ({"optimizer": "no such"}, {}, {"optimizer": "adamw"}),
    ],
)
def test_the_screen_has_the_last_word(under, typed, expected, tmp_path):
    (path := tmp_path / "p.yaml").write_text("recipe: pairs\n" + "".join(f"{k}: {v}\n" for k, v in under.items()))
    fields, model, shown = form(preset := read_preset(path))

    settings = model.parse(model.merge(preset.values, fields.changes([*(shown | typed).values()])))

    assert {key: getattr(settings, key) for key in expected} == expected


def test_a_wrong_or_missing_value_is_a_problem_of_its_own_field():
    fields, _, shown = form(read_preset(SHIPPED / "pairs-starter.yaml"))
    wrong = {"rank": None, "steps": 2.5, "lr": "0,1", "layers": []}
    assert fields.problems(fields.changes([*(shown | wrong).values()])).keys() == wrong.keys()


@pytest.mark.parametrize(
    ("key", "text", "values"),
    [
        ("lr", "0.001,0.003", ["0.001", "0.003"]),
        ("lr", "1, 2", ["1", "2"]),
        ("steps", "256,512", ["256", "512"]),
        ("trigger", "a, 0,5 | b", ["a, 0,5", "b"]),
        ("lr", "0,01, 0,05", None),
        ("lr", "0,01,0,05", None),
        ("lr", "1,5", None),
        ("steps", "1,500, 2,500", None),
    ],
)
def test_a_sweep_takes_no_decimal_comma_for_a_separator(key, text, values):
    with nullcontext() if values else pytest.raises(InputError, match="one number or several"):
        assert sweep_values(text, get_recipe("pairs").settings.info(key)) == values
