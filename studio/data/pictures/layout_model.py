"""A dataset of pictures as its files lay it out."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property

from studio.data.account import Ledger
from studio.data.pictures.companions import Captions, Companions
from studio.data.pictures.input_joining import Joiner
from studio.data.pictures.input_names import InputNames
from studio.data.pictures.manifest import Row
from studio.data.pictures.model import Item, Picture
from studio.data.pictures.names import Name, kohya_folder, parse
from studio.data.report import Finding, Severity, some
from studio.data.source import Source

CAPTION_SUFFIXES = (".txt", ".caption")


@dataclass
class Layout:
    """The examples before any edit, and what is needed to make more of them."""

    source: Source
    pictures: dict[str, Picture]
    paired: bool
    items: list[Item] = field(default_factory=list)
    orphans: list[Picture] = field(default_factory=list)
    rules: Counter[str] = field(default_factory=Counter)
    findings: list[Finding] = field(default_factory=list)
    listed: dict[str, Row] = field(default_factory=dict)
    caption_suffixes: tuple[str, ...] = CAPTION_SUFFIXES
    every_caption: dict[str, list[str]] = field(default_factory=dict)
    """All that tables say of each picture."""
    ledger: Ledger = field(default_factory=Ledger)
    inputs: InputNames = field(default_factory=InputNames)
    listed_inputs: dict[str, dict[int, str]] = field(default_factory=dict)
    """By an item's key, the further inputs that its row lists, each under its number."""
    stated_references: tuple[bool, ...] = ()
    """Whether each input is a reference, where the dataset says so itself."""
    arranged: list[tuple[str, str]] = field(default_factory=list)
    """The target and the leading input of each pair that the files make."""

    def __post_init__(self) -> None:
        self.names = {name: parse(name) for name in self.pictures}
        if self.source.is_folder and (
            own := kohya_folder(self.source.name)
        ):  # the dataset is itself a folder such as 30_name
            top = (parsed for parsed in self.names.values() if not parsed.folder)
            self.names |= {n.name: replace(n, repeats=own[0], folder_caption=own[1]) for n in top}
        self.mask_names = {name for name, parsed in self.names.items() if parsed.role == "mask"}
        self._companions: tuple[Captions, Companions] | None = None

    def companions(self, also_of: Iterable[Name] = ()) -> tuple[Captions, Companions]:
        """The captions and the masks. They are looked for once, when the names have been understood."""
        if not self._companions:
            owners = [*(parsed for name, parsed in self.names.items() if name not in self.mask_names), *also_of]
            masks = Companions([self.names[name] for name in sorted(self.mask_names)], self.source.batches, owners)
            self._companions = Captions(self.source, self.caption_suffixes, owners, self.ledger), masks
        return self._companions

    @cached_property
    def joiner(self) -> Joiner:
        """Like the companions, it is first asked for when the names have been understood."""
        pairs = [[self.names[name] for name in pair] for pair in self.arranged] if self.inputs.further else []
        return Joiner(self.inputs, self.source.batches, pairs, self.source.renewed)

    def captioned(self, names: list[Name]) -> list[Name]:
        """The pictures beside which a pair's caption may lie. A reference of many pairs has a caption for none."""
        further = self.joiner.join([names])[0].values() if self.inputs.further else ()
        return [*names, *(self.names[name] for name in further if name not in self.inputs.shared)]

    def item(self, target: Picture, input: Picture | None = None, id: str = "", row: Row | None = None) -> Item:
        names = [self.names[picture.name] for picture in (target, input) if picture]
        captions, masks = self.companions()
        rows = [one for one in (row, *(self.listed.get(name.name) for name in names)) if one]
        # A row of a pair speaks only for that pair, though its target may be in others too.
        rows = [one for one in rows if not row or one is row or not one.input]
        row = row or self.listed.get(target.name)
        caption, files = captions.find(*self.captioned(names))
        if said := next((one.caption for one in rows if one.caption), ""):
            caption, files = said, files if caption in (said, "") else []
        alternatives = next(filter(None, map(captions.alternatives.get, files)), ())
        return Item(
            key=f"{target.ref} < {input.ref}" if input and row and row.input else target.ref,
            id=id or (names[0].base if input and len(names[0].word) > 1 else "") or names[0].stem,
            target=target,
            input=input,
            mask=self.pictures.get((row and row.mask) or next(iter(masks.find(*names)), "")),
            caption=caption or next(filter(None, (name.folder_caption for name in names)), ""),
            alternatives=alternatives,
            repeats=max(name.repeats for name in names),
            held_out=names[0].held_out or bool(row and row.held_out),
            sources=tuple(dict.fromkeys([*files, *(one.table for one in rows)])),
        )

    def leave(self, names: Iterable[str], reason: str, message: str = "", severity: Severity = "note") -> None:
        """Gives files their reason for not being used. The message has {} where their names go."""
        names = [name for name in names if name in self.source.files and name not in self.ledger.unused]
        self.ledger.unused |= dict.fromkeys(names, reason)
        if names and message:
            self.findings.append(Finding("unused", severity, names, message.replace("{}", some(names))))
