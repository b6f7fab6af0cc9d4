"""The strip above the tabs: the device, its memory and the current run."""

from typing import Any

from studio.ui.page import Page, action


def view(page: Page) -> dict[str, Any]:
    run = page.studio.store.training()
    return {"device": page.studio.device(), "run": run, "now": run and run.state()}


@action
def watch(page: Page, run: str) -> None:
    page.show_run(run, "monitor")
