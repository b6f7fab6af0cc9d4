from pathlib import Path

import pytest
from PIL import Image
from playwright.sync_api import expect
from safetensors.torch import load_file

from studio.data.pictures.snapshot import read_snapshot
from tests.support.pictures import pair, pair_files, write_zip

pytestmark = pytest.mark.browser

POINTS = "document.getElementById('loss-plot').data?.[0].x.length"
ZOOM = "document.getElementById('loss-plot').layout.xaxis.range"


def test_upload_train_watch_reload_stop_resume_download_and_try(user, studio, pairs, quick, tmp_path):
    studio.save_preset("Quick", "pairs-starter", quick | {"base": "starter", "steps": 9999, "eval_every": 5})
    page = user.page
    user.upload(sorted(pairs.iterdir()))
    expect(user.see("#layout")).to_contain_text("6 pairs")
    user.start("Quick")

    after = user.see(".previews .wipe img:not(.over)")
    first_preview = page.request.get(page.url + after.get_attribute("src")[1:]).body()
    page.wait_for_function(f"{POINTS} > 3")
    box = user.see("#loss-plot .nsewdrag").bounding_box()
    page.mouse.move(box["x"] + 20, box["y"] + 20)
    page.mouse.down()
    page.mouse.move(box["x"] + 200, box["y"] + 150, steps=4)
    page.mouse.up()
    page.wait_for_function(f"{ZOOM}[1] < 9000")
    zoom, points = page.evaluate(ZOOM), page.evaluate(POINTS)
    page.wait_for_function(f"{POINTS} > {points + 11}")
    assert page.evaluate(ZOOM) == zoom
    assert page.request.get(page.url + after.get_attribute("src")[1:]).body() != first_preview

    page.reload()
    page.wait_for_function(f"document.getElementById('loss-plot') && {POINTS} > {points + 11}")
    user.see("[aria-label='Preview step']").fill("1")
    expect(user.see(".previews .wipe")).to_contain_text("After 5 steps")
    user.press("Stop")
    expect(user.see("#status")).to_have_text("stopped")
    [run] = studio.store.all()
    stopped_at = run.state().step

    user.tab("Runs")
    user.press("Resume")
    expect(user.see("#status")).to_have_text("running")
    page.wait_for_function(f"{POINTS} > {stopped_at}")
    user.press("Stop")
    expect(user.see("#status")).to_have_text("stopped")
    user.press("Next: Use →")
    user.press("Export")
    download = user.download(page.get_by_role("link", name="Download LoRA"))
    assert download.suggested_filename == f"{run.name}.safetensors"
    assert download.path().read_bytes() == Path(studio.summary(run)["exports"]["lora"]).read_bytes()
    assert "lora_unet_input_blocks_0_0.lora_up.weight" in load_file(download.path())

    pair(30)[0].crop((0, 0, 128, 90)).save(tmp_path / "new sketch.png")
    user.upload(tmp_path / "new sketch.png", ".stage")
    assert Image.open(user.download(page.get_by_role("link", name="Save the result")).path()).size == (128, 90)


def test_a_messy_zip_is_mended_and_trained_on(user, studio, quick, tmp_path):
    studio.save_preset("Quick", "pairs-starter", quick)
    files = pair_files(8) | {"2_target.png": pair(5)[1], "5_target.png": pair(2)[1], "cut.png": b"\x89PNG"}
    files |= {"4_input.png": pair(4)[1], "4_target.png": pair(4)[0], "__MACOSX/._1_input.png": b"junk"}
    files["final render (2).jpg"] = files.pop("7_target.png")
    user.upload(write_zip(tmp_path / "messy.zip", {f"my set/{name}": content for name, content in files.items()}))

    expect(user.see(".finding").first).to_contain_text("cut.png cannot be read")
    for kind, fix in (("orphan", "Pair them"), ("swapped", "Swap them"), ("wrong-partner", "Exchange targets")):
        user.see(f".finding[data-kind={kind}]").get_by_role("button", name=fix).first.click()
        expect(user.see(f".finding[data-kind={kind}]")).to_have_count(0)
    user.start("Quick")

    expect(user.see("#status")).to_have_text("finished")
    snapshot = read_snapshot(studio.store.all()[0].data)
    used = {tuple(Path(name).name for name in item.files) for item in snapshot.training + snapshot.held_out}
    assert len(used) == 8
    assert used > {
        ("7_input.png", "final render (2).jpg"),
        ("4_target.png", "4_input.png"),
        ("2_input.png", "5_target.png"),
    }


def test_the_form_names_a_bad_setting_and_saves_a_preset(user, studio):
    user.press("Try the sample")
    user.press("Next: Train →")
    expect(user.see(".plan")).to_contain_text("practice model")
    expect(user.button("Start")).to_be_in_viewport()

    user.fill("Rank", 0)
    expect(user.see(".plan .error")).to_contain_text("'rank'")
    expect(user.button("Start")).to_be_disabled()
    user.fill("Rank", 12)
    expect(user.button("Start")).to_be_enabled()
    user.page.reload()
    user.fill("Name of the new preset", "Mine")
    user.press("Save preset")

    expect(user.see(".preset.on")).to_contain_text("Mine")
    assert next(preset for preset in studio.presets() if preset.name == "Mine").values["rank"] == 12
