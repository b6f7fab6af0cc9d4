"""What a recipe must bring. Importing this does not import torch, so the window can open first."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, NamedTuple, TypeVar

from studio.data.report import Report
from studio.data.source import Source
from studio.data.survey import Fit, Survey
from studio.engine.trial import Trial
from studio.home import Workspace
from studio.progress import Progress
from studio.runs.choice import Criterion
from studio.runs.curves import Plot
from studio.runs.folder import Run
from studio.runs.verdict import Verdict, judge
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
    step: int | None = field(default=None, compare=False)
    """How many steps came before, for a loss that changes as the run goes. None stands for the last."""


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
    decays: bool = True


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
    merges: bool = False
    """It holds the base with the LoRA built in."""
    precisions: tuple[str, ...] = ("fp16", "bf16", "fp32")
    """Those that it can be written in, the most exact last."""

    def precision_for(self, asked: str) -> str:
        return asked if asked in self.precisions else self.precisions[-1]


@dataclass
class Review:
    """What a recipe has to say about a run before it starts."""

    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    hardware_notes: list[str] = field(default_factory=list)
    memory_bytes: int | None = None
    trainable_parameters: int | None = field(default=None, kw_only=True)
    download_bytes: int | None = field(default=0, kw_only=True)
    """None if something will be downloaded and its size is not known."""
    disk_bytes: int = field(default=0, kw_only=True)
    warns_of_cpu: bool = field(default=False, kw_only=True)
    """A hardware note already says what training on a CPU means for this run."""
    facts: dict[str, str] = field(default_factory=dict, kw_only=True)
    """Further lines of the plan, by their labels."""
    offers: dict[str, dict[str, Any]] = field(default_factory=dict, kw_only=True)
    """Changes of settings that would mend an error, by the labels of their buttons."""


class Recommendation(NamedTuple):
    preset: str
    reason: str
    """One sentence."""


class Score(NamedTuple):
    """How a held-out figure is shown."""

    label: str
    unit: str = ""
    twin: str = ""
    """The same figure for a wrong input."""
    higher: bool = True


class Welcome(NamedTuple):
    """The Data tab's words before there is a dataset."""

    headline: str = "Train a model"
    drop: str = "Drop files, a folder or a ZIP"
    hint: str = ""
    dataset: str = "My data"


class Task(ABC):
    """A model with its data. The engine sets the mode, the gradients and autocast around each call."""

    progress: Progress
    """Optional: its context's. A task that keeps it can report to, and be stopped by, a later job."""
    loaded_step: int | None = None
    """Of the checkpoint whose weights it holds for `apply` or `export`. None while it trains."""
    prefetches: ClassVar[bool] = False
    """`batch` may run on another thread, a step ahead, and so must not draw from torch's global generator."""

    @property
    def usual_count(self) -> float:
        """About what one example adds to a loss's count. It keeps fp16 gradients in range, and cancels out."""
        return 1

    def buffers(self) -> dict[str, torch.Tensor]:
        """What training changes without a gradient, such as a batch norm's statistics. Checkpoints store it."""
        return {}

    def blocks(self) -> list[torch.nn.Module]:
        """The model's repeated blocks, which are what gets compiled."""
        return []

    def cost(self, index: int) -> float:
        """Orders the training examples by the memory that they need."""
        return 0

    def probe(self) -> dict[str, float]:
        """Figures of the model's inner state, taken every `log_every` steps."""
        return {}

    def effort(self, steps: int) -> float:
        """How long the run's first so many steps take, in any unit. The time left is reckoned from it."""
        return steps

    def notes(self) -> list[str]:
        """What the user should be told of how `prepare` went."""
        return []

    def preview_count(self) -> int:
        """How many examples a preview draws, for a task that can also draw fewer."""
        return 0

    def preview_first(self, count: int, folder: Path) -> dict[str, float]:
        """As `preview`, for only so many examples."""
        return self.preview(folder)

    def prepare_export(self) -> None:  # noqa: B027
        """Comes before the model is loaded for an export, so that what it needs never sits beside the model."""

    def conclude(self) -> dict[str, float]:
        """Figures taken once, of the chosen checkpoint, on examples that nothing was chosen by."""
        return {}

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
    input_methods: ClassVar[tuple[tuple[str, str, str, str], ...]] = ()
    """The ways to read the input: a name, what it is good for, what it needs, and where the result loads."""
    trial: ClassVar[Trial] = Trial(stays_loaded=False)
    takes_pictures: ClassVar[bool] = False
    """`Task.apply` takes picture files rather than texts. This and `use` follow from `trial`."""
    reads_one_file: ClassVar[bool] = False
    """A table needs none of the files beside it."""
    cpu_preset: ClassVar[str] = ""
    """The default for a user's own data without a GPU, if that is not the practice preset."""
    welcome: ClassVar[Welcome] = Welcome()
    use: ClassVar[Literal["draw", "chat", "write", "find", "search"]] = "draw"
    grid_options: ClassVar[Mapping[str, str]] = {}
    """Values of `apply_options` that hold for every cell of a grid."""
    scores: ClassVar[Mapping[str, Score]] = {"val_loss": Score("Held-out loss", higher=False)}
    baselines: ClassVar[Mapping[str, str]] = {}
    """For a pattern such as "{}_shuffled", the words that go with such a figure when it stands beside a score."""
    control: ClassVar[tuple[str, str, str] | None] = None
    """A button's label, a setting and its value: a clone with that change is the run to compare with."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "trial" in vars(cls):
            cls.use, cls.takes_pictures = cls.trial.use, cls.trial.takes_pictures
        elif vars(cls).keys() & {"use", "takes_pictures"}:
            cls.trial = Trial.from_use(cls.use, cls.takes_pictures)

    def evaluations(self, run: Run) -> dict[int, dict[str, float]]:
        """The held-out figures by step, which the verdict goes by."""
        return run.metrics.evaluations()

    def advice(self, settings: S) -> str:
        """What to try if the held-out pictures fall short."""
        return ""

    def telling_scores(self, figures: Mapping[str, float]) -> Mapping[str, Score]:
        """Those to show for a run with these figures."""
        return self.scores

    def labels(self) -> dict[str, str]:
        """Each held-out figure in words."""
        own = {name: score.label for name, score in self.scores.items()}
        beside = {"{}_wrong_input": "wrong input", **self.baselines}
        return own | {form.format(name): f"{own[name]}, {words}" for name in own for form, words in beside.items()}

    def milestones(self, run: Run) -> dict[int, str]:
        """Steps at which the loss changes its meaning, each with a few words for the plot."""
        return {}

    def verdict(self, run: Run) -> Verdict:
        advice = self.advice(self.settings.parse_leniently(run.record().settings)[0])
        return judge(self.evaluations(run), self.criterion, run.metrics.rows("train"), advice)

    def plots(self, run: Run) -> list[Plot]:
        """For Monitor, beside the loss."""
        return []

    def memory(self, report: R | None, settings: S, device: DeviceInfo) -> int | None:
        """The estimated peak, in bytes."""
        return None

    def fastest(self, report: R | None, settings: S, device: DeviceInfo) -> S:
        """Where `memory: auto` starts from."""
        return settings

    def savings(self, settings: S) -> list[dict[str, Any]]:
        """Changes of settings that would save memory, each on top of those before it, the cheapest first."""
        return []

    def suits(self, survey: Survey) -> Fit:
        """Judged by a quick look at the files, so that a drop which is meant for another recipe can be told so."""
        return Fit.NOT

    def savings_on(self, device: str, settings: S) -> list[dict[str, Any]]:
        """As `savings`, with those that help only on this kind of device."""
        return self.savings(settings)

    def reductions(self, settings: S) -> list[dict[str, Any]]:
        """Changes that save memory but alter what is learnt, the mildest first. They are offered, and never taken."""
        return []

    def ram(self, report: R | None, settings: S, device: DeviceInfo) -> int | None:
        """On a card, the estimated peak of the computer's own memory, in bytes."""
        return None

    def merging_ram(self, settings: S, device: DeviceInfo) -> int:
        """The same for an export that merges, if that is more. It does not stand in the way of training."""
        return 0

    def merging_precision(self, settings: S) -> str:
        """In which the CPU holds the whole base for such an export, when the card cannot."""
        return "auto"

    def settled(self, report: R | None, settings: S) -> S:
        """The settings with what this data decides in them, where that changes which programs load the result."""
        return settings

    def misfit(self, report: R | None, settings: S) -> str:
        """A few words for a preset's card, if these settings cannot learn from this data on any computer."""
        return ""

    def pretrained(self, settings: S, training: bool = True) -> dict[str, str]:
        """The hub name or path of each model that a run is built on, by its setting. Some serve only in training."""
        return {}

    def recommend(self, report: R | None, fitting: Collection[str]) -> Recommendation | None:
        """Given the presets that fit this computer. None leaves the choice to the presets' order."""
        return None

    def loads_in(self, settings: S) -> str:
        """The programs that can use the result, in a few words."""
        return ""

    def why_not_as(self, format: str, settings: S) -> str:
        """A sentence on why a run with these settings lacks a format that other runs have."""
        return ""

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
