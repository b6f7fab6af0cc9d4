"""A recipe that fits a line, so that the engine can be tested in milliseconds and with faults injected."""

import threading
from dataclasses import dataclass, field

import torch

from studio.data.report import Report
from studio.engine.contract import ExportFormat, Loss, ParameterGroup, Recipe, Review, Task
from studio.settings import RunSettings, Settings, setting

EXAMPLES = 10


def nan_loss(task, total):
    return total * torch.nan


class ToySettings(RunSettings):
    dropout: float = setting(0.0, "Dropout", "")


@dataclass
class ToyReport(Report):
    layout: str = "Points on a line."
    findings: list = field(default_factory=list)
    count: int = EXAMPLES

    def items_json(self):
        return []

    def dump(self, folder):
        raise NotImplementedError


class ToyTask(Task):
    def __init__(self, context, recipe):
        self.context, self.recipe = context, recipe
        torch.manual_seed(0)
        self.points = torch.randn(2 * EXAMPLES, 3).to(context.device.kind)
        self.network = torch.nn.Sequential(torch.nn.Dropout(context.settings.dropout), torch.nn.Linear(3, 1))
        self.network.to(context.device.kind)

    def prepare(self):
        return [0] * EXAMPLES

    def model(self):
        return self.network

    def parameter_groups(self):
        return [ParameterGroup(dict(self.network.named_parameters()))]

    def batch(self, draws):
        self.recipe.seen += [draw.index for draw in draws]
        return self.points[[draw.index for draw in draws]]

    def _errors(self, points):
        return (self.network(points)[:, 0].float() - points.sum(dim=1)) ** 2

    def loss(self, batch):
        self.recipe.calls += 1
        total = self._errors(batch).sum()
        return Loss(self.recipe.on_loss.get(self.recipe.calls, lambda task, total: total)(self, total), len(batch))

    def evaluate(self):
        torch.rand(5)  # training must not depend on what an evaluation draws
        return {"val_loss": next(self.recipe.losses, None) or float(self._errors(self.points[EXAMPLES:]).mean())}

    def preview(self, folder):
        return {}

    def export(self, format, precision, step, folder):
        (folder / "weights.txt").write_text(str(self.network[1].weight.tolist()))
        return "weights.txt", []

    def apply(self, inputs, options, folder):
        torch.rand(5)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "weights.txt").write_text(str(self.network[1].weight.tolist()))
        return [folder / "weights.txt"]


class Toy(Recipe):
    name = "toy"
    title = "Toy"
    settings = ToySettings
    apply_options = Settings

    def __init__(self):
        self.seen, self.calls = [], 0
        self.on_loss = {}
        """From the number of a call of `loss`, counted across runs, to a function of the task and that loss."""
        self.losses = iter(())
        """Held-out losses to report instead of the real ones."""

    def stop_after(self, calls):
        self.on_loss[self.calls + calls] = lambda task, total: task.context.run.request_stop() or total

    def hold_at(self, calls):
        """Pauses the training there. Returns an event that it sets on arriving, and one that lets it go on."""
        arrived, release = threading.Event(), threading.Event()
        self.on_loss[self.calls + calls] = lambda task, total: (arrived.set(), release.wait(120), total)[-1]
        return arrived, release

    def write_sample(self, folder, progress):
        (folder / "points.txt").touch()

    def inspect(self, source, settings, progress):
        return ToyReport()

    def split_sizes(self, report, settings):
        return EXAMPLES, EXAMPLES

    def review(self, report, settings, device):
        return Review()

    def freeze(self, report, settings, run, workspace, progress):
        return settings

    def formats(self, settings):
        return [ExportFormat("text", "Text", "Read it.", automatic=True)]

    def build(self, context):
        return ToyTask(context, self)
