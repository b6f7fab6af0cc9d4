"""The run gets what the form showed."""

import random

import pytest
from playwright.sync_api import expect

from studio.recipes.registry import get_recipe

pytestmark = [pytest.mark.browser, pytest.mark.slow]

TYPED = {
    "steps": ["2", "3", "5"],
    "epochs": ["", "1", "2"],
    "lr": ["0.00123456789", "3e-4", "0.01"],
    "rank": ["2", "8", "6"],
    "alpha": ["", "4", "1.5"],
    "prompt": ["", "a <b>house</b> | 2", "ein Häuschen"],
    "batch_size": ["1", "2"],
    "micro_batch": ["", "1"],
    "eval_every": ["2", "50"],
    "preview_share": ["0.5", "1"],
    "conditioning_dropout": ["0.125", "0"],
    "seed": ["0", "7"],
}
ON_SCREEN = """() => Object.fromEntries([...document.querySelectorAll("#train .field")].map((field) => {
    const input = field.querySelector("input, textarea");
    const tokens = [...field.querySelectorAll(".token")].map((token) => token.innerText.trim());
    const value = input.type === "checkbox" ? input.checked : field.matches(".choices") ? tokens : input.value;
    return [field.id.replace("setting-", ""), value];
}))"""


def fiddle(user, chance):
    key, page = chance.choice([*TYPED]), user.page
    field = page.locator(f"#setting-{key} :is(input, textarea)").first
    match chance.choice(["type", "type", "type", "click", "tab", "tick", "choose"]):
        case "type":
            field.click()
            page.keyboard.press("ControlOrMeta+a")
            page.keyboard.press("Delete")
            page.keyboard.type(chance.choice(TYPED[key]))
        case "click":
            field.click()
        case "tab":
            page.keyboard.press(chance.choice(["Tab", "Shift+Tab"]))
        case "tick":
            user.field(chance.choice(["Mirror", "Use masks"])).click()
        case "choose":
            user.choose("Schedule", chance.choice(["linear", "cosine", "constant"]))


@pytest.fixture
def form(studio, pairs, quick, user):
    studio.save_preset("Tiny", "pairs-starter", quick | {"alpha": 4, "preview_count": 0})
    user.upload(sorted(pairs.iterdir()))
    user.press("Next: Train →")
    user.see(".preset", "Tiny").click()
    expect(user.see(".preset.on")).to_contain_text("Tiny")
    user.ready()
    user.see(".label-wrap", "All other settings").click()


def test_after_typing_tabbing_and_clicking_at_random_the_run_has_what_was_on_the_screen(form, user, studio):
    model, seen = get_recipe("pairs").settings, []
    for seed in range(4):
        chance = random.Random(seed)
        for _ in range(14):
            fiddle(user, chance)
        user.button("Start").focus()
        shown = user.page.evaluate(ON_SCREEN)
        user.page.keyboard.press("Enter")
        expect(user.see("#status")).to_have_text("finished")

        assert shown.keys() == model.model_fields.keys()
        assert len(runs := studio.store.all()) == seed + 1
        assert runs[0].record().settings == model.parse(shown).model_dump(mode="json"), seed
        assert shown not in seen
        seen.append(shown)
        user.tab("Train")


def test_a_corrected_value_starts_at_once_and_a_double_click_starts_one_run(form, user, studio):
    user.fill("Epochs", 9)
    user.fill("Steps", 2)
    expect(user.field("Epochs")).to_have_value("")
    user.fill("Learning rate", "0,01")
    expect(user.see("#setting-lr")).to_contain_text("needs a point")

    user.field("Learning rate").fill("0.01")
    user.button("Start").dblclick()

    expect(user.see("#status")).to_have_text("finished")
    assert [(run.state().step, run.record().settings["lr"]) for run in studio.store.all()] == [(2, 0.01)]
