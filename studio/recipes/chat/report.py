"""Inspects conversations as the model will see them."""

from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from studio.data.chat.extras import with_tools_first
from studio.data.chat.listing import ConversationListing
from studio.data.chat.model import Row
from studio.data.chat.read import duplicate_findings
from studio.data.chat.tools import spelt_out
from studio.data.chat.turns import TEXT, Turns, is_trained
from studio.data.listing import Detail, Span, histogram
from studio.data.report import Finding
from studio.data.source import Source
from studio.data.text_files import held_out_by_name
from studio.errors import InputError
from studio.files import unused_path, write_json
from studio.models.language.template import Template, Tokens, shared_template
from studio.models.pretrained import look_up
from studio.progress import Progress
from studio.recipes.chat.settings import ChatSettings
from studio.recipes.chat.tokenising import Tokenising
from studio.text import plural

MOST_HELD_OUT = 100
_CHARACTERS_A_TOKEN = 4


def with_system(turns: Turns, system: str) -> Turns:
    if system and turns[0]["role"] not in ("system", TEXT):
        return with_tools_first([{"role": "system", "content": system}, *turns])
    return turns


@dataclass(kw_only=True)
class ChatReport(ConversationListing):
    groups_by_question: ClassVar[bool] = True

    settings: ChatSettings
    template: Template | None = None
    lengths: dict[str, int] = field(default_factory=dict)
    """In tokens, before cutting."""
    longest: list[int] = field(default_factory=list)
    """The training rows' lengths as trained, longest first."""

    def tokens(self, row: Row) -> Tokens:
        assert self.template
        return self.template.encode(with_system(row.turns, self.settings.system))

    def as_trained(self, row: Row) -> Turns:
        return with_system(row.turns, self.settings.system)

    def detail(self, entry: Row) -> Detail:
        turns = self.as_trained(entry)
        if not self.template or entry.key not in self.lengths:
            answer = "" if entry.excluded else "trained"
            plain = [Span(f"{t['role']}: {spelt_out(t)}\n", answer if is_trained(t) else "") for t in turns]
            return Detail(f"{entry.key}, shown without the model's template", plain)
        tokens, most = self.tokens(entry), self.settings.max_length
        if entry.excluded:
            return Detail(f"{entry.key} · {plural(len(tokens.ids), 'token')}, not trained on", [Span(tokens.text)])
        kinds = ["trained" if on else "" for on in tokens.trained[:most]] + ["cut"] * len(tokens.trained[most:])
        spans, at = [], 0
        for kind, run in groupby(zip(kinds, tokens.ends, strict=True), key=lambda pair: pair[0]):
            spans.append(Span(tokens.text[at : (at := max(end for _, end in run))], kind))
        use = "scored" if any(row is entry for row in self.held_out) else "trained on"
        facts = f"{entry.key} · {plural(len(kinds), 'token')}, {kinds.count('trained'):,} of them {use}"
        legend = [Span(use, "trained")]
        if "cut" in kinds:
            legend.append(Span("cut off", "cut"))
        return Detail(facts, spans, legend)

    def items_json(self) -> list[dict[str, Any]]:
        return [
            {
                "id": row.key,
                "input": next((turn["content"] for turn in row.turns if turn["role"] == "user"), None),
                "target": spelt_out(row.turns[-1]),
                "caption": "",
                "turns": len(row.turns),
                "tokens": self.lengths.get(row.key),
            }
            for row in self.usable
        ]

    def dump(self, folder: Path) -> None:
        write_json(unused_path(folder, "rows", ".json"), [{"id": r.key, "messages": r.turns} for r in self.usable])


R = TypeVar("R", bound=ChatReport)


def _template(report: ChatReport) -> Template | None:
    try:
        model = look_up(report.settings.base)
        if not model.folder:
            raise InputError(model.trouble)
        template = shared_template(model.folder, report.settings.trust_remote_code, report.settings.add_tools)
    except InputError as error:
        message = f"Token counts are estimates, as the base's tokenizer is not at hand. {error}"
        report.findings.append(Finding("tokenizer", "note", [], message))
        return None
    if not template.own:
        message = "The base has no chat template, so a plain one is used, and saved with the result."
        report.findings.append(Finding("template", "note", [], message))
    return template


def inspect_chat(source: Source, settings: ChatSettings, progress: Progress) -> ChatReport:
    report = ChatReport(entries=[], settings=settings)
    report.read(source, settings.columns, progress, settings.as_edits())
    return completed(report, source, progress)


def completed(report: R, source: Source, progress: Progress) -> R:
    """Tokenises the rows that have been read, splits them and settles the account."""
    settings = report.settings
    if report.entries and (template := _template(report)):
        report.template = template
        tokenising = Tokenising(template, settings)
        for row in progress.each("Tokenising", report.entries):
            tokenising.add(row, report.tokens)
        report.lengths, report.findings = tokenising.lengths, [*report.findings, *tokenising.findings()]
    twins = [one for one in duplicate_findings(report.usable) if one.severity != "note" or report.groups_by_question]
    report.findings = [*report.findings, *twins, *held_out_by_name(report.entries, "row")]
    report.split(settings.held_out, MOST_HELD_OUT)

    def length(row: Row) -> int:
        return report.lengths.get(row.key) or sum(len(turn["content"]) for turn in row.turns) // _CHARACTERS_A_TOKEN + 1

    report.longest = sorted((min(length(row), settings.max_length) for row in report.training), reverse=True)
    report.charts = {"Length in tokens": histogram(map(length, report.usable))}
    report.settle(source.files)
    return report
