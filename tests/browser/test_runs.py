import re
import zipfile

import pytest
from PIL import Image
from playwright.sync_api import expect

from studio.models.header import read_header
from studio.ui.server import running
from tests.support.running import free_range, trained, until

pytestmark = pytest.mark.browser


@pytest.mark.slow
def test_sweep_two_learning_rates_compare_them_and_export_the_recommended_checkpoint(user, studio, pairs, quick):
    studio.save_preset("Tiny", "pairs-starter", quick | {"steps": 6, "eval_every": 2})
    user.upload(sorted(pairs.iterdir()))
    user.press("Next: Train →")
    user.see(".preset", "Tiny").click()
    expect(user.see(".preset.on")).to_contain_text("Tiny")
    user.see(".label-wrap", "Try several values").click()
    user.fill("Values", "1e-5, 0.01")
    user.press("Queue a run for each")
    expect(user.see(".chip.finished")).to_have_count(2)

    user.press("Compare")
    expect(user.see("tr.differs td")).to_have_text(["Learning rate", "1e-05", "0.01"])
    user.page.wait_for_function(
        "document.getElementById('compare-plot')?.data?.map(line => line.x.length).join() == '4,4'"
    )
    expect(user.see(".side-by-side img")).to_have_count(2 * 4)
    best = min(map(studio.summary, studio.store.all()), key=lambda summary: summary["metrics"]["val_loss"])
    expect(user.see("th", "best")).to_contain_text(best["run"])
    user.see(".compare .primary").click()

    expect(user.field("Checkpoint")).to_have_value(re.compile(rf"Step {best['checkpoint']}\b"))
    user.choose("Precision", "fp32")
    user.press("Export")
    download = user.download(user.see(".export", "fp32").get_by_role("link", name="Download"))
    metadata = read_header(download.path()).metadata
    assert (metadata["ss_output_name"], metadata["ss_steps"]) == (best["run"], str(best["checkpoint"]))

    user.press("Checkpoints by strength")
    assert Image.open(user.download(user.page.get_by_role("link", name="Save the result")).path()).width > 4 * 256
    inputs = sorted(pairs.glob("*_input.png"))
    user.upload(inputs, "[data-view=use_drop]")
    user.upload(inputs[:2], "[data-view=use_drop]")  # before the first batch is done
    expect(user.see(".history .tile")).to_have_count(3)
    user.see(".history .tile", "6 pictures").click()
    expect(user.see("#results img")).to_have_count(6)
    assert zipfile.ZipFile(user.saved(f"Save all {len(inputs)}").path()).namelist() == [
        f"{one.stem}_output.png" for one in inputs
    ]
    assert {url for url in user.requested if not url.startswith((user.page.url, "data:", "blob:"))} == set()


@pytest.mark.slow
def test_the_queue_is_managed_from_the_runs_tab_and_trains_on_with_every_tab_closed(address, visit, studio, toy):
    arrived, release = toy.hold_at(1)
    first, _, second, third = (studio.start("toy", name=name) for name in ("first", "unwanted", "second", "third"))
    assert arrived.wait(60)
    user = visit(address)
    user.tab("Runs")
    user.see("tr", "unwanted").get_by_role("button", name="Cancel").click()
    expect(user.see(".chip.stopped")).to_be_visible()
    user.press("Move third earlier")
    expect(user.see("[data-key=queue] .link")).to_have_text(["first", "third", "second"])
    user.page.close()
    release.set()
    assert {studio.wait(run)["status"] for run in (first, second, third)} == {"finished"}

    user = visit(address)
    user.tab("Runs")
    user.press("More for unwanted")
    user.press("Delete")
    user.press("More for first")
    user.fill("New name", "keeper")
    user.press("Rename")
    user.press("More for keeper")
    user.fill("New value", "0.2")
    user.press("Clone with this change")
    expect(user.see(".chip.finished")).to_have_count(4)
    assert sorted(studio.store.names()) == ["keeper", "sample-lr-0.2", "second", "third"]


@pytest.mark.slow
def test_the_owner_copies_the_link_and_a_viewer_only_watches(visit, studio, pairs, quick):
    trained(studio, "pairs-starter", pairs, quick)
    with running(studio, free_range(), share=True) as site:
        until(lambda: site.tunnel.link)
        owner, viewer = visit(site.address), visit(site.address)
        owner.page.context.grant_permissions(["clipboard-read", "clipboard-write"])
        owner.sign_in("owner", site.logins.passwords["owner"])
        for button, text in (("Copy link", site.tunnel.link), ("Copy their password", site.logins.passwords["viewer"])):
            owner.press(button)
            until(lambda text=text: owner.page.evaluate("navigator.clipboard.readText()") == text)

        viewer.sign_in("viewer", site.logins.passwords["viewer"])

        expect(viewer.see(".verdict")).to_be_visible()
        viewer.page.wait_for_function(
            "document.querySelector('.wipe img').naturalWidth && document.getElementById('loss-plot').data"
        )
        expect(viewer.page.get_by_role("tab")).to_have_text(["Monitor", "Runs"])
        expect(viewer.button("Extend to")).to_have_count(0)
        assert {
            url for url in owner.requested + viewer.requested if not url.startswith((site.address, "data:", "blob:"))
        } == set()
