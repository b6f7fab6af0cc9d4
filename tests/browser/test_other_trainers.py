import json

import pytest
from playwright.sync_api import expect

from studio.data.snapshot import read_snapshot
from tests.support import pictures
from tests.support.foreign import photo

pytestmark = [pytest.mark.browser, pytest.mark.slow]


def drop(user, name, content):
    """Anywhere on the tab, as a file from the desktop."""
    script = "([name, text]) => { const d = new DataTransfer(); d.items.add(new File([text], name)); return d; }"
    user.page.dispatch_event(
        "#train", "drop", {"dataTransfer": user.page.evaluate_handle(script, [name, json.dumps(content)])}
    )


def test_a_dropped_configuration_starts_a_run_on_its_dataset(studio, user, quick, tmp_path):
    pictures.write(tmp_path, {f"img/2_zqx mug/{n}.png": photo(n) for n in range(4)} | {"reg/1_mug/r.png": photo(9)})
    form = {"LoRA_type": "Standard", "network_dim": 3, "max_train_steps": "2", "max_resolution": "64,64"}
    form |= {"pretrained_model_name_or_path": quick["base"], "sample_prompts": "a <b>mug --s 1", "noise_offset": 0.05}
    user.tab("Train")
    drop(user, "flux.json", form | {"flux1_checkbox": True})
    expect(user.page.get_by_text("flux.json trains FLUX.1, which Diptych cannot train")).to_be_visible()

    drop(user, "moved.json", form | {"train_data_dir": r"D:\mugs\img"})
    expect(user.see(".converted .warning")).to_contain_text(r"D:\mugs\img, which is not on this computer")

    drop(user, "mugs.json", form | {"train_data_dir": str(tmp_path / "img"), "reg_data_dir": str(tmp_path / "reg")})
    expect(user.see(".plan h3")).to_have_text("Plan for mugs")
    expect(user.see(".converted .lost summary")).to_contain_text("noise_offset")
    expect(user.see(".converted dt")).to_have_count(0)
    user.see(".converted .approximated summary").click()
    expect(user.see(".converted dt", "sample_prompts")).to_contain_text("a <b>mug")
    user.ready()
    expect(user.field("Rank")).to_have_value("3")
    user.page.reload()
    user.ready()
    user.press("Start")
    expect(user.see("[data-view=monitor]")).to_contain_text("No counterpart: noise_offset")
    [run] = studio.store.all()
    assert studio.wait(run)["step"] == 2
    assert (run.record().settings["rank"], run.record().settings["alpha"]) == (3, 1)
    trained = {(item.caption, item.repeats, item.regularisation) for item in read_snapshot(run.data).training}
    assert trained == {("zqx mug", 2, False), ("mug", 1, True)}


def test_the_settings_wait_for_the_users_own_pictures_and_can_be_saved(studio, user, tmp_path):
    pictures.write(tmp_path / "mine", {f"{n}.png": photo(n) for n in range(3)})
    user.tab("Train")
    drop(user, "far.json", {"LoRA_type": "Standard", "network_dim": 5, "train_data_dir": "Z:/img"})
    expect(user.see(".converted")).to_contain_text("The settings are kept")
    user.press("Go to Data")
    user.page.get_by_label("A folder on this computer").fill(str(tmp_path / "mine"))
    user.press("Import")
    user.press("Next: Train →")
    expect(user.see(".converted .warning")).to_contain_text("this run uses your dataset mine")
    user.ready()
    user.fill("Name of the new preset", "From kohya")
    user.press("Save preset")
    expect(user.see(".preset.on")).to_contain_text("From kohya")
    expect(user.field("Rank")).to_have_value("5")
