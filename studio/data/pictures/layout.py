"""Turns a dataset's files into examples, and says what became of the files that gave none."""

from dataclasses import replace

from studio.data.account import Ledger
from studio.data.edits import choices
from studio.data.pictures.accounting import count_rows, name_the_rest, note_guesses
from studio.data.pictures.arranging import Arranger
from studio.data.pictures.choices import FurtherInputs, MasksAsInputs
from studio.data.pictures.companions import Companions as Companions
from studio.data.pictures.companions import with_own_caption
from studio.data.pictures.decode import is_picture
from studio.data.pictures.direction import CLEARLY_RICHER as CLEARLY_RICHER
from studio.data.pictures.direction import guess_direction
from studio.data.pictures.direction import richer_by as richer_by
from studio.data.pictures.input_hints import offered_inputs, stated_references
from studio.data.pictures.input_names import InputNames, read_input_names
from studio.data.pictures.layout_model import CAPTION_SUFFIXES as CAPTION_SUFFIXES
from studio.data.pictures.layout_model import Layout as Layout
from studio.data.pictures.manifest import Manifest, Row
from studio.data.pictures.measure import Measurer
from studio.data.pictures.model import Item
from studio.data.pictures.names import Name, parse
from studio.data.pictures.patterns import Couples
from studio.data.pictures.regularisation import mark_regularisation, regularisation
from studio.data.pictures.set_aside import inputs_among, masks_among
from studio.data.report import Finding, Fix, some
from studio.data.source import Source
from studio.text import plural

SWAP_ALL = Fix("Swap inputs and targets", {"op": "swap"})


def _find_masks(layout: Layout, rows: list[Row], captioned: set[str], measurer: Measurer) -> None:
    source = layout.source
    names = [parsed for name, parsed in layout.names.items() if name in source.files]
    sides = {name for row in rows if row.input for name in (row.input, *row.more, row.target) if name}
    masks = masks_among(names, captioned | sides, layout.pictures, measurer, source, layout.paired)
    for name in list(filter(choices(source.edits, MasksAsInputs), masks)) if layout.paired else ():
        mask = masks.pop(name)
        by_word = mask.word_role == "mask"
        layout.names[name] = replace(mask, word_role="input") if by_word else replace(mask, folder_role="input")
    if guessed := [name for name in masks if layout.names[name].role != "mask"]:
        message = f"Taken as the loss masks of the pictures of the same names: {some(guessed)}."
        layout.findings.append(Finding("masks", "note", guessed, message))
    layout.names |= masks
    layout.mask_names = masks.keys() | {row.mask for row in rows if row.mask and row.mask in layout.pictures}


def _input_names(layout: Layout, rows: list[Row], free: list[Name], measurer: Measurer) -> InputNames:
    def goes_forwards(couples: Couples) -> bool:
        cue = guess_direction([(layout.pictures[a.name], layout.pictures[b.name]) for a, b in couples], measurer)
        return not cue or cue[0]

    listed = {name for row in rows if row.input for name in row.files}
    return read_input_names([name for name in free if name.name not in listed], goes_forwards, layout.source.batches)


def _note_listed_inputs(layout: Layout, made: list[tuple[Row, Item]]) -> None:
    keys = set()
    for row, item in made:
        if item.key in keys:  # it differs from an earlier row only in its further inputs
            item.key = " + ".join([item.key, *(name or "" for name in row.more)])
        keys.add(item.key)
        if more := {number: name for number, name in enumerate(row.more, 2) if name and name in layout.pictures}:
            layout.listed_inputs[item.key] = more
            layout.listed_inputs.setdefault(row.target, more)  # its key if it is unpaired, and paired again by hand


def _read_pairs(
    layout: Layout, rows: list[Row], free: list[Name], broken: list[Name], measurer: Measurer
) -> list[tuple[Row, Item]]:
    """Returns the items that rows gave."""
    layout.inputs = inputs = _input_names(layout, rows, free, measurer)
    chosen = choices(layout.source.edits, FurtherInputs)
    inputs.add_chosen([name for name in free if chosen(name.name)])
    written = {name: layout.names[name] for name in inputs.leading}
    layout.names |= inputs.lettered | inputs.leading
    arranger = Arranger(layout.source, layout.pictures, layout.names, measurer)
    arranger.arrange(
        [layout.names[name.name] for name in free if name.name not in inputs.further],
        {(row.target, row.input, row.more): row for row in rows if row.input}.values(),
    )
    for name, read in written.items():  # a caption may be named after the file as it is spelt
        layout.names[name] = replace(layout.names[name], stem=read.stem)
    layout.companions(broken)
    layout.arranged = [(pair.target.name, pair.input.name) for pair in arranger.pairs]
    planned = [(pair, layout.item(pair.target, pair.input, pair.id, pair.row)) for pair in arranger.pairs]
    layout.items = [item for _, item in planned]
    _note_listed_inputs(layout, made := [(pair.row, item) for pair, item in planned if pair.row])
    layout.orphans = [layout.pictures[name] for name in sorted(arranger.free)]
    note_guesses(layout, planned)
    if further := [name for name in arranger.further if name in layout.source.files]:
        layout.leave(further, "a further input")
        message = f"These further pictures of the same scenes are not used: {some(further)}."
        layout.findings.append(Finding("unused", "warning", further, message))
    layout.findings += offered_inputs(layout, [*further, *arranger.free])
    layout.leave([*inputs.further, *(name for row in rows for name in row.more if name)], "an input that is not used")
    if inputs.further or layout.listed_inputs:
        layout.stated_references = stated_references(layout)
    return made


def _read_singles(
    layout: Layout, rows: list[Row], free: list[Name], broken: list[Name], captioned: set[str], measurer: Measurer
) -> None:
    inputs = inputs_among([*free, *broken], captioned, layout.pictures, measurer, layout.source)
    inputs |= {name for row in rows for name in (row.input, *row.more) if name} - {row.target for row in rows}
    several = _input_names(layout, rows, free, measurer)
    # As with one input, only a name that says so sets a picture aside: a_0.png does not.
    inputs |= several.numbers.keys() - several.unsaid - captioned
    layout.companions(broken)
    names = dict.fromkeys([*(n.name for n in free), *(row.target for row in rows if row.target in layout.pictures)])
    layout.items = [layout.item(layout.pictures[name]) for name in names if name not in inputs]
    layout.rules["read one by one"] = len(layout.items)
    inputs &= layout.pictures.keys()
    message = f"This recipe learns from finished pictures, so it does not use {plural(len(inputs), 'input')}."
    layout.leave(sorted(inputs), "an input, which this recipe does not use", message)
    if inside := sorted({row.table for row in rows if row.input in inputs and row.input not in layout.source.files}):
        layout.findings.append(Finding("unused", "note", inside, message))


def read_layout(
    source: Source,
    measurer: Measurer,
    paired: bool,
    captions: tuple[str, ...] = CAPTION_SUFFIXES,
    every_text: bool = False,
) -> Layout:
    """With `every_text`, a picture may have several rows, and a text of several lines is nothing unusual."""
    manifest = Manifest(source, ledger := Ledger(), paired)
    listed = {name for row in manifest.rows for name in row.files}
    files = {n: path for n, path in source.files.items() if is_picture(n) and (not source.table or n in listed)}
    aside = regularisation(list(map(parse, files)), paired) if paired or every_text else []
    aside = [name for name in aside if name not in listed]
    wanted = (files.keys() - set(aside)) | listed
    pictures, problems = measurer.open({n: path for n, path in (files | manifest.embedded).items() if n in wanted})
    layout = Layout(source, pictures, paired, findings=manifest.findings, caption_suffixes=captions, ledger=ledger)
    for name, reason in problems.items():
        message = f"{name} cannot be read: {reason}. It is left out; replace it with a good copy."
        dismiss = Fix("Dismiss", {"op": "ignore", "files": [name]})
        layout.findings.append(Finding("unreadable", "error", [name], message, fixes=[dismiss]))
    layout.leave(problems, "unreadable")
    message = "These regularisation pictures are not trained on, since this recipe has no use for single ones: {}."
    layout.leave(aside, "a regularisation picture", message, "warning")

    rows = [
        row for row in manifest.rows if row.target in pictures and (row.input in pictures or not (paired and row.input))
    ]
    ledger.leave("row", "with an unreadable picture", len(manifest.rows) - len(rows))
    if not paired:
        rows = Arranger(source, pictures, layout.names, measurer).oriented_all(rows)
    for row in rows:
        if row.caption:
            layout.every_caption.setdefault(row.target, []).append(row.caption)
        if row.caption or row.target not in layout.every_caption:
            layout.listed[row.target] = row
    captioned = with_own_caption(layout.names.values(), source.files, captions) | layout.every_caption.keys()
    _find_masks(layout, manifest.rows, captioned, measurer)
    free = [parsed for name, parsed in layout.names.items() if name in source.files and name not in layout.mask_names]
    broken = [parse(name) for name in problems if name in source.files]
    made: list[tuple[Row, Item]] = []
    if paired:
        made = _read_pairs(layout, rows, free, [*broken, *map(parse, aside)], measurer)
    else:
        spoilt = {row.input for row in manifest.rows if row.target in problems}
        layout.leave(sorted(filter(None, spoilt - layout.listed.keys())), "the input of an unreadable picture")
        free = [name for name in free if name.name not in ledger.unused]
        _read_singles(layout, rows, free, [*broken, *map(parse, aside)], captioned, measurer)
    if not every_text:
        layout.findings += mark_regularisation(layout.items, paired)
    # A dataset that merely lives in a folder called "test".
    is_all_held_out = all(item.held_out for item in layout.items if not item.regularisation)
    for item in layout.items:
        item.held_out = item.held_out and not (is_all_held_out or item.regularisation)
    count_rows(layout, rows, every_text, made)
    name_the_rest(layout, every_text)
    return layout
