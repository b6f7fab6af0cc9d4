"""Says what was guessed in a layout, and what became of the rows and files that gave no example."""

from collections import defaultdict
from collections.abc import Iterable

from studio.data.account import NOT_USED, PAPERWORK
from studio.data.edits import choices
from studio.data.pictures.arranging import SIDE_BY_SIDE, Planned
from studio.data.pictures.choices import CaptionLines
from studio.data.pictures.decode import is_picture
from studio.data.pictures.direction import direction_finding
from studio.data.pictures.layout_model import Layout
from studio.data.pictures.manifest import Row
from studio.data.pictures.model import Item
from studio.data.report import Finding, Fix, some
from studio.data.source import is_paperwork
from studio.text import plural

UNUSED_PICTURE = "of a picture that is not used"
_CONFIGURATION = (".md", ".toml", ".yaml", ".yml")


def note_guesses(layout: Layout, planned: list[tuple[Planned, Item]]) -> None:
    groups = defaultdict(list)
    for pair, item in planned:
        layout.rules[pair.rule] += 1
        groups[pair.batch, pair.rule, pair.doubt, pair.learnt].append(item)
    for (_, rule, doubt, learnt), items in groups.items():
        what = f"{plural(len(items), 'pair')} {rule}"
        if doubt is not None:
            why = f": the inputs are the {doubt} side" if doubt else ""
            message = (
                f"The direction is a guess for the {what}{why}. If the input should be the other picture, swap them."
            )
            layout.findings.append(finding := direction_finding(items, message))
            if rule == SIDE_BY_SIDE:
                whole = {"op": "split", "on": False, "files": [item.target.name for item in items]}
                finding.fixes.append(Fix("Keep them whole", whole))
        elif learnt:
            message = f"The pattern was learnt from the names themselves for the {what}."
            layout.findings.append(Finding("pattern", "note", items[0].files, message))


def count_rows(layout: Layout, rows: list[Row], every_text: bool, made: Iterable[tuple[Row, Item]] = ()) -> None:
    """Each row counts for one example. Of two captions for one, the last is used, unless both were asked for."""
    by_pair = {(item.target.name, item.input and item.input.name): item for item in layout.items}
    by_row = {(row.target, row.input, row.more): item for row, item in made}
    by_picture = {picture.name: item for item in reversed(layout.items) for picture in item.pictures}
    overruled, chosen = defaultdict(list), choices(layout.source.edits, CaptionLines)
    for row in rows:
        exact = by_row.get((row.target, row.input, row.more))
        exact = exact or by_pair.get((row.target, row.input)) or by_pair.get((row.input or "", row.target))
        if not (item := exact or by_picture.get(row.target) or by_picture.get(row.input or "")):
            layout.ledger.leave("row", UNUSED_PICTURE)
            continue
        if row.caption not in ("", *item.captions) and (choice := chosen(row.table)) and choice.use == "alternatives":
            item.alternatives += (row.caption,)
        if every_text or row.caption in ("", *item.captions):
            item.rows += 1
            if row.table not in item.sources:
                item.sources += (row.table,)
        else:
            layout.ledger.leave("row", "with a second caption")
            overruled[row.table].append(row.target)
    for table, names in overruled.items():
        message = f"An example has one caption, so {table} has {plural(len(names), 'row')} not used: for {some(names)}."
        fix = Fix("Draw one at random", {"op": "caption_lines", "use": "alternatives", "files": [table]})
        layout.findings.append(Finding("unused", "note", [table], message, fixes=[fix]))


def name_the_rest(layout: Layout, every_text: bool) -> None:
    source, captions = layout.source, layout.companions()[0]
    used = {name for item in layout.items for name in item.files_used}
    for name, message in captions.unreadable.items():
        layout.leave([name], "unreadable")
        layout.findings.append(Finding("unreadable", "error", [name], message))
    if not every_text:
        layout.findings += captions.lines_finding(used)
    if spare := sorted(layout.mask_names - used):
        layout.leave(spare, "a mask of no example")
        fixes = [Fix("Use them as inputs", {"op": "masks_as_inputs", "files": spare})] if layout.orphans else []
        layout.findings.append(
            Finding("unused", "note", spare, f"Masks that belong to no example: {some(spare)}.", [], fixes)
        )
    sides = ([layout.names[name] for name in reversed(item.files)] for item in layout.items)
    theirs = {name for names in sides for name in captions.named_like(*layout.captioned(names))}
    layout.leave(sorted(theirs - used), "a second caption", "Not used, as another caption goes first: {}.")
    layout.leave((name for name in captions.owned if name not in used), "the caption of a picture that is not used")
    used.update(picture.name for picture in layout.orphans)
    rest = [name for name in source.files if name not in used]
    if source.table:
        layout.leave(filter(is_picture, rest), "not listed in the table", f"Not listed in {source.table}: {{}}.")
        layout.leave(rest, "not listed in the table")
    if every_text and (lone := [name for name in captions.lone if name not in layout.ledger.unused]):
        layout.findings.append(
            Finding("orphan", "warning", lone, f"Texts without a picture are left out: {some(lone)}.")
        )
    layout.leave(captions.lone, "without a picture", "" if every_text else "Captions that belong to no picture: {}.")
    layout.leave((name for name in rest if is_paperwork(name) or name.lower().endswith(_CONFIGURATION)), PAPERWORK)
    layout.leave(rest, NOT_USED, "Not pictures, captions or tables, and so not used: {}.")
