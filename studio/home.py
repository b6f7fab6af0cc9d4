"""Where the studio keeps things, and how it was started."""

import os
from dataclasses import dataclass
from pathlib import Path

import platformdirs

PACKAGE = Path(__file__).resolve().parent
CHECKOUT = PACKAGE.parent if (PACKAGE.parent / "launch.sh").is_file() else None


def launched_processes() -> int:
    """How many `accelerate launch` has started, if this process is one of them."""
    return int(os.environ["WORLD_SIZE"]) if {"WORLD_SIZE", "LOCAL_RANK"} <= os.environ.keys() else 1


@dataclass(frozen=True)
class Workspace:
    """Names the folders; whoever first writes to one creates it."""

    root: Path

    @classmethod
    def locate(cls, root: str | Path | None = None) -> "Workspace":
        default = CHECKOUT / "workspace" if CHECKOUT else platformdirs.user_data_path("Diptych", appauthor=False)
        return cls(Path(root or os.environ.get("DIPTYCH_HOME") or default).expanduser().resolve())

    @property
    def runs(self) -> Path:
        return self.root / "runs"

    @property
    def datasets(self) -> Path:
        return self.root / "datasets"

    @property
    def presets(self) -> Path:
        return self.root / "presets"

    @property
    def bases(self) -> Path:
        return self.root / "bases"

    @property
    def cache(self) -> Path:
        """Only what can be made again."""
        return self.root / "cache"

    @property
    def originals(self) -> Path:
        """One copy of each file that runs have trained on, which their own copies are hard links to."""
        return self.cache / "originals"
