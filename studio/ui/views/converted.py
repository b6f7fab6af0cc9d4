"""Another trainer's configuration, dropped on the Train tab."""

from studio.data.library import Dataset
from studio.engine.worker import Job
from studio.files import remove
from studio.progress import Progress
from studio.service import converting
from studio.ui.page import Page, action, in_background
from studio.ui.views import data


def _show(page: Page, received: tuple[str, Dataset | None]) -> None:
    name, dataset = received
    if not (conversion := converting.kept(page.studio.workspace, name)):
        return
    recipe, shown = conversion.preset.recipe, page.dataset()
    if not dataset and shown and shown.record()["recipe"] == recipe:
        dataset = shown
    data.choose(page, dataset.name if dataset else "")
    page.state.recipe, page.state.preset, page.state.values = recipe, name, {}
    page.state.revision += 1


@action
def receive(page: Page, files: list[list[str]], zone: str = "") -> None:
    uploads, datasets = page.site.uploaded(files), page.studio.datasets

    def work(progress: Progress) -> tuple[str, Dataset | None]:
        try:
            return converting.receive(uploads, datasets, progress)
        finally:
            for _, path in uploads:
                remove(path)

    page.follow("convert", in_background(Job(work, "Converting")), _show)
