"""The pictures that are no examples of their own: masks, and inputs that are not needed."""

from collections.abc import Collection, Iterable

from studio.data.pictures.companions import Companions, in_mask_folders
from studio.data.pictures.measure import Measurer
from studio.data.pictures.model import Picture
from studio.data.pictures.names import Name, sure_role
from studio.data.pictures.pairing import pair_names
from studio.data.pictures.patterns import Couples, families
from studio.data.source import Source


def masks_among(
    names: Collection[Name],
    captioned: set[str],
    pictures: dict[str, Picture],
    measurer: Measurer,
    source: Source,
    paired: bool,
) -> dict[str, Name]:
    """A captioned picture is an example whatever its name, and so is one in a folder of examples that masks nothing."""
    masks = {n.name: n for n in names if n.role == "mask" and (n.name not in captioned or n.word == "masklabel")}
    others = [name for name in names if name.name not in masks]
    index = Companions(list(masks.values()))
    owned = {found for name in others for found in index.find(name)}
    for mask in [mask for mask in masks.values() if mask.name not in owned and mask.word == "mask"]:
        if mask.folder_role in ("input", "target") or (mask.folder_caption and mask.folder_role != "mask"):
            del masks[mask.name]
    unsettled = [name for name in names if name.name not in owned and name.word_role != "mask"]
    moved = in_mask_folders(unsettled, pictures, measurer, source, paired)
    return masks | {name.name: name for name in moved if name.name not in captioned}


def inputs_among(
    names: Iterable[Name], captioned: set[str], pictures: dict[str, Picture], measurer: Measurer, source: Source
) -> set[str]:
    """cat_a.png and cat_b.png are two pictures of a cat; only a name that says "input" sets one aside."""
    names, inputs = list(names), set[str]()
    free: list[Name] = []
    couples: Couples = []
    for batch in sorted({source.batches.get(name.name, 0) for name in names}):
        new = [name for name in names if source.batches.get(name.name, 0) == batch]
        matches, free = pair_names([*free, *new], [name for couple in couples for name in couple])
        couples += [(match.input, match.target) for match in matches if not match.guessed]
    readable = [name for name in free if name.name in pictures]
    if any(name.folder_role == "input" and sure_role(name) for name in readable):
        for family in families(readable, pictures, measurer, set()):
            sides = sorted(family.values(), key=lambda side: next(iter(side.values())).folder_role == "input")
            for side in sides[1:]:
                couples += [(a, sides[0][at]) for at, a in side.items() if at in sides[0] and a.folder_role == "input"]
    for a, b in couples:
        # In a folder of inputs, a caption that the target lacks is the pair's.
        its_own = a.name in captioned and a.word != "condlabel" and (a.folder_role != "input" or b.name in captioned)
        if not its_own and a.word not in ("a", "start", "before"):
            inputs.add(a.name)
    folders = {a.folder for a, _ in couples if a.name in inputs and a.folder_role == "input"}
    return inputs | {n.name for n in free if n.folder in folders and n.role == "input" and n.name not in captioned}
