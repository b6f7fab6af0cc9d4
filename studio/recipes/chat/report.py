"""Inspects conversations as the model will see them."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any

from studio.data.chat.listing import ConversationListing
from studio.data.chat.model import Row, about
from studio.data.chat.read import duplicate_findings
from studio.data.chat.turns import TEXT, Turns, is_trained
from studio.data.listing import Detail, Span, histogram
from studio.data.report import Finding, some
from studio.data.source import Source
from studio.data.text_files import held_out_by_name
from studio.errors import InputError
from studio.files import unused_path, write_json
from studio.models.language.template import Template, shared_template
from studio.models.pretrained import look_up
from studio.progress import Progress
from studio.recipes.chat.settings import ChatSettings
from studio.text import plural

MOST_HELD_OUT = 100
_CHARACTERS_A_TOKEN = 4


def with_system(turns: Turns, system: str) -> Turns:
    return (
        [{"role": "system", "content": system}, *turns]
        if system and turns[0]["role"] not in ("system", TEXT)
        else turns
    )


@dataclass(kw_only=True)
class ChatReport(ConversationListing):
    settings: ChatSettings
    template: Template | None = None
    lengths: dict[str, int] = field(default_factory=dict)
    """In tokens, before cutting."""
    longest: list[int] = field(default_factory=list)
    """The training rows' lengths as trained, longest first."""

    def detail(self, entry: Row) -> Detail:
        turns = with_system(entry.turns, self.settings.system)
        if not self.template or entry.key not in self.lengths:
            plain = [Span(f"{t['role']}: {t['content']}\n", "trained" if is_trained(t) else "") for t in turns]
            return Detail(f"{entry.key}, shown without the model's template", plain)
        tokens, most = self.template.encode(turns), self.settings.max_length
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
                "target": row.turns[-1]["content"],
                "caption": "",
                "turns": len(row.turns),
                "tokens": self.lengths.get(row.key),
            }
            for row in self.usable
        ]

    def dump(self, folder: Path) -> None:
        write_json(unused_path(folder, "rows", ".json"), [{"id": r.key, "messages": r.turns} for r in self.usable])


def _tokenise(report: ChatReport, template: Template, progress: Progress) -> None:
    most, cut, empty, special = report.settings.max_length, [], [], []
    refused = defaultdict[str, list[Row]](list)
    for row in progress.each("Tokenising", report.entries):
        try:
            tokens = template.encode(with_system(row.turns, report.settings.system))
        except ValueError as error:
            if not row.excluded:
                refused[str(error)].append(row)
                row.excluded, row.left_out = True, "refused by the model's template"
            continue
        report.lengths[row.key] = len(tokens.ids)
        if row.excluded:
            continue
        if not any(tokens.trained[:most]):
            empty.append(row)
            row.excluded, row.left_out = True, "with no answer within max_length"
        elif any(tokens.trained[most:]):
            cut.append(row)
        if any(token in turn["content"] for turn in row.turns if "<" in turn["content"] for token in template.special):
            special.append(row)
    for problem, rows in refused.items():
        which = rows[0].key if len(rows) == 1 else f"Each of {some([row.key for row in rows])}"
        report.findings.append(about(rows, "bad-row", "error", f"{which} {problem}. It is left out."))
    found = (
        (empty, "nothing-to-train", f"no answer within the first {most:,} tokens, so left out. Raise max_length"),
        (cut, "cut-off", f"longer than {most:,} tokens, so the model never sees the answer end. Raise max_length"),
        (special, "special-tokens", "the text holds the model's own control tokens, which will act as such"),
    )
    for rows, kind, why in found:
        if keys := [row.key for row in rows]:
            message = f"{plural(len(rows), 'row')} ({some(keys, 2)}): {why}."
            report.findings.append(
                about(rows, kind, "error", message) if rows is empty else about(rows, kind, "warning", message, keys)
            )


def _template(report: ChatReport) -> Template | None:
    try:
        model = look_up(report.settings.base)
        if not model.folder:
            raise InputError(model.trouble)
        template = shared_template(model.folder, report.settings.trust_remote_code)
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
    report.read(source, settings.columns, progress)
    if report.entries and (template := _template(report)):
        report.template = template
        _tokenise(report, template, progress)
    report.findings = [*report.findings, *duplicate_findings(report.usable), *held_out_by_name(report.entries, "row")]
    report.split(settings.held_out, MOST_HELD_OUT)

    def length(row: Row) -> int:
        return report.lengths.get(row.key) or sum(len(turn["content"]) for turn in row.turns) // _CHARACTERS_A_TOKEN + 1

    report.longest = sorted((min(length(row), settings.max_length) for row in report.training), reverse=True)
    report.charts = {"Length in tokens": histogram(map(length, report.usable))}
    report.settle(source.files)
    return report
