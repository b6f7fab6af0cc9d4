"""The Use tab for pictures."""

import random

import numpy as np
import pytest
from PIL import Image, ImageDraw
from playwright.sync_api import expect

from studio.runs import history
from studio.runs.outputs import read_settings
from studio.runs.sketch import kept_sketch
from studio.service import Studio
from studio.ui.server import running
from tests.support.pictures import write
from tests.support.running import free_range, trained, until

pytestmark = [pytest.mark.browser, pytest.mark.slow]


def bars(seed):
    """A label map of red bars on white, and the same bars in yellow on blue."""
    chance, pair = random.Random(seed), [Image.new("RGB", (128, 128), colour) for colour in ("white", "navy")]
    for _ in range(4):
        x, y, (width, height) = chance.randrange(100), chance.randrange(100), chance.sample([10, 60], 2)
        for picture, colour in zip(pair, ("red", "yellow"), strict=True):
            ImageDraw.Draw(picture).rectangle((x, y, x + width, y + height), colour)
    return pair


def pixels(file):
    return np.asarray(Image.open(file).convert("RGB"), int)


def on_show(user, run, after=None):
    """The newest entry, once the page offers it."""
    entry = until(
        lambda: user.page.wait_for_timeout(50) or next((e for e in history.heads(run)[:1] if e != after), None)
    )
    expect(user.see(f"[data-key='{entry.id}'] .tile.on")).to_be_visible()
    return entry


def test_the_result_follows_each_stroke_on_the_pad(studio, address, visit, tmp_path):
    files = {f"{n}_{side}.png": one for n in range(12) for side, one in zip(("input", "target"), bars(n), strict=True)}
    settings = {
        "resolution": 128,
        "crop": 64,
        "steps": 150,
        "latent_steps": 150,
        "perceptual_model": "",
        "preview_count": 1,
    }
    run = trained(studio, "pairs-quick", write(tmp_path / "bars", files), settings)
    user = visit(address)
    user.tab("Use")
    user.pad_ready()

    user.stroke("#pad", (0.35, 0.25), (0.35, 0.75))
    first = on_show(user, run)
    user.stroke("#pad", (0.65, 0.25), (0.65, 0.75))
    second = on_show(user, run, first)

    expect(user.see(".result img")).to_have_count(2)
    stroked = (pixels(second.path(second.inputs[0].file)) == (255, 0, 0)).all(axis=2)
    yellowness = pixels(user.saved().path()) @ (1, 1, -2)
    for half in (np.s_[:, :256], np.s_[:, 256:]):
        assert stroked[half].mean() > 0.03
        assert yellowness[half][stroked[half]].mean() > yellowness[half][~stroked[half]].mean() + 200
    assert history.heads(run) == [second]
    user.see("#pad").get_by_role("button", name="Undo").click()
    undone = on_show(user, run, second)
    assert (pixels(undone.path(undone.inputs[0].file))[:, 256:] == 255).all()

    user.upload(
        write(tmp_path / "large", {"site.png": bars(0)[0].resize((1200, 900))}) / "site.png", "[data-view=use_drop]"
    )
    dropped = on_show(user, run, undone)
    user.pad_ready()
    user.stroke("#pad", (0.4, 0.5), (0.6, 0.5))
    quick_look = on_show(user, run, dropped)
    user.press("Blank")
    expect(user.button("Back to your sketch")).to_be_visible()
    user.see(f"[data-key='{quick_look.id}'] .tile").click()
    expect(user.button("Back to your sketch")).to_be_hidden()
    user.pad_ready()
    user.press("Draw")
    whole = on_show(user, run, quick_look)
    assert (pixels(user.saved().path()).shape, whole.options) == ((900, 1200, 3), {})


def test_variations_and_a_redrawn_part_are_found_again_after_a_restart(studio, visit, pairs, quick):
    run, port = trained(studio, "pairs-starter", pairs, quick), free_range()
    with running(studio, port) as site:
        user = visit(site.address)
        user.tab("Use")
        user.fill("Variations", 4)
        user.press("A held-out input")
        four = on_show(user, run)
        expect(user.see("#results img")).to_have_count(4)
        user.see("#results img").nth(2).click()
        expect(user.see("#settings")).to_contain_text("Seed: 44")
        third = user.saved().path()
        assert read_settings(third)["seed"] == 44
        assert len({four.path(one.file).read_bytes() for one in four.pictures}) == 4

        user.fill("Variations", 1)
        user.press("Redraw a part")
        user.pad_ready("#mask")
        user.stroke("#mask", (0.4, 0.3), (0.4, 0.4))
        user.press("Redraw what is painted")
        redrawn = on_show(user, run, four)
        result = user.saved().path()
        changed = (pixels(result) != pixels(third)).any(axis=2)
        assert 0.003 < changed.mean() < 0.1
        assert not changed[32:].any()
        assert not changed[:, 32:].any()
        user.page.close()
    studio.close()

    with Studio() as again, running(again, port) as site:
        user = visit(site.address)
        user.tab("Use")
        user.ready()
        user.see(f"[data-key='{redrawn.id}'] .tile").click()
        expect(user.see(".result img")).to_have_count(2)
        assert user.saved().path().read_bytes() == result.read_bytes()
        user.see(f"[data-key='{four.id}'] .tile").click()
        expect(user.see("#results img")).to_have_count(4)
        expect(user.field("Variations")).to_have_value("4")


def test_a_tab_follows_its_run_through_a_rename_and_options_stay_with_their_run(studio, address, visit, pairs, quick):
    other, run = (trained(studio, "images-starter", pairs, quick | {"steps": 1}) for _ in range(2))
    user = visit(address)
    user.tab("Use")
    user.fill("Prompt", "a <b>barn")
    renamed = studio.rename(run, "keeper")
    studio.rename(other, run.name)
    expect(user.field("Run")).to_have_value("keeper")

    user.press("Draw")
    assert on_show(user, renamed).options["prompt"] == "a <b>barn"
    assert user.saved("Download LoRA").suggested_filename.startswith("keeper")

    studio.delete(renamed)
    expect(user.see(".empty")).to_contain_text("keeper was deleted")
    expect(user.page.get_by_role("link", name="Download LoRA")).to_have_count(0)
    user.field("Run").select_option(run.name)
    expect(user.field("Prompt")).to_have_value("")
    trained(studio, "images-starter", pairs, quick | {"steps": 1})
    expect(user.field("Run").locator("option")).to_have_count(2)
    expect(user.field("Run")).to_have_value(run.name)


def test_a_sketch_that_was_never_sent_is_kept_and_undo_stops_at_its_picture(studio, address, visit, pairs, quick):
    run = trained(studio, "pairs-starter", pairs, quick | {"steps": 1})
    user = visit(address)
    user.tab("Use")
    user.pad_ready()
    user.fill("Prompt", "a barn")
    user.stroke("#pad", (0.5, 0.3), (0.5, 0.7))
    until(lambda: user.page.wait_for_timeout(50) or kept_sketch(run.folder))
    user.page.reload()
    expect(user.field("Prompt")).to_have_value("a barn")
    user.pad_ready()

    user.press("A held-out input")
    held_out = on_show(user, run)
    user.press("Back to your sketch")
    expect(user.button("Back to your sketch")).to_be_hidden()
    user.pad_ready()
    expect(user.see("#pad").get_by_role("button", name="Undo")).to_be_disabled()
    user.press("Draw")

    drawn = on_show(user, run, held_out)
    rows, columns = (pixels(drawn.path(drawn.inputs[0].file)).max(axis=2) < 128).nonzero()
    assert np.ptp(rows) > 200 > 10 > np.ptp(columns)
