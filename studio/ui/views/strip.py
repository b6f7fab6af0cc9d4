"""The strip above the tabs: the device, its memory, its self-test, the current run and the public link."""

from typing import Any

from studio.service import results
from studio.service.self_test import report, supervising
from studio.ui.access import SIGN_OUT
from studio.ui.page import Page, action, viewer_action
from studio.ui.views.named import named_run
from studio.ui.views.proposing import standing


def view(page: Page) -> dict[str, Any]:
    run = page.studio.store.training()
    shown: dict[str, Any] = {"device": page.studio.device(), "run": run, "now": run and run.state(), "sharing": None}
    shown |= {"created": run and results.brief(run)["created"], "sign_out": page.site.logins and SIGN_OUT}
    shown["proposing"] = standing(page.job("propose"))
    if page.owner and (logins := page.site.logins):
        shown["sharing"] = {"tunnel": page.site.tunnel, "password": logins.passwords["viewer"]}
    if page.owner and page.state.tested:
        shown["report"] = page.links.file(page.studio.workspace.root / report.NAME, f"diptych-{report.NAME}")
    return shown


@viewer_action
def watch(page: Page, run: str, created: float | None = None) -> None:
    page.show_run(named_run(page, run, created).name, "monitor")


@action
def self_test(page: Page) -> None:
    def show(page: Page, made: report.Report) -> None:
        page.state.tested = not made.errors, made.sentence

    if not page.job("self_test"):
        page.state.tested = None
        page.follow("self_test", supervising.start(page.studio), show)
