"""Saves the box editor's edits. A browser sends those that it has no receipt for with each of its requests."""

import logging
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from studio.data.library import Dataset
from studio.errors import InputError, explain
from studio.ui.page import Page
from studio.ui.views.named import named_dataset

log = logging.getLogger(__name__)


class _Sent(BaseModel):
    id: str
    dataset: str
    edit: dict[str, Any]


def reference(dataset: Dataset) -> str:
    """With the time at which it was made, because its name can pass to another."""
    return f"{dataset.name}@{dataset.record()['created']!r}"


def referred(page: Page, dataset: str) -> Dataset:
    name, _, created = dataset.rpartition("@")
    try:
        return named_dataset(page, name, float(created))
    except ValueError:
        raise InputError("The studio does not know that request. Reload the page.") from None


def _save_one(page: Page, sent: _Sent) -> None:
    """An edit whose receipt was lost comes again, and must not take back what has been done since."""
    saved = page.site.saved_edits
    with page.site.saving:
        if sent.id in saved:
            return
        if sent.edit.get("op") not in ("boxes", "classes"):
            raise InputError("It is no edit of labels.")
        page.studio.datasets.edit(referred(page, sent.dataset), sent.edit)
        saved.append(sent.id)


def save(page: Page, edits: object) -> dict[str, list[str]]:
    """The receipt. An edit that is neither taken nor refused, as on a full disk, stays with the browser."""
    receipt: dict[str, list[str]] = {"taken": [], "refused": []}
    try:
        waiting = TypeAdapter(list[_Sent]).validate_python(edits) if edits and page.owner else []
    except ValidationError:
        page.say("The studio does not know that request. Reload the page.", "error")
        return receipt
    for sent in waiting:
        try:
            _save_one(page, sent)
        except InputError as error:
            page.say(f"That change was not saved. {error}", "error")
            receipt["refused"].append(sent.id)
        except Exception as error:
            if not isinstance(error, OSError):
                log.exception("An edit of labels failed")
            page.say(f"The labels cannot be saved just now, so keep this tab open. {explain(error)}", "error")
            break
        else:
            receipt["taken"].append(sent.id)
    return receipt
