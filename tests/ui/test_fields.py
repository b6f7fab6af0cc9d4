"""What the form's components hold is what the run gets."""

import gradio as gr
import pytest

from studio.presets import SHIPPED, read_preset
from studio.recipes.registry import get_recipe
from studio.ui.forms.fields import Fields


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
