"""The tabs on a phone, by keyboard, and after a restart."""

import pytest
from playwright.sync_api import expect

from studio.ui.server import running
from tests.support.datasets import Kept
from tests.support.pictures import pair_files
from tests.support.running import free_range

pytestmark = [pytest.mark.browser, pytest.mark.slow]

LONG = "Facades_of_the_old_town_hall_in_winter_light"
# Not the page's width alone, because a card that clips or scrolls would hide what is too wide for it.
OVERHANGING = """() => [...document.querySelectorAll("html, [data-view] :not(.plot *)")]
    .filter((one) => one.checkVisibility() && !one.closest("details:not([open])"))
    .filter((one) => one.getBoundingClientRect().left < 0 || one.getBoundingClientRect().right > innerWidth
        || (one.matches("html, .card") && one.scrollWidth > one.clientWidth + 1))
    .map((one) => one.outerHTML.slice(0, 90))"""


def signed_in(visit, site, role):
    (window := visit(site.address)).sign_in(role.capitalize(), site.logins.passwords[role])
    expect(window.button("Sign out")).to_be_visible()
    return window


def test_nothing_is_wider_than_a_phone(visit, studio, toy, pairs, quick, bases):
    def fits(window, awaited):
        expect(window.see(awaited).first).to_be_visible()
        assert window.page.evaluate(OVERHANGING) == [], awaited

    with running(studio, free_range(), share=True, models=[pairs, bases.root]) as site:
        owner, viewer = (signed_in(visit, site, role) for role in ("owner", "viewer"))
        for window in (owner, viewer):
            window.page.set_viewport_size({"width": 390, "height": 800})
        fits(owner, ".welcome")
        fits(viewer, ".empty")
        dataset = studio.datasets.create(LONG, "pairs", studio.datasets.uploads_from(pairs))
        studio.wait(done := studio.start("pairs-starter", dataset, quick | {"steps": 1}))
        arrived, release = toy.hold_at(1)
        names = [done.name, *(studio.start("toy", name=f"{LONG}_{number}").name for number in range(5))]
        assert arrived.wait(60)
        owner.see("[aria-label=Dataset]").select_option(dataset.name)
        for section in range(4):
            owner.see(".tools summary").nth(section).click()
        fits(owner, ".tile")
        owner.tab("Train")
        fits(owner, "#setting-steps")
        for window in (owner, viewer):
            window.tab("Runs")
            fits(window, "button.current")
            fits(window, ".outcome [title]")
            for count, name in enumerate(names, 1):
                window.page.get_by_label(f"Compare {name}", exact=True).click()
                expect(window.see(".heading p")).to_contain_text(f"{count} run")
            window.press(done.name)
            fits(window, ".wipe")
            window.tab("Runs")
            window.press("Compare")
            fits(window, ".compared img")
        release.set()
        owner.tab("Use")
        fits(owner, "#pad canvas")


def test_the_main_job_by_keyboard(user, studio, pairs, quick):
    def tab_to(target):
        expect(target).to_be_attached()
        for _ in range(150):
            user.page.keyboard.press("Tab")
            if target.evaluate("one => one === document.activeElement"):
                return
        pytest.fail(f"Tab never reached {target}")

    def enter(target):
        tab_to(target)
        user.page.keyboard.press("Enter")

    def choose_files(zone, files):
        with user.page.expect_file_chooser() as chooser:
            enter(user.see(zone).locator("input[type=file]").first)
        chooser.value.set_files(files)

    studio.save_preset("Tiny", "pairs-starter", quick | {"base": "starter"})
    choose_files(".zone.main", sorted(pairs.iterdir()))
    enter(user.button("Next: Train →"))
    expect(user.see(".preset .fit").first).to_be_visible()
    tab_to(user.see(".preset.on"))
    user.page.keyboard.press("End")
    expect(user.see(".preset.on")).to_contain_text("Tiny")
    user.ready()
    tab_to(user.field("Steps"))
    user.page.keyboard.type("2")
    enter(user.button("Start"))
    expect(user.see("#status")).to_have_text("finished")
    enter(user.button("Next: Use →"))
    user.ready()
    choose_files("[data-view=use_drop]", pairs / "0_input.png")
    for name, ending in (("Save the result", ".png"), ("Download LoRA", "step2.safetensors")):
        with user.page.expect_download() as saved:
            enter(user.page.get_by_role("link", name=name))
        assert saved.value.suggested_filename.endswith(ending)


def test_arrows_walk_the_gallery_and_a_caption_outlasts_a_restart_and_a_new_login(visit, studio, tmp_path):
    (kept := Kept(studio, tmp_path)).drop(pair_files(6, 64))
    with running(studio, free_range(), share=True) as site:
        owner, port = signed_in(visit, site, "owner"), int(site.address.rstrip("/").rpartition(":")[2])
        owner.see(".tile").first.click()
        for key, name in (("End", "5"), ("ArrowRight", "0"), ("ArrowRight", "1")):
            owner.page.keyboard.press(key)
            expect(owner.see(".tile.on:focus .name > span")).to_have_text(name)
        for _ in range(2):
            owner.page.keyboard.press("Tab")
        expect(owner.see("textarea")).to_be_focused()
    owner.fill("Caption", "typed while it was away")
    expect(owner.see(".toast.offline")).to_contain_text("not answering")

    with running(studio, port, share=True) as site:
        owner.press("Sign in again")
        owner.sign_in("owner", site.logins.passwords["owner"])
        expect(owner.see("textarea")).to_have_value("typed while it was away")
        assert kept.captions()["1"] == "typed while it was away"
        owner.press("Sign out")
        expect(owner.button("Login")).to_be_visible()
