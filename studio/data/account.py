"""What came in and what became of it. Readers write a ledger as they go, and a report turns it into tallies."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from studio.data.report import Finding, Fix, some
from studio.text import decoded, garbled_words, plural, unusual_words

FILE = "file"
BY_HAND, PAPERWORK, NOT_USED = "excluded by hand", "a readme, licence or configuration", "not used by this recipe"


@dataclass
class Tally:
    """For one unit, such as "row". What came is counted apart from the rest, so a loss shows as a difference."""

    unit: str
    came: int = 0
    training: int = 0
    held_out: int = 0
    left_out: Counter[str] = field(default_factory=Counter)
    """How many for each reason."""

    @property
    def adds_up(self) -> bool:
        return self.came == self.training + self.held_out + self.left_out.total()

    def counted(self, count: int) -> str:
        return f"{count:,} boxes" if self.unit == "box" and count != 1 else plural(count, self.unit)

    @property
    def reasons(self) -> str:
        if len(self.left_out) == 1:
            return next(iter(self.left_out))
        # "a second caption" cannot follow a number as it is.
        return "; ".join(
            f"{count:,} {'as ' * reason.startswith(('a ', 'an ', 'the '))}{reason}"
            for reason, count in self.left_out.most_common()
        )

    @property
    def sentence(self) -> str:
        rest = f", {self.left_out.total():,} left out ({self.reasons})" if self.left_out else ""
        return f"{self.counted(self.came)}: {self.training:,} trained on, {self.held_out:,} held out{rest}."

    def as_json(self) -> dict[str, Any]:
        counts = {"came": self.came, "training": self.training, "held_out": self.held_out}
        return counts | {"left_out": self.left_out.total(), "reasons": dict(self.left_out)}


@dataclass
class Ledger:
    """A reason is a few words that can follow a number, such as "without an answer"."""

    came: Counter[str] = field(default_factory=Counter)
    """How many of each unit the files hold, counted before any is judged. Files need no counting."""
    left_out: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """What never became part of an example, by unit and reason."""
    unused: dict[str, str] = field(default_factory=dict)
    """The reason for each file that gave no example. It counts only if no example uses the file after all."""
    consulted: set[str] = field(default_factory=set)
    """Files that shape the reading without belonging to one example, such as a list of classes."""
    encodings: dict[str, tuple[str, str]] = field(default_factory=dict)
    """For each file that was not Unicode, the encoding taken and a word as it was read."""
    garbled: dict[str, list[str]] = field(default_factory=dict)

    def leave(self, unit: str, reason: str, count: int = 1) -> None:
        if count:
            self.left_out[unit][reason] += count

    def read_text(self, name: str, path: Path) -> str:
        read = decoded(path.read_bytes())
        if not read.is_unicode and (words := unusual_words(read.text)):
            self.encodings[name] = read.encoding, words[0]
        if words := garbled_words(read.text):
            self.garbled[name] = words[:3]
        return read.text

    def findings(self) -> list[Finding]:
        findings = []
        if self.garbled:
            shown = some([f"{name} ({', '.join(words)})" for name, words in self.garbled.items()])
            message = f"Some text looks garbled, and would be learnt so: {shown}. Mend it, and save the file as UTF-8."
            guessed = [name for name in self.garbled if name in self.encodings]
            fixes = [Fix("Read as UTF-8", {"op": "encoding", "name": "utf-8", "files": guessed})] if guessed else []
            findings.append(Finding("garbled", "warning", list(self.garbled), message, fixes=fixes))
        if self.encodings:
            shown = some([f"{name} as {encoding} ({word})" for name, (encoding, word) in self.encodings.items()])
            message = (
                f"Not saved as Unicode, so the encoding is a guess: {shown}. If that reads wrongly, save as UTF-8."
            )
            others = [name for name, (encoding, _) in self.encodings.items() if encoding != "cp1252"]
            western = {"op": "encoding", "name": "cp1252", "files": others}
            fixes = [Fix("Read as Western European", western)] if others else []
            taken = {"encodings": {name: encoding for name, (encoding, _) in self.encodings.items()}}
            findings.append(Finding("encoding", "note", list(self.encodings), message, fixes=fixes, measures=taken))
        return findings
