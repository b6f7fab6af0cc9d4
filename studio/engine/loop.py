"""The one training loop."""

import time
from collections.abc import Callable

import torch

from studio.engine import checkpoints
from studio.engine.contract import Context, Task
from studio.engine.optimiser import Optimiser
from studio.engine.reporter import Reporter
from studio.engine.schedule import Order, derive_seed, learning_rate
from studio.engine.spill import SpillWatch
from studio.errors import Cancelled, StudioError
from studio.files import remove, staged
from studio.runs.choice import Criterion
from studio.settings import RunSettings
from studio.text import plural


class Loop:
    def __init__(self, task: Task, context: Context[RunSettings], criterion: Criterion, reporter: Reporter) -> None:
        self.task, self.criterion, self.reporter = task, criterion, reporter
        self.run, self.settings, self.device = context.run, context.settings, context.device
        self.progress = context.progress

        keys = task.prepare()
        self.order = Order(keys, self.settings)
        self.steps = self.settings.total_steps(len(keys))
        self.model = task.model()
        self.optimiser = Optimiser(task, self.settings, self.device)
        self.spill = SpillWatch(self.device.kind)
        self.step = self.saved = self.skipped = self.streak = 0
        self._resume()

    def _resume(self) -> None:
        checkpoint, damaged = checkpoints.newest_sound_checkpoint(self.run)
        if checkpoint:
            self.optimiser.restore(checkpoint.weights, checkpoint.trainer)
            self.step = self.saved = checkpoint.step
            self.skipped, self.streak = checkpoint.counters["skipped"], checkpoint.counters["streak"]
            self.run.write_log(f"Resuming from step {self.step}")
        for step in damaged:
            self.reporter.note(f"The checkpoint at step {step} was damaged, so the run went back to step {self.step}.")
        self.run.metrics.rewind(self.step)
        for step, folder in self.run.preview_folders().items():
            if step > self.step:
                remove(folder)
        self.reporter.write(step=self.step, steps=self.steps, skipped=self.skipped)

    def train(self, between_steps: Callable[[], None] = lambda: None) -> None:
        try:
            if self._evaluation_due() and self.step not in self.run.metrics.evaluations():
                self._evaluate()
            began, first = time.monotonic(), self.step
            while self.step < self.steps and not self._out_of_patience():
                between_steps()
                self.progress.update("Training", self.step, self.steps)
                self._train_step()
                if self._evaluation_due():
                    self._save()
                    self._evaluate()
                elif self.step % self.settings.save_every == 0 and not self.streak:
                    self._save()
                pace = (time.monotonic() - began) / (self.step - first)
                self.reporter.set(seconds_left=pace * (self.steps - self.step))
        except Cancelled:
            self._save()
            raise

    def _out_of_patience(self) -> bool:
        patience = self.settings.patience
        if not patience or not self._evaluation_due():
            return False
        if stalled := self.criterion.scores_since_best(self.run.metrics.evaluations()) >= patience:
            since = plural(patience, "preview")
            self.reporter.note(f"Ended early at step {self.step:,}: the held-out score had not improved for {since}.")
        return stalled

    def _evaluation_due(self) -> bool:
        # Nothing is saved during a streak, so the checkpoints from before it are not pushed out.
        return self.step == self.steps or (self.step % self.settings.eval_every == 0 and not self.streak)

    def _train_step(self) -> None:
        if not self.model.training:
            self.model.train()
        # Dropout draws from the global generator, whatever a preview did to it meanwhile.
        torch.manual_seed(derive_seed(self.settings.seed, "dropout", self.step))
        lr = learning_rate(self.settings, self.step, self.steps)
        began = time.monotonic()
        figures = self.optimiser.step(self.order.batches(self.step), lr, self.step, self.progress)
        if warning := self.spill.warning(time.monotonic() - began):
            self.reporter.note(warning)
        self.step += 1
        self.streak = 0 if figures else self.streak + 1
        self.skipped += figures is None
        self.reporter.record("train", self.step, {"loss": None, **(figures or {}), "lr": lr})
        self.reporter.set(step=self.step, skipped=self.skipped)
        if self.streak >= min(self.settings.max_skipped, self.steps):
            kept = f"The checkpoint at step {self.saved} is kept. " if self.saved else ""
            raise StudioError(
                f"The loss or its gradient was not a finite number for {self.streak} steps in a row. {kept}"
                f"Try a lower 'lr' (now {self.settings.lr:g}), or 'precision' bf16 or fp32."
            )

    def _save(self) -> None:
        if self.step == self.saved:
            return
        counters = {"skipped": self.skipped, "streak": self.streak}
        checkpoint = checkpoints.Checkpoint(self.step, self.optimiser.result(), self.optimiser.state(), counters)
        checkpoints.write_checkpoint(self.run, checkpoint)
        self.saved = self.step
        self.reporter.write()
        best = self.criterion.best(self.run.metrics.evaluations(), self.run.checkpoints())
        checkpoints.prune(self.run, self.settings.keep_checkpoints, best)

    def _evaluate(self) -> None:
        self.model.eval()
        with torch.no_grad(), self.optimiser.using_result(), self.device.autocast():
            figures = self.task.evaluate()
            with staged(self.run.preview_folder(self.step), folder=True, durable=False) as folder:
                figures |= self.task.preview(folder)
        self.reporter.record("eval", self.step, figures)
        self.run.write_log(f"Step {self.step}: " + "  ".join(f"{name} {value:.4g}" for name, value in figures.items()))
