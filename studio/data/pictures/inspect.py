"""Reads a dataset of pictures, replays the edits and runs every check."""

import re
from collections import Counter
from contextlib import closing

from studio.data.memo import Memo
from studio.data.pictures.decode import SUFFIXES
from studio.data.pictures.duplicates import duplicate_findings
from studio.data.pictures.edits import Edited
from studio.data.pictures.layout import Layout, read_layout
from studio.data.pictures.matching import matching_findings
from studio.data.pictures.measure import Measurer
from studio.data.pictures.model import Item, PictureReport
from studio.data.pictures.names import fold, natural
from studio.data.pictures.orphans import orphan_findings
from studio.data.pictures.quality import caption_findings, flaw, size_findings
from studio.data.report import Finding, worst_first
from studio.data.source import Source
from studio.errors import InputError
from studio.progress import Progress
from studio.text import plural


def _make_ids_unique(items: list[Item], layout: Layout) -> None:
    counts, used = Counter(fold(item.id) for item in items), set()
    for item in items:
        scope = layout.names[item.target.name].scope if counts[fold(item.id)] > 1 else ()
        wanted = re.sub(r'[<>:"/\\|?*\x00-\x1f\ud800-\udfff]', "_", "-".join([*scope, item.id]))[-80:].lstrip(". ")
        item.id, number = wanted or "item", 1
        while fold(item.id) in used:
            number += 1
            item.id = f"{wanted}-{number}"
        used.add(fold(item.id))


def _sentence(state: Edited, items: list[Item]) -> str:
    if not state.layout.paired:
        return f"{plural(len(items), 'picture')}, {sum(bool(item.caption) for item in items):,} with a caption."
    rules = state.layout.rules.most_common()
    parts = [f"{plural(count, 'pair')} {rule}" for rule, count in rules[:3]]
    if len(rules) > 3:
        parts.append(f"{plural(sum(count for _, count in rules[3:]), 'pair')} in other ways")
    if made := sum(bool(item.input and item.input.derived) for item in items):
        parts.append(f"{plural(made, 'input')} made from finished pictures")
    if state.by_hand:
        parts.append(f"{len(state.by_hand):,} paired by hand")
    if not parts:
        return f"{plural(len(state.orphans), 'picture')}, and no two of them are paired by name."
    return "; ".join(parts) + ("; then all swapped." if state.swapped else ".")


def _check(report: PictureReport, state: Edited, measurer: Measurer, resolution: int) -> list[Finding]:
    items = report.usable
    measurer.facts([picture for item in items for picture in item.pictures if not picture.derived])
    flaws = {item.key: finding for item in items if (finding := flaw(item, measurer))}
    comparable = [(i, i.input, i.target) for i in items if i.input and not i.input.derived and i.key not in flaws]
    orphans = report.orphans
    doubts = [*matching_findings(comparable, orphans, measurer), *flaws.values()]
    doubted = {key for finding in doubts if finding.severity != "note" for key in finding.items}
    for item in items:
        item.doubted = item.key in doubted
    return [
        *(f for f in state.layout.findings if not (f.kind == "unreadable" and f.files[0] in state.ignored)),
        *(orphan_findings(orphans, state.layout.names, measurer, bool(items), state.swapped) if orphans else []),
        *doubts,
        *duplicate_findings(items, measurer),
        *size_findings(items, resolution),
        *caption_findings(items),
    ]


def inspect_pictures(source: Source, *, paired: bool, resolution: int, progress: Progress) -> PictureReport:
    with closing(Memo(source.cache, source.read_only)) as memo:
        measurer = Measurer(memo, progress)
        layout = read_layout(source, measurer, paired)
        if not layout.pictures and not any(finding.severity == "error" for finding in layout.findings):
            kinds = ", ".join(suffix[1:] for suffix in SUFFIXES)
            raise InputError(f"There are no pictures in {source.name}. Diptych reads {kinds}, loose or in a ZIP.")
        state = Edited(layout)
        items = sorted(state.items.values(), key=lambda item: (natural(item.id), item.key))
        _make_ids_unique(items, layout)
        in_use = {picture.ref for item in items for picture in item.pictures}
        orphans = [p for p in state.orphans.values() if p.name not in state.ignored and p.ref not in in_use]
        orphans.sort(key=lambda picture: natural(picture.ref))
        report = PictureReport(_sentence(state, items), items, orphans, paired, state.trigger)
        findings = _check(report, state, measurer, resolution)
        if state.swapped:  # the user has answered the question
            findings = [finding for finding in findings if finding.kind != "direction"]
        report.findings = worst_first(findings)
        return report
