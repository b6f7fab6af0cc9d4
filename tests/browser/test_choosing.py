import pytest
from playwright.sync_api import expect

from studio.ui.server import running
from tests.support.cards import pretend
from tests.support.running import free_range

pytestmark = pytest.mark.browser


@pytest.mark.slow
def test_a_small_card_gets_a_recommendation_and_a_button_for_a_resolution_that_fits(studio, pairs, visit, monkeypatch):
    pretend(monkeypatch, 8, 32)
    studio.datasets.create("mine", "pairs", studio.datasets.uploads_from(pairs))
    with running(studio, free_range()) as site:
        user = visit(site.address)
        user.press("Next: Train →")
        for words in ("Recommended", "pairs-klein", "Fits, but slowly", "Apache-2.0", "Loads in ComfyUI"):
            expect(user.see(".preset.on")).to_contain_text(words)
        expect(user.see(".reason")).to_contain_text("With 6 pairs")

        expect(user.page.locator(".preset").first).to_contain_text("Recommended")
        expect(user.page.locator(".preset:visible")).to_have_count(6)
        user.see(".more-presets summary").click()
        user.see(".preset", "pairs-klein-9b").click()
        expect(user.see(".more-presets summary")).to_contain_text("FLUX.2 klein 9B (chosen)")
        for words in ("may not be used commercially", "is gated", "System RAM"):
            expect(user.see(".plan")).to_contain_text(words)
        user.see(".preset", "Recommended").click()
        expect(user.see(".preset.on")).to_contain_text("Recommended")

        user.fill("Resolution", 4096)
        expect(offer := user.button("Use resolution 1024")).to_be_in_viewport()
        offer.click()
        expect(user.field("Resolution")).to_have_value("1024")
        expect(user.see(".plan .error")).to_have_count(0)
