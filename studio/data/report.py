"""What inspecting a dataset gives, whatever the recipe."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

Severity = Literal["error", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")
_GENERAL_KINDS = {"other-recipe", "inputs", "further-input", "replaced", "proposal", "direction"}
_GENERAL_EDITS = {"input_count", "masks_as_inputs", "derive"}

Edit = dict[str, Any]
"""One change made by hand, as it is stored: `{"op": ..., ...}`."""


@dataclass(frozen=True)
class Fix:
    label: str
    edit: Edit


@dataclass(frozen=True)
class Finding:
    """An error is something left out because it cannot be used; the rest of the dataset still trains."""

    kind: str
    severity: Severity
    files: list[str]
    message: str
    items: list[str] = field(default_factory=list)
    """The keys of the examples concerned."""
    fixes: list[Fix] = field(default_factory=list)
    measures: dict[str, Any] = field(default_factory=dict)

    def as_json(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "severity": self.severity,
            "files": self.files,
            "message": self.message,
        } | self.measures


def worst_first(findings: list[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity))


def general_first(findings: list[Finding]) -> list[Finding]:
    """For a list in pages. One choice about the whole dataset may settle many findings about single files."""

    def is_general(finding: Finding) -> bool:
        return finding.kind in _GENERAL_KINDS or any(fix.edit.get("op") in _GENERAL_EDITS for fix in finding.fixes)

    return sorted(findings, key=lambda finding: not is_general(finding))


def some(names: list[str], most: int = 3) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


class Report(ABC):
    layout: str
    """How the files were understood, in a sentence."""
    findings: list[Finding]

    @property
    @abstractmethod
    def count(self) -> int:
        """Examples that can be used."""

    @abstractmethod
    def items_json(self) -> list[dict[str, Any]]: ...

    @abstractmethod
    def dump(self, folder: Path) -> None:
        """Writes each example as it was decoded."""

    def as_json(self) -> dict[str, Any]:
        findings = [finding.as_json() for finding in self.findings]
        return {"count": self.count, "layout": self.layout, "items": self.items_json(), "findings": findings}
