"""Reads a dataset of pictures, replays the edits and runs every check."""

import copy
import functools
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import closing

from studio.data.account import BY_HAND, Ledger
from studio.data.edits import kind_of
from studio.data.listing import Chart
from studio.data.memo import Memo
from studio.data.pictures.accounting import UNUSED_PICTURE
from studio.data.pictures.buckets import bucket_for
from studio.data.pictures.choices import PAIR_CHOICES, SINGLE_CHOICES
from studio.data.pictures.decode import SUFFIXES
from studio.data.pictures.duplicates import duplicate_findings
from studio.data.pictures.edits import Edited
from studio.data.pictures.framing import apply_framing
from studio.data.pictures.layout import Layout, read_layout
from studio.data.pictures.matching import matching_findings
from studio.data.pictures.measure import Measurer
from studio.data.pictures.model import Item, Picture, PictureReport
from studio.data.pictures.names import fold, natural
from studio.data.pictures.orphans import orphan_findings
from studio.data.pictures.quality import caption_findings, flaw, size_findings
from studio.data.pictures.references import is_shared
from studio.data.pictures.resaved import resaved
from studio.data.pictures.several_inputs import SeveralInputs
from studio.data.pictures.split import split
from studio.data.report import Finding
from studio.data.source import Source, own_names
from studio.errors import InputError
from studio.progress import Progress
from studio.text import plural

_SIZE_BANDS = (256, 512, 768, 1024, 1536, 2048, 4096)
_natural = functools.lru_cache(2**16)(natural)  # every edit sorts again


@functools.lru_cache(2**16)
def _safe(id: str) -> tuple[str, str]:
    """As a file's name, and as that compares."""
    safe = re.sub(r'[<>:"/\\|?*\x00-\x1f\ud800-\udfff]', "_", id)[-80:].lstrip(". ") or "item"
    return safe, fold(safe)


def _make_ids_unique(items: list[Item], layout: Layout) -> None:
    counts, used = Counter(_safe(item.id)[1] for item in items), set()
    for item in items:
        wanted, folded = _safe(item.id)
        if counts[folded] > 1:
            wanted, folded = _safe("-".join([*layout.names[item.target.name].scope, item.id]).lstrip("_"))
        item.id, number = wanted, 1
        while folded in used:
            number += 1
            item.id = f"{wanted}-{number}"
            folded = fold(item.id)
        used.add(folded)


def _sentence(state: Edited, items: list[Item]) -> str:
    if not state.layout.paired:
        own = [item for item in items if not item.regularisation]
        others = f", and {len(items) - len(own):,} for regularisation" if len(own) < len(items) else ""
        return f"{plural(len(own), 'picture')}, {sum(bool(item.caption) for item in own):,} with a caption{others}."
    rules = state.layout.rules.most_common()
    parts = [f"{plural(count, 'pair')} {rule}" for rule, count in rules[:3]]
    if len(rules) > 3:
        parts.append(f"{plural(sum(count for _, count in rules[3:]), 'pair')} in other ways")
    if made := sum(bool(item.input and item.input.derived) for item in items):
        parts.append(f"{plural(made, 'input')} made from finished pictures")
    if state.by_hand:
        parts.append(f"{'then ' if parts else ''}{len(state.by_hand):,} paired by hand")
    if not parts:
        return f"{plural(len(state.orphans) + len(state.further), 'picture')}, and no two of them are paired by name."
    if swapped := len(state.reversed & state.items.keys()):
        parts.append("then all swapped" if state.swapped else f"then {swapped:,} swapped")
    return own_names("; ".join(parts) + ".")


def _flaws(items: list[Item], measurer: Measurer) -> dict[str, Finding]:
    sound: set[tuple[str, ...]] = measurer.kept.setdefault("sound", set())
    contents = {item.key: tuple(p.identity + "*" * p.reference for p in item.pictures) for item in items}
    unknown = [item for item in items if contents[item.key] not in sound]
    measurer.facts([picture for item in unknown for picture in item.pictures if not picture.derived])
    flaws = {item.key: finding for item in unknown if (finding := flaw(item, measurer))}
    for item in unknown:
        if item.key not in flaws:
            sound.update((contents[item.key], contents[item.key][:: 1 if item.more_inputs else -1]))
    return flaws


def _orphan_findings(report: PictureReport, state: Edited, measurer: Measurer) -> list[Finding]:
    asked = [picture.ref for picture in report.orphans], bool(report.count), state.swapped
    if report.orphans and measurer.kept.get("orphans", [None])[0] != asked:
        measurer.kept["orphans"] = asked, orphan_findings(report.orphans, state.layout.names, measurer, *asked[1:])
    return measurer.kept["orphans"][1] if report.orphans else []


def _is_answered(finding: Finding, state: Edited) -> bool:
    if finding.kind == "swapped":  # a swap by hand can be a slip too
        return state.directed.get(finding.items[0], False)
    if finding.kind == "direction" and finding.items:
        return all(key in state.directed or key in state.by_hand or key not in state.items for key in finding.items)
    if finding.kind == "regularisation":
        return not any(state.items[key].regularisation for key in finding.items if key in state.items)
    return finding.kind == "unreadable" and finding.files[0] in state.ignored


def _matching(items: list[Item], orphans: list[Picture], state: Edited, measurer: Measurer) -> Iterator[Finding]:
    """Each input that is meant to line up is held against the targets."""
    for inputs in zip(*(item.inputs for item in items), strict=True):
        pairs = [(item, input, item.target) for item, input in zip(items, inputs, strict=True) if not input.derived]
        if pairs and not inputs[0].reference and not (items[0].more_inputs and is_shared(inputs)):
            leads = inputs[0] == state.items[items[0].key].input
            yield from matching_findings(pairs, orphans if leads else [], measurer, leads)


def _check(report: PictureReport, state: Edited, measurer: Measurer, resolution: int) -> list[Finding]:
    items = report.usable
    flaws = _flaws(items, measurer)
    # Pictures of different shapes are most often a wrong pair, so they too are searched for.
    pointless = {key for key, finding in flaws.items() if finding.kind != "shape"}
    matching = list(_matching([item for item in items if item.key not in pointless], report.orphans, state, measurer))
    explained = {key for finding in matching if finding.kind == "wrong-partner" for key in finding.items}
    doubts = [*matching, *(finding for key, finding in flaws.items() if key not in explained)]
    doubts = [finding for finding in doubts if not _is_answered(finding, state)]
    doubted = {key for finding in doubts if finding.severity != "note" for key in finding.items}
    for item in items:
        item.doubted = item.key in doubted
    duplicates = duplicate_findings(report.items, measurer)
    framing = apply_framing(report, measurer)  # only now, since pairs and duplicates are judged by their whole pictures
    return [
        *(finding for finding in state.layout.findings if not _is_answered(finding, state)),
        *_orphan_findings(report, state, measurer),
        *doubts,
        *duplicates,
        *framing,
        *size_findings(report.usable, resolution),
        *caption_findings(items, needs_captions=not (report.paired or report.trigger)),
    ]


def _charts(items: list[Item], resolution: int) -> dict[str, Chart]:
    sizes, sides, shapes = Counter(item.target.size for item in items), Counter[int](), Counter[tuple[int, int]]()
    for size, count in sizes.items():
        sides[sum(min(size) >= band for band in _SIZE_BANDS)] += count
        shapes[bucket_for(size, resolution)] += count
    bands = [f"under {_SIZE_BANDS[0]}", *(f"{band} and up" for band in _SIZE_BANDS)]
    return {
        "Shorter side, in pixels": [
            (bands[band], sides[band]) for band in range(min(sides, default=0), max(sides, default=-1) + 1)
        ],
        f"Buckets at {resolution} px": [
            (f"{w} x {h}", n) for (w, h), n in sorted(shapes.items(), key=lambda s: s[0][0] / s[0][1])
        ],
    }


def _ledger(state: Edited) -> Ledger:
    """The layout's, with what the edits have changed."""
    ledger = copy.deepcopy(state.layout.ledger)
    ledger.unused |= {picture.name: "without a partner" for picture in state.orphans.values()}
    ledger.unused |= dict.fromkeys(state.ignored, BY_HAND)
    before, after = (sum(item.rows for item in items) for items in (state.layout.items, state.items.values()))
    ledger.leave("row", UNUSED_PICTURE, before - after)
    return ledger


def _layout(source: Source, measurer: Measurer, paired: bool) -> Layout:
    asked = paired, [edit for edit in source.edits if kind_of(edit, (*PAIR_CHOICES, *SINGLE_CHOICES))]
    if source.kept.get("layout", [None])[0] != asked:
        source.kept["layout"] = asked, read_layout(source, measurer, paired)
    layout: Layout = source.kept["layout"][1]
    if not layout.pictures and not any(finding.severity == "error" for finding in layout.findings):
        kinds = ", ".join(suffix[1:] for suffix in SUFFIXES)
        raise InputError(f"There are no pictures in {source.name}. Diptych reads {kinds}, loose or in a ZIP.")
    return layout


def inspect_pictures(
    source: Source, *, paired: bool, resolution: int, progress: Progress, held_out: int | None = None
) -> PictureReport:
    with closing(Memo(source.cache, source.read_only)) as memo:
        measurer = Measurer(memo, progress, source.kept)
        if source.edits and "resaved" not in source.kept:
            source.kept["resaved"] = resaved(source, measurer)
        state = Edited(_layout(source, measurer, paired), source.edits, source.kept.get("resaved"))
        items = sorted(state.items.values(), key=lambda item: (_natural(item.id), item.key))
        _make_ids_unique(items, state.layout)
        in_use = state.owners() if state.orphans else {}
        orphans = [p for p in state.orphans.values() if p.name not in state.ignored and p.ref not in in_use]
        orphans.sort(key=lambda picture: _natural(picture.ref))
        several = SeveralInputs(state, items, measurer) if state.further else None
        sentence, state.outcome = _sentence(state, items), several.outcome if several else {}
        if several:
            items, sentence = several.items, sentence + several.sentence
            orphans = [picture for picture in orphans if picture.name not in several.joined]
        report = PictureReport(sentence, items, orphans, paired, state.trigger)
        report.editing, report.ledger = state, _ledger(state)
        report.findings = _check(report, state, measurer, resolution)
        if several:
            report.findings, report.orphans = several.findings(report.findings), orphans + several.orphans
            report.ledger.unused |= several.reasons
        report.input_lines = measurer.lines(item.input for item in report.usable if item.input)
    report.training, report.held_out = split(report.usable, held_out)
    report.charts = _charts(report.usable, resolution)
    report.settle(source.files)
    return report
