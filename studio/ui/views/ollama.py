"""The button that adds a run's model to Ollama, among the exports on the Use tab."""

from studio.runs.folder import Run
from studio.service import ollama, ollama_program
from studio.ui.page import Page, action
from studio.ui.views.named import named_run


def offered(page: Page, run: Run) -> bool:
    return page.owner and bool(ollama_program.find()) and not ollama.why_not(run)


@action
def add(page: Page, run: str, created: float, step: int, precision: str | None = None) -> None:
    def show(page: Page, added: ollama.Added) -> None:
        page.state.in_ollama = created, added.sentence, added.command
        page.say(added.sentence)

    job = page.studio.add_to_ollama(named_run(page, run, created), step=step, precision=precision)
    page.state.in_ollama = None
    page.follow("ollama", job, show)
