from pathlib import Path

import pytest
from PIL import Image
from playwright.sync_api import expect
from safetensors.torch import load_file

from studio.data.snapshot import read_snapshot
from studio.models import download
from studio.recipes.diffusion.scores import structure
from studio.runs.exports import list_exports
from studio.service import results
from tests.support.pictures import pair, pair_files, warm, write, write_zip

pytestmark = pytest.mark.browser

POINTS = "document.getElementById('loss-plot').data?.[0].x.length"
ZOOM = "document.getElementById('loss-plot').layout.xaxis.range"


@pytest.mark.slow
def test_upload_train_watch_reload_stop_resume_download_and_try(user, studio, pairs, quick, tmp_path):
    studio.save_preset("Tiny", "pairs-starter", quick | {"base": "starter", "steps": 9999, "eval_every": 5})
    page = user.page
    user.upload(sorted(pairs.iterdir()))
    expect(user.see("#layout")).to_contain_text("6 pairs")
    user.start("Tiny")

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
    saved = user.download(page.get_by_role("link", name="Download LoRA"))
    assert saved.suggested_filename == results.download_name(run, list_exports(run)[0])
    assert f"{run.name}-" in saved.suggested_filename
    assert saved.path().read_bytes() == Path(studio.summary(run)["exports"]["lora"]).read_bytes()
    assert "lora_unet_input_blocks_0_0.lora_up.weight" in load_file(saved.path())

    pair(30)[0].crop((0, 0, 128, 90)).save(tmp_path / "new sketch.png")
    user.upload(tmp_path / "new sketch.png", "[data-view=use_drop]")
    assert Image.open(user.download(page.get_by_role("link", name="Save the result")).path()).size == (128, 90)


@pytest.mark.slow
def test_own_pairs_get_the_quick_preset_and_a_result_at_full_size(user, studio, small, tmp_path, monkeypatch):
    monkeypatch.setattr(download, "cached", lambda *_, **__: Path(small("resnet")))
    photos = [pair(index, 320)[1] for index in range(7)]
    files = {
        f"{n}_{side}.png": one for n in range(6) for side, one in (("input", photos[n]), ("target", warm(photos[n])))
    }
    user.upload(sorted(write(tmp_path / "data", files).iterdir()))
    user.press("Next: Train →")
    expect(user.see(".preset.on")).to_contain_text("pairs-quick")
    user.fill("Resolution", 64)
    user.fill("Steps", 60)
    expect(user.see(".plan")).to_contain_text("All 60 steps are layout steps")
    user.page.get_by_text("All other settings").click()
    user.fill("Layout steps", 50)
    expect(user.see(".plan")).not_to_contain_text("layout steps")
    user.press("Start")

    expect(user.see("#status")).to_have_text("finished", timeout=180_000)
    expect(user.see(".score").first).to_contain_text("Lines in place")
    expect(user.see(".scores")).to_contain_text("input as it is")
    expect(user.see(".extras")).to_contain_text("Parts of the loss")
    assert len(studio.store.all()[0].preview_folders()) >= 5

    user.press("Next: Use →")
    (large := photos[6].resize((3000, 2000))).save(tmp_path / "large.jpg", quality=95)
    user.upload(tmp_path / "large.jpg", "[data-view=use_drop]")
    expect(user.see("#made")).to_contain_text("Drawn at 72 x 48, then finished at 3000 x 2000 with the input's own")
    result = Image.open(user.download(user.page.get_by_role("link", name="Save the result")).path())
    assert result.size == (3000, 2000)
    assert structure(result, warm(large)) > 0.7


def test_a_messy_zip_is_mended_and_trained_on(user, studio, quick, tmp_path):
    studio.save_preset("Tiny", "pairs-starter", quick)
    files = pair_files(8) | {"2_target.png": pair(5)[1], "5_target.png": pair(2)[1], "cut.png": b"\x89PNG"}
    files |= {"4_input.png": pair(4)[1], "4_target.png": pair(4)[0], "__MACOSX/._1_input.png": b"junk"}
    files["final render (2).jpg"] = files.pop("7_target.png")
    user.upload(write_zip(tmp_path / "messy.zip", {f"my set/{name}": content for name, content in files.items()}))

    expect(user.see(".finding").first).to_contain_text("cut.png cannot be read")
    for kind, fix in (("orphan", "Pair them"), ("swapped", "Swap them"), ("wrong-partner", "Exchange targets")):
        user.see(f".finding[data-kind={kind}]").get_by_role("button", name=fix).first.click()
        expect(user.see(f".finding[data-kind={kind}]")).to_have_count(0)
    user.start("Tiny")

    expect(user.see("#status")).to_have_text("finished")
    snapshot = read_snapshot(studio.store.all()[0].data)
    used = {tuple(Path(name).name for name in item.files) for item in snapshot.training + snapshot.held_out}
    assert len(used) == 8
    assert used > {
        ("7_input.png", "final render (2).jpg"),
        ("4_target.png", "4_input.png"),
        ("2_input.png", "5_target.png"),
    }


@pytest.mark.slow
def test_the_form_names_a_bad_setting_and_saves_a_preset(user, studio):
    user.press("Try the sample")
    user.press("Next: Train →")
    expect(user.see(".plan")).to_contain_text("practice model")
    expect(user.button("Start")).to_be_in_viewport()

    user.fill("Rank", 0)
    expect(user.see("#setting-rank .validation-error").first).to_contain_text("greater than or equal to 1")
    expect(user.see(".plan .error")).to_contain_text("'rank'")
    user.press("Start")
    expect(user.see(".toast.error")).to_contain_text("'rank'")
    user.fill("Rank", 12)
    expect(user.see(".plan .error, #setting-rank .validation-error")).to_have_count(0)
    user.page.reload()
    expect(user.field("Rank")).to_have_value("12")
    assert studio.runs() == []
    user.fill("Name of the new preset", "Mine")
    user.press("Save preset")

    expect(user.see(".preset.on")).to_contain_text("Mine")
    assert next(preset for preset in studio.presets() if preset.name == "Mine").values["rank"] == 12
