"""What users stored with a release opens whole, and its runs go on as they would have there."""

import pytest
from PIL import Image

from studio.progress import Progress
from studio.recipes.registry import get_recipe
from tests.support.pictures import pair
from tests.support.release import WORKSPACE, unpack_workspace
from tests.support.running import command, finished

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def released(home):
    unpack_workspace(home)


@pytest.mark.parametrize("name", WORKSPACE["datasets"])
def test_a_kept_dataset_has_the_same_examples(name, studio):
    dataset = studio.datasets.library.get(name)
    recipe, wanted = get_recipe(dataset.record()["recipe"]), WORKSPACE["datasets"][name]
    items = studio.datasets.report(dataset, recipe, recipe.settings(), Progress()).items_json()
    # The count of tokens depends on whether the default model's tokenizer is at hand.
    keys = [key for key in wanted[0] if key not in ("tokens", "windows", "covered")]
    assert [[item[key] for key in keys] for item in items] == [[item[key] for key in keys] for item in wanted]


def test_the_saved_presets_give_the_same_settings(studio):
    presets = {preset.name: preset for preset in studio.presets()}
    for name, wanted in WORKSPACE["presets"].items():
        settings = get_recipe(presets[name].recipe).settings.parse(presets[name].values).public()
        assert {key: settings[key] for key in wanted} == wanted


@pytest.mark.parametrize("name", WORKSPACE["runs"])
def test_a_stopped_run_resumes_to_the_same_loss_exports_and_applies(name, studio, tmp_path):
    wanted, run = WORKSPACE["runs"][name], studio.run(name)
    assert (run.state().status, run.state().step) == ("stopped", 3)
    export = studio.export(run, step=3).result()  # of the checkpoint that the release wrote
    assert export.checks
    assert export.path.exists()

    summary = finished(studio.wait(studio.resume(run)))
    assert run.metrics.evaluations()[6]["val_loss"] == pytest.approx(wanted["val_loss"], rel=1e-4)
    assert "Resuming from step 3" in run.log_tail()
    assert sorted(summary["exports"]) == wanted["exports"]

    pair(30, 64)[0].save(picture := tmp_path / "new.png")
    given = picture if get_recipe(name).takes_pictures else "the foxes"
    options = {"max_tokens": 8, "seed": 1} if name in ("chat", "quantum-lm") else {}
    made = studio.apply(run, [given], tmp_path / "out", options).result()[0]
    if made.suffix == ".txt":
        assert made.read_text("utf-8")
    else:
        assert len(Image.open(made).getcolors(10**7)) > 10


def test_the_command_lines_json_keeps_its_keys():
    for words, keys in WORKSPACE["json"]:
        assert set(keys) - command(*words)[1].keys() == set(), words
