"""The Storage view of the Runs tab: what the workspace holds, and trimming it."""

from typing import Any

from studio.engine.worker import Job
from studio.files import readable_size
from studio.service.storage import TOTALS
from studio.ui.page import Page, action, in_background
from studio.ui.views.named import named_run


def view(page: Page) -> dict[str, Any]:
    usage, measuring = page.studio.storage.latest()
    page.busy |= measuring
    runs = sorted(usage.runs.items(), key=lambda run: -sum(run[1].values())) if usage else []
    return {"usage": usage, "runs": runs, "titles": TOTALS, "limit": f"{page.studio.storage.cache.limit():g}"}


def _report(page: Page, outcome: tuple[int, list[str]]) -> None:
    page.say(" ".join([f"{readable_size(outcome[0])} freed.", *outcome[1]]))


@action
def trim(page: Page, keys: list[str]) -> None:
    page.follow("trim", in_background(Job(lambda _: page.studio.storage.trim(keys), "Trimming")), _report)


@action
def delete_export(page: Page, run: str, folder: str, created: float | None = None) -> None:
    found = named_run(page, run, created)
    page.studio.storage.check_unneeded(found, folder)
    page.studio.delete_export(found, folder)
    page.say(f"The export {folder} of {run} was deleted.")


@action
def set_limit(page: Page, gigabytes: str) -> None:
    (cache := page.studio.storage.cache).set_limit(gigabytes)
    job = in_background(Job(lambda _: cache.keep_to_limit(), "Trimming"))
    page.follow("trim", job, lambda page, _: page.say(f"The cache's limit is now {cache.limit():g} GB."))
