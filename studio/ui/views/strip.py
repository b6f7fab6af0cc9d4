"""The strip above the tabs: the device, its memory, the current run and the public link."""

from typing import Any

from studio.ui.page import Page, viewer_action


def view(page: Page) -> dict[str, Any]:
    run = page.studio.store.training()
    shown: dict[str, Any] = {"device": page.studio.device(), "run": run, "now": run and run.state(), "sharing": None}
    if page.owner and (logins := page.site.logins):
        shown["sharing"] = {"tunnel": page.site.tunnel, "password": logins.passwords["viewer"]}
    return shown


@viewer_action
def watch(page: Page, run: str) -> None:
    page.show_run(run, "monitor")
