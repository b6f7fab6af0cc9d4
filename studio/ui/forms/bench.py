"""What every kind of try shares: its run, its checkpoint and its options."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import gradio as gr

from studio.data.library import Upload
from studio.engine.worker import Job
from studio.errors import InputError, StudioError, explain
from studio.runs.folder import Run
from studio.runs.history import Entry
from studio.service import results
from studio.ui.forms.bridge import QUIET, act, page_of, refresh, tell
from studio.ui.forms.editor import Editor, after_reading
from studio.ui.forms.fields import Fields
from studio.ui.page import Page, find_run
from studio.ui.views import history

Updates = dict[Any, Any]
_RUNS_KEPT = 20


@dataclass(frozen=True)
class Event:
    values: Mapping[Any, Any]
    """By component, as they were on the screen."""
    request: gr.Request
    data: gr.EventData


class Bench:
    """One run in one browser tab. Its listeners act on this run and no other, whatever it is called by then."""

    def __init__(self, page: Page, run: Run, checkpoint: gr.Dropdown) -> None:
        self.site, self.checkpoint, self.recipe = page.site, checkpoint, results.recipe_of(run)
        self._name, self._created, self._reopened = run.name, run.record().created, page.state.reopened
        self.fields = Fields("option", self.recipe.apply_options, {}, page.state.typed.get(str(self._created)))
        self.more_inputs: dict[int, Upload] = {}
        """By number, what goes with the sketch, if the run reads several inputs."""

    @property
    def run(self) -> Run:
        if not (run := find_run(self.site.studio.store, self._name, self._created)):
            raise InputError(f"The run {self._name} has been deleted, so nothing was done.")
        self._name = run.name
        return run

    def add_options(self) -> None:
        """Paths and a conversation's earlier turns come from the other components."""
        infos = [info for info in self.recipe.apply_options.infos() if not info.path and info.key != "earlier"]
        self.fields.add([info for info in infos if info.basic])
        if folded := [info for info in infos if not info.basic]:
            with gr.Accordion("More options", open=False):
                self.fields.add(folded)

    def keep_options(self) -> None:
        """In the browser, so that they outlast a reload and a visit to another run."""

        def keep(page: Page, *values: Any) -> None:
            others = [one for one in page.state.typed.items() if one[0] != str(self._created)][-_RUNS_KEPT:]
            page.state.typed = dict([*others, (str(self._created), self.fields.changes(values))])

        changed = [field.change for field in self.fields.components]  # type: ignore[attr-defined]
        self.fields.mark(act(self.site, changed, keep, self.fields.components, trigger_mode="always_last"))

    def was_reopened(self, event: Event) -> bool:
        """Whether an entry has been clicked since the last call. Its signal also fires when the form first appears."""
        before, self._reopened = self._reopened, self.page(event).state.reopened
        return before != self._reopened

    def shown(self, event: Event) -> Entry | None:
        return history.entry_of(self.run, self.page(event).state.tried)

    def page(self, event: Event) -> Page:
        return page_of(self.site, event.request)

    def tell(self, event: Event, action: Callable[[Page], None]) -> None:
        tell(self.site, event.request, lambda page: action(page) if self.is_shown(page) else None)

    def is_shown(self, page: Page) -> bool:
        return self._created in page.state.run_created.values()

    def on(
        self,
        events: Sequence[Any],
        handler: Callable[[Event], Iterable[Updates]],
        inputs: Sequence[Any] = (),
        outputs: Sequence[Any] = (),
        *,
        editors: Sequence[Editor] = (),
        tries: bool = True,
        **options: Any,
    ) -> None:
        """A handler that `tries` is also given the checkpoint and the options."""

        def listener(values: dict[Any, Any], request: gr.Request, data: gr.EventData) -> Iterator[Any]:
            updates: Updates = {}
            try:
                for updates in handler(Event(values, request, data)):
                    yield updates or gr.skip()  # Gradio takes an empty dict for one component's value
            except (StudioError, OSError) as error:  # as a message of ours, because Gradio's are HTML
                text = explain(error)
                tell(self.site, request, lambda page: page.say(text, "error"))
            if not updates:
                yield gr.skip()

        given = {self.checkpoint, *inputs, *(one.upload for one in editors), *(self.fields.components if tries else ())}
        attach = after_reading(editors, events) if editors else partial(gr.on, events)
        # Unprocessed, because the list of checkpoints may be another run's by now, and the settings check the rest.
        done = refresh(attach(listener, given, [*outputs], preprocess=False, **QUIET | options))
        if tries:
            self.fields.mark(done)

    def options(self, event: Event) -> dict[str, Any]:
        return self.fields.changes([event.values[field] for field in self.fields.components])

    def record(
        self, event: Event, inputs: str | list[Upload], options: Mapping[str, Any] | None = None, **how: Any
    ) -> Job[Entry]:
        """Starts a try. Its result comes on show when it is done, even after a reload."""
        options = {**self.options(event), **(options or {})}
        step = event.values[self.checkpoint]
        job = self.site.studio.tries.record(self.run, inputs, options, step, more_inputs=self.more_inputs, **how)
        tell(self.site, event.request, lambda page: history.show_when_done(page, job, self._created))
        return job
