"""The Runs tab."""

from typing import Any

from studio.ui.page import Page, action


def view(page: Page) -> dict[str, Any]:
    return {"runs": page.studio.runs()}


@action
def show(page: Page, run: str, tab: str) -> None:
    page.show_run(run, tab)


@action
def delete(page: Page, run: str) -> None:
    page.studio.delete(run)
    page.say(f"{run} was deleted.")
