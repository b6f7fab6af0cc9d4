"""The Storage view of the Runs tab: what the workspace holds, and trimming it."""

from typing import Any

from studio.files import free_bytes
from studio.ui.page import Page


def view(page: Page) -> dict[str, Any]:
    return {"free": free_bytes(page.studio.workspace.root)}
