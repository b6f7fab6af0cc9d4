"""The torch-free half of the quantum-lm recipe."""

from __future__ import annotations

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from safetensors.numpy import save

from studio.data.corpus.sample import write_sample
from studio.data.corpus.tokens import END_ID, LONGEST_SCRAP
from studio.data.snapshot import write_examples
from studio.data.source import Source
from studio.data.survey import Fit, Survey
from studio.engine import memory
from studio.engine.contract import Context, ExportFormat, Review, Score, Task, Welcome
from studio.engine.trial import Trial
from studio.errors import InputError
from studio.files import read_json
from studio.home import Workspace
from studio.models.header import is_whole
from studio.progress import Progress
from studio.recipes.common import ListingRecipe, epoch_plot
from studio.recipes.quantum.report import CorpusReport, inspect_corpus
from studio.recipes.quantum.settings import SHAPE, START, TOKENIZER, TOKENS, QuantumSettings, WriteOptions
from studio.runs.curves import Plot, series
from studio.runs.folder import Run

if TYPE_CHECKING:
    from studio.engine.devices import DeviceInfo

PROBES = {
    "coherence": "1 when the values that a token attends to are all in phase; lower as they cancel.",
    "interference": "Coherence, less what random phases would give. Above 0 is constructive.",
    "entanglement": "In bits: how many distinct value states a token's attention mixes.",
    "fidelity": "How well one state, the output, stands for that mixture. 1 is perfectly.",
}
_RUNTIME_BYTES = int(0.42e9)


def _started(settings: QuantumSettings) -> QuantumSettings:
    """With the shape of the model that it starts from."""
    if not settings.init_from:
        return settings
    folder = Path(settings.init_from).expanduser()
    try:
        config = read_json(folder / "config.json")
        if is_whole(folder / "model.safetensors"):
            return settings.model_copy(update={key: int(config[key]) for key in SHAPE})
    except (OSError, ValueError, KeyError, TypeError):
        pass
    raise InputError(f"The setting 'init_from' is '{settings.init_from}', which is no exported model's folder.")


def _vocabulary(report: CorpusReport | None, settings: QuantumSettings) -> int:
    return int(report.tokenizer.get_vocab_size()) if report and report.tokenizer else settings.vocabulary


def _parameters(report: CorpusReport | None, s: QuantumSettings) -> int:
    return s.width * (_vocabulary(report, s) + 1 + s.layers * (4 * s.width + 2 * s.feedforward + 2))


class QuantumLm(ListingRecipe[QuantumSettings, CorpusReport]):
    name = "quantum-lm"
    title = "Books"
    settings = QuantumSettings
    apply_options = WriteOptions
    inspected_settings = frozen_settings = ("tokenizer", "vocabulary", "length", "init_from", "held_out")
    reads_one_file = True
    trial = Trial("text", ("text",), label="Opening", button="Write", hint="Type an opening, and the model goes on.")
    control = ("Compare with standard attention", "attention", "standard")
    welcome = Welcome(
        "Train a quantum-inspired language model",
        "Drop books or other text",
        'Text files, or JSON or JSONL with "text". It is a classical simulation: no quantum computer is involved.',
        "My texts",
    )
    scores: ClassVar[Mapping[str, Score]] = {
        "val_loss": Score("Held-out loss", higher=False),
        "perplexity": Score("Perplexity", higher=False),
        "bits_per_byte": Score("Bits a byte", higher=False),
    }

    def suits(self, survey: Survey) -> Fit:
        return Fit.POSSIBLY if survey.texts and not survey.pictures else Fit.NOT

    def write_sample(self, folder: Path, progress: Progress) -> None:
        write_sample(folder)

    def inspect(self, source: Source, settings: QuantumSettings, progress: Progress) -> CorpusReport:
        return inspect_corpus(source, settings, progress)

    def split_sizes(self, report: CorpusReport, settings: QuantumSettings) -> tuple[int, int]:
        return report.sequences

    def memory(self, report: CorpusReport | None, settings: QuantumSettings, device: DeviceInfo) -> int:
        kept = settings.layers * (14 * settings.width + 2 * settings.feedforward) * (1 - 0.8 * settings.checkpointed)
        each = memory.bytes_a_value(settings, device) * kept + 16 * _vocabulary(report, settings)
        trained = memory.trainable_bytes(settings, _parameters(report, settings))
        return int(
            _RUNTIME_BYTES + 1.5 * trained + settings.at_once * settings.length * each
        )  # saving copies the state

    def review(self, report: CorpusReport | None, settings: QuantumSettings, device: DeviceInfo | None) -> Review:
        review = self.reviewed(report, settings.held_out if report and report.count > 1 else None)
        if report and report.training and not report.sequences[0]:
            review.errors.append(f"No document to train on has more than {LONGEST_SCRAP} tokens.")
        try:
            started = _started(settings)
        except InputError as error:
            if report:  # else reading the data has said so
                review.errors += error.problems
            return review
        if started != settings:
            shape = ", ".join(f"{key} {getattr(started, key)}" for key in SHAPE)
            review.warnings.append(f"The model keeps the shape of the one that it starts from: {shape}.")
        if started.width % (2 * started.heads):
            review.errors.append(f"The setting 'width' is {started.width}, which is not a multiple of twice 'heads'.")
        review.trainable_parameters = _parameters(report, started)
        if device:
            memory.note_memory(review, self.memory(report, started, device), settings, device, "batch_size or length")
        return review

    def freeze(
        self, report: CorpusReport, settings: QuantumSettings, run: Run, workspace: Workspace, progress: Progress
    ) -> QuantumSettings:
        parts = report.parts()
        write_examples(parts, run.data, workspace.originals, progress)
        start = np.array([END_ID], np.int32)
        streams = {
            p: np.concatenate([a for one in ds for a in (start, report.ids[one.key])] or [start])
            for p, ds in parts.items()
        }
        (run.data / TOKENS).write_bytes(save(streams))
        report.tokenizer.save(str(run.data / TOKENIZER))
        if settings.init_from:
            shutil.copyfile(Path(settings.init_from).expanduser() / "model.safetensors", run.data / START)
        return self.anchored(_started(settings))

    def loads_in(self, settings: QuantumSettings) -> str:
        return "PyTorch"

    def formats(self, settings: QuantumSettings) -> list[ExportFormat]:
        about = (
            "The weights, configuration, tokenizer and the model's code. Another run can start from it, with init_from."
        )
        return [ExportFormat("safetensors", "Model folder", about, automatic=True)]

    def plots(self, run: Run) -> list[Plot]:
        if not (trained := run.metrics.rows("train")):
            return []
        epochs = epoch_plot(self, run, "loss", "Each epoch's mean loss")
        if not (rows := [row for row in trained if "coherence/1" in row]):
            return [epochs]
        plots = []
        for name, about in PROBES.items():
            keys = [key for key in rows[0] if key.startswith(f"{name}/")]
            lines = [series(f"Layer {key.partition('/')[2]}", {row["step"]: row[key] for row in rows}) for key in keys]
            title = "Entanglement entropy" if name == "entanglement" else name.capitalize()
            plots.append(Plot(title=title, axes=["Step", ""], series=lines, about=about))
        return [*plots, epochs]

    def build(self, context: Context[QuantumSettings]) -> Task:
        from studio.recipes.quantum.task import QuantumTask

        return QuantumTask(context)
