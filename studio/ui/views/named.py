"""The run or dataset that a button names.

A name passes to another after a delete or a rename, and a hidden tab goes on showing the old one. So a button also
sends the time at which its run or dataset was created.
"""

from studio.data.library import Dataset
from studio.errors import InputError
from studio.runs.folder import Run
from studio.service import results
from studio.ui.page import Page


def named_run(page: Page, name: str, created: float | None) -> Run:
    run = page.studio.run(name)
    if created not in (None, results.brief(run)["created"]):
        raise InputError(
            f"The run that was shown has been renamed or deleted, and another is now called {name}. Nothing was done."
        )
    return run


def named_dataset(page: Page, name: str, created: float | None) -> Dataset:
    dataset = page.studio.datasets.library.get(name)
    if created not in (None, dataset.record()["created"]):
        raise InputError(
            f"The dataset that was shown has been deleted, and another is now called {name}. Nothing was done."
        )
    return dataset


def current_dataset(page: Page, name: str = "", created: float | None = None) -> Dataset:
    """The one on the screen, with the files that it had there."""
    if not page.state.dataset:
        raise InputError("Choose a dataset first.")
    if name and named_dataset(page, name, created).name != page.state.dataset:
        raise InputError(f"Another dataset has just been opened, so nothing was done to {name}.")
    if not (dataset := page.dataset()):
        raise InputError("Nothing was changed.")
    if page.state.seen not in ("", dataset.files_version()):
        raise InputError("This dataset's files have just changed, so nothing was done. Look again, and repeat it.")
    return dataset
