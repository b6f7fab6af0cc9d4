"""What becomes of another trainer's configuration."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from studio.presets import Preset
from studio.text import plural

Fate = Literal["idle", "carried", "approximated", "lost"]
"""An idle key is off, has no effect, or only keeps the other trainer's books. A lost one has no counterpart."""
FATES: tuple[Fate, ...] = ("idle", "carried", "approximated", "lost")


def encodable(text: str) -> str:
    return text.encode(errors="replace").decode()


@dataclass
class Note:
    key: str
    value: str
    """Empty if the file lacks the key, and it is the other trainer's default that the note is about."""
    fate: Fate
    text: str
    needs_its_data: bool = False
    """It acts only on the dataset that the file names."""

    def __post_init__(self) -> None:
        # Neither a file's name nor a JSON string need be valid Unicode.
        self.key, self.value, self.text = map(encodable, (self.key, self.value, self.text))

    @property
    def line(self) -> str:
        return self.key + (f" = {self.value}" if self.value else "") + (f": {self.text}" if self.text else "")


@dataclass
class Subset:
    """One folder of pictures. Each mapping goes from the names within a folder to the files."""

    name: str
    files: dict[str, Path]
    repeats: int = 1
    is_regularisation: bool = False
    caption_suffixes: tuple[str, ...] = (".txt",)
    default_caption: str = ""
    listed_captions: dict[str, str] | None = None
    """By the pictures' stems. If there is a list, only the pictures in it are used."""
    prefix: str = ""
    suffix: str = ""
    trigger: str = ""
    lines: Literal["all", "first", "alternatives"] = "all"
    masks: dict[str, Path] = field(default_factory=dict)
    controls: list[dict[str, Path]] = field(default_factory=list)


@dataclass
class Conversion:
    file: str
    trainer: str
    preset: Preset
    notes: list[Note]
    """One for every key."""
    subsets: list[Subset] = field(default_factory=list)
    data_problems: list[str] = field(default_factory=list)
    """Why the dataset that it names cannot be used. There are then no subsets."""
    dataset: str = ""
    """The kept dataset that its subsets were imported as, if they were."""
    warnings: list[str] = field(default_factory=list)
    """About the data that it brings."""

    def with_other_data(self) -> "Conversion":
        why = "It belongs to the dataset that the file names, which this run does not use."
        notes = [replace(note, fate="lost", text=why) if note.needs_its_data else note for note in self.notes]
        return replace(self, notes=notes, warnings=[])

    def having(self, fate: Fate) -> list[Note]:
        return [note for note in self.notes if note.fate == fate]

    @property
    def summary(self) -> str:
        lost, rough = ([note.key for note in self.having(fate)] for fate in ("lost", "approximated"))
        said = f"Converted from {self.file}, a configuration for {self.trainer}."
        said += f" No counterpart: {', '.join(lost)}." if lost else ""
        return said + (f" Approximated: {', '.join(rough)}." if rough else "")

    def lines(self) -> list[str]:
        lines = [f"Converted from {self.file}, a configuration for {self.trainer}."]
        lines += [f"  no counterpart: {note.line}" for note in self.having("lost")]
        lines += [f"  approximated: {note.line}" for note in self.having("approximated")]
        carried, idle = plural(len(self.having("carried")), "key"), plural(len(self.having("idle")), "key")
        return [*lines, f"  Carried over: {carried}. Off or not needed: {idle}."]

    def as_json(self) -> dict[str, Any]:
        keys = [asdict(note) for note in self.notes]
        return {"file": self.file, "trainer": self.trainer, "keys": keys, "data_problems": self.data_problems}
