"""What a recipe must bring. Importing this does not import torch, so the window can open first."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from studio.data.report import Report
from studio.data.source import Source
from studio.home import Workspace
from studio.progress import Progress
from studio.runs.choice import Criterion
from studio.runs.folder import Run
from studio.settings import RunSettings, Settings

if TYPE_CHECKING:
    import torch

    from studio.engine.devices import Device, DeviceInfo

S = TypeVar("S", bound=RunSettings)
R = TypeVar("R", bound=Report)


@dataclass(frozen=True)
class Draw:
    """One training example, and the seed for everything random about it in this step."""

    index: int
    seed: int


@dataclass(frozen=True)
class Loss:
    """Sums, not means: the engine divides by the count of the whole accumulation window."""

    total: torch.Tensor
    count: float
    parts: Mapping[str, torch.Tensor] = field(default_factory=dict)


@dataclass(frozen=True)
class ParameterGroup:
    parameters: Mapping[str, torch.nn.Parameter]
    lr_scale: float = 1.0


@dataclass(frozen=True)
class Context(Generic[S]):
    run: Run
    settings: S
    device: Device
    progress: Progress
    workspace: Workspace


@dataclass(frozen=True)
class ExportFormat:
    name: str
    title: str
    how_to_load: str
    automatic: bool = False
    """Written when a run finishes, without being asked for."""


@dataclass
class Review:
    """What a recipe has to say about a run before it starts."""

    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    hardware_notes: list[str] = field(default_factory=list)
    memory_bytes: int | None = None


class Task(ABC):
    """A model with its data. The engine sets the mode, the gradients and autocast around each call."""

    @abstractmethod
    def prepare(self) -> Sequence[Hashable]:
        """Readies the data. Returns a key for each training example; those with equal keys can share a batch."""

    @abstractmethod
    def model(self) -> torch.nn.Module:
        """Loads the model onto the device at the first call."""

    @abstractmethod
    def parameter_groups(self) -> list[ParameterGroup]:
        """The trainable weights, in fp32. They are all that a checkpoint stores of the model."""

    @abstractmethod
    def batch(self, draws: Sequence[Draw]) -> Any: ...

    @abstractmethod
    def loss(self, batch: Any) -> Loss: ...

    @abstractmethod
    def evaluate(self) -> dict[str, float]:
        """Figures on the held-out examples."""

    @abstractmethod
    def preview(self, folder: Path) -> dict[str, float]:
        """Writes results for held-out examples into the folder, and returns any scores of them."""

    @abstractmethod
    def export(self, format: str, precision: str, step: int, folder: Path) -> tuple[str, list[str]]:
        """Writes and verifies an export. Returns the name to load and the checks that passed."""

    @abstractmethod
    def apply(self, inputs: Sequence[str], options: Any, folder: Path) -> list[Path]:
        """Uses the model on new inputs, each a file's path or a text."""


class Recipe(ABC, Generic[S, R]):
    name: ClassVar[str]
    title: ClassVar[str]
    settings: type[S]
    apply_options: ClassVar[type[Settings]]
    criterion: ClassVar[Criterion] = Criterion()
    inspected_settings: ClassVar[tuple[str, ...]] = ()
    """The settings that `inspect` reads. A report is reused while they and the data are unchanged."""
    frozen_settings: ClassVar[tuple[str, ...]] = ()
    """The settings that go into a run's own copy of the data, and so cannot change in a clone."""
    routes: ClassVar[tuple[tuple[str, str, str, str], ...]] = ()
    """The ways to go about it: a name, what it is good for, what it needs, and where the result loads."""
    takes_pictures: ClassVar[bool] = False
    """`Task.apply` takes picture files rather than texts."""

    def anchored(self, settings: S) -> S:
        """Settings that hold from any working folder."""
        return settings.with_absolute_paths()

    @abstractmethod
    def write_sample(self, folder: Path, progress: Progress) -> None:
        """Generates the sample set."""

    @abstractmethod
    def inspect(self, source: Source, settings: S, progress: Progress) -> R: ...

    @abstractmethod
    def split_sizes(self, report: R, settings: S) -> tuple[int, int]:
        """Examples in an epoch, and examples held out."""

    @abstractmethod
    def review(self, report: R | None, settings: S, device: DeviceInfo | None) -> Review: ...

    @abstractmethod
    def freeze(self, report: R, settings: S, run: Run, workspace: Workspace, progress: Progress) -> S:
        """Gives the run its own copy of the data, and returns the anchored settings to store."""

    @abstractmethod
    def formats(self, settings: S) -> list[ExportFormat]: ...

    @abstractmethod
    def build(self, context: Context[S]) -> Task: ...
