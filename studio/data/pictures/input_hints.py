"""What a dataset says of its several inputs beyond their names: which are references, and which files might be more."""

import json
import tomllib
from collections.abc import Iterator, Sequence

from studio.data.pictures.input_joining import Joiner
from studio.data.pictures.input_names import InputNames, kinds_of
from studio.data.pictures.layout_model import Layout
from studio.data.report import Finding, Fix, some

STATEMENT = "diptych.toml"


def statement(references: Sequence[bool]) -> str:
    return f"# For each input in turn, whether it is a reference.\nreferences = {json.dumps(list(references))}\n"


def stated_references(layout: Layout) -> tuple[bool, ...]:
    """From the cleaned ZIP's own note. Of several, the one that came first counts."""
    for name in (name for name in layout.source.files if name.rpartition("/")[2].lower() == STATEMENT):
        try:
            stated = tomllib.loads(layout.ledger.read_text(name, layout.source.files[name])).get("references")
        except (OSError, tomllib.TOMLDecodeError):
            stated = None
        if isinstance(stated, list) and all(isinstance(one, bool) for one in stated):
            layout.ledger.consulted.add(name)
            return tuple(stated)
        message = f"{name} is not used, since it has no readable line such as: references = [false, true]"
        layout.findings.append(Finding("unused", "warning", [name], message))
    return ()


def offered_inputs(layout: Layout, spare: Sequence[str]) -> Iterator[Finding]:
    """Unused pictures that are named after most of the pairs may be an input, or as well an earlier result."""
    whole = [item for item in layout.items if not item.target.half]
    # A wide picture of a material can pass for two halves of a pair.
    spare = [*spare, *(item.target.name for item in layout.items if item.target.half)]
    if 2 * len(spare) < len(whole) or len(whole) < 2:
        return
    pairs = [[layout.names[picture.name] for picture in reversed(item.pictures)] for item in whole]
    for pattern, names in kinds_of([layout.names[name] for name in spare]).items():
        if 2 * len(names) < len(pairs):
            continue
        (trial := InputNames()).add_chosen(names)
        if 2 * sum(map(bool, Joiner(trial, layout.source.batches).join(pairs))) >= len(pairs):
            files = [name.name for name in names]
            message = f"The pictures in {pattern} are named after the pairs, and may be a further input: {some(files)}."
            fix = Fix("Use them as an input", {"op": "further_inputs", "files": files})
            yield Finding("further-input", "note", files, message, fixes=[fix])
