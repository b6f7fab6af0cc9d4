"""Trying a run that writes: a conversation, or openings to go on from."""

import html
from collections.abc import Iterator, Mapping
from typing import Any

import gradio as gr

from studio.engine.worker import Job
from studio.errors import InputError
from studio.runs.history import Entry, chain
from studio.ui.forms.bench import Bench, Event, Updates
from studio.ui.forms.bridge import view
from studio.ui.forms.talk_picture import OPTION, TalkPicture
from studio.ui.views import history


def _message(role: str, text: str, **metadata: str) -> dict[str, Any]:
    """The Chatbot takes HTML even with Markdown off, and strips a bare string's indentation."""
    return {"role": role, "content": {"type": "text", "text": html.escape(text, quote=False)}, "metadata": metadata}


class TextTrial:
    def __init__(self, bench: Bench) -> None:
        self.bench, self.trial = bench, bench.recipe.trial
        self.converses = self.trial.input == "conversation"
        self._last = ""
        """The id of the newest entry on show."""
        self._answering: Job[Entry] | None = None
        with gr.Column(elem_id="stage", elem_classes="side"):
            self.picture = TalkPicture(bench) if OPTION in bench.recipe.apply_options.model_fields else None
            self.talk = gr.Chatbot(
                label="Conversation",
                show_label=False,
                placeholder=self.trial.hint,
                render_markdown=False,  # what a model writes is text
                latex_delimiters=[],
                group_consecutive_messages=False,
                feedback_options=None,
                buttons=[],  # its own would copy the escaped text
                elem_id="talk",
            )
            with gr.Row(elem_classes="line"):
                hint = "Enter sends; Shift+Enter makes a new line"
                self.text = gr.Textbox(
                    label=self.trial.label, placeholder=hint, container=False, max_lines=5, min_width=120
                )
                self.go = gr.Button(self.trial.button, variant="primary", scale=0, min_width=0)
            self.result = view("use_result")

    def add_buttons(self) -> None:
        self.again = gr.Button("Ask again", min_width=0, visible=self.converses)
        self.new = gr.Button("New chat", min_width=0, visible=self.converses)

    def listen(self) -> None:
        bench = self.bench
        about = [self.picture.place] if self.picture else []
        bench.on([self.go.click, self.text.submit], self._send, [self.text, *about], [self.talk, self.text])
        bench.on([self.again.click], self._again, about, [self.talk])
        bench.on([self.new.click, self.talk.clear], self._new, outputs=[self.talk], tries=False)
        shown = [self.talk, *about]
        bench.on([self.result.change], self._follow_the_view, outputs=shown, tries=False, trigger_mode="always_last")
        for place in about:
            # Not `clear`, which a drop on the old picture fires before it is known whether the new one can be used.
            bench.on([place.upload], self._new_picture, about, shown, tries=False, trigger_mode="multiple")
        bench.on([self.result.retry], self._reopen, outputs=bench.fields.components, tries=False)

    def _entries(self) -> list[Entry]:
        return chain(self.bench.run, self._last) if history.entry_of(self.bench.run, self._last) else []

    def _said(self, text: str, step: int | None, options: Mapping[str, Any]) -> dict[str, Any]:
        infos = self.bench.recipe.apply_options.infos()
        off = [f", {info.title.lower()} off" for info in infos if str(options.get(info.key)) == "False"]
        return _message("assistant", text, title=f"Step {step:,}{''.join(off)}")

    def _messages(self, entries: list[Entry]) -> list[dict[str, Any]]:
        messages, before = [], None
        for entry in entries:
            turn = len(entry.options.get("earlier", ()))
            if self.converses and turn != before:  # otherwise it was asked again
                messages.append(_message("user", entry.text))
            messages.append(self._said(history.answer_of(entry), entry.step, entry.options))
            before = turn
        return messages

    def _about(self, event: Event) -> dict[str, str]:
        return self.picture.options(event) if self.picture else {}

    def _ask(self, event: Event, text: str, earlier: list[str], asked: Updates) -> Iterator[Updates]:
        entries, step = self._entries() if self.converses else [], event.values[self.bench.checkpoint]
        options = self.bench.options(event) | ({"earlier": earlier} if earlier else {})
        about = self._about(event)
        job = self._answering = self.bench.record(event, text, options | about, follows=self._last if entries else "")
        messages, written = self._messages(entries), None
        if self.converses and asked:
            messages.append(_message("user", text))
        while not job.finished.wait(0 if written is None else 0.1):
            if job.text != written:
                first, written = written is None, job.text
                yield {self.talk: [*messages, self._said(written or "…", step, options)]} | (asked if first else {})
        if job.error or job.cancelled:  # the message goes back into its box
            yield {self.talk: self._messages(self._entries())} | ({self.text: text} if asked else {})
        elif about == self._about(event):  # otherwise the view brings the answer on show, with its own picture
            self._last = job.result().id
            yield {self.talk: self._messages(self._entries())} | (asked if written is None else {})

    def _send(self, event: Event) -> Iterator[Updates]:
        text, entries = event.values[self.text], self._entries()
        if not self.converses:
            yield from self._ask(event, text, [], {})
            return
        if not text.strip():
            raise InputError("Type something first.")
        if entries and entries[-1].pictures and not self._about(event):  # its picture has been removed
            self._last, entries = "", []
        yield from self._ask(event, text, history.turns(entries[-1]) if entries else [], {self.text: ""})

    def _again(self, event: Event) -> Iterator[Updates]:
        if not (entries := self._entries()):
            raise InputError("Ask something first.")
        if entries[-1].pictures and not self._about(event):
            raise InputError("That was asked about a picture which has been removed. Add a picture, and ask anew.")
        yield from self._ask(event, entries[-1].text, [*entries[-1].options.get("earlier", ())], {})

    def _new(self, event: Event) -> Iterator[Updates]:
        self._last = ""
        self.bench.tell(event, lambda page: setattr(page.state, "tried", ""))
        yield {self.talk: []}

    def _new_picture(self, event: Event) -> Iterator[Updates]:
        """What has been said was about the old one, so the conversation starts anew."""
        assert self.picture
        try:
            self.picture.take(event)
        except InputError:
            yield self.picture.shown
            raise
        if self._answering:
            self._answering.cancel()
        yield from (updates | self.picture.shown for updates in self._new(event))

    def _follow_the_view(self, event: Event) -> Iterator[Updates]:
        if (tried := self.bench.page(event).state.tried) != self._last:
            self._last = tried
            entries = self._entries()
            about = self.picture.follow(entries[-1]) if self.picture and entries else {}
            yield {self.talk: self._messages(entries)} | about

    def _reopen(self, event: Event) -> Iterator[Updates]:
        if self.bench.was_reopened(event) and (entry := self.bench.shown(event)):
            yield self.bench.fields.values(entry.options)
