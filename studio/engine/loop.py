"""The one training loop."""

import time
from collections.abc import Callable

import torch

from studio import card
from studio.engine import checkpoints
from studio.engine.compiling import compile_blocks
from studio.engine.contract import Context, Task
from studio.engine.devices import release_much_memory
from studio.engine.distributed import SINGLE_PROCESS, ProcessGroup
from studio.engine.feed import Feed
from studio.engine.optimiser import Optimiser, Outcome, learnt
from studio.engine.reporter import Reporter
from studio.engine.schedule import Order, derive_seed, learning_rate
from studio.engine.spill import SpillWatch
from studio.errors import Cancelled, StudioError, is_out_of_memory
from studio.files import remove, staged
from studio.runs.choice import Criterion
from studio.settings import RunSettings
from studio.text import plural

READ_EVERY = {"cpu": 1, card.CUDA: 5, "mps": 1}
"""Steps between looks at the figures. Each look waits for the device."""


def _in_words(figures: dict[str, float]) -> str:
    return "  ".join(f"{name} {value:.4g}" for name, value in figures.items())


class Loop:
    def __init__(
        self,
        task: Task,
        context: Context[RunSettings],
        criterion: Criterion,
        reporter: Reporter,
        group: ProcessGroup = SINGLE_PROCESS,
    ) -> None:
        self.task, self.criterion, self.reporter, self.group = task, criterion, reporter, group
        self.run, self.settings, self.device = context.run, context.settings, context.device
        self.progress = context.progress

        with group.leader_first():  # which fills the caches for all
            keys = task.prepare()
        if group.leads:
            for text in task.notes():
                reporter.note(text)
        release_much_memory()  # the encoders, before the model takes their place
        self.order = Order(keys, self.settings, group.rank, self.run.record().earlier_windows)
        self.steps = self.order.steps
        self.eval_every, self.save_every = self.settings.intervals(len(keys))
        self.model = task.model()
        release_much_memory()
        if note := compile_blocks(task.blocks(), self.settings.compile, self.device.kind):
            reporter.note(note)
        group.copy_leader(learnt(task).values())
        self.optimiser = Optimiser(task, self.settings, self.device, group)
        self.feed = Feed(task, self.order, self.steps, self.device.kind)
        self.spill = SpillWatch(self.device.kind)
        self.step = self.saved = self.skipped = self.streak = 0
        self._unread: list[tuple[int, float, Outcome]] = []
        self._began = time.monotonic()
        self._training_seconds = self._preview_seconds = self._whole_preview = 0.0
        with group.leader_first():
            self._resume()

    def _resume(self) -> None:
        checkpoint, damaged = checkpoints.newest_sound_checkpoint(self.run)
        if checkpoint:
            self.optimiser.restore(checkpoint.weights, checkpoint.trainer)
            self.step = self.saved = checkpoint.step
            self.skipped, self.streak = checkpoint.counters["skipped"], checkpoint.counters["streak"]
        if not self.group.leads:
            return
        if checkpoint:
            self.run.write_log(f"Resuming from step {self.step}")
        for step in damaged:
            self.reporter.note(f"The checkpoint at step {step} was damaged, so the run went back to step {self.step}.")
        if (finish := self.run.stored_state().finish) and self.step < finish.step:
            self.reporter.write(finish=None)  # its checkpoint is lost, and with it the way back
        self.run.metrics.rewind(self.step)
        for step, folder in self.run.preview_folders().items():
            if step > self.step:
                remove(folder)
        self.reporter.write(step=self.step, steps=self.steps, skipped=self.skipped)

    def train(self, between_steps: Callable[[], None] = lambda: None) -> None:
        try:
            ended = self._evaluation_due() and self._judge(again=False)
            began, effort, first = time.monotonic(), self.task.effort, self.step
            while self.step < self.steps and not ended:
                between_steps()
                self.progress.update("Training", self.step, self.steps)
                self.train_step()
                if self._evaluation_due():
                    self._save()
                    ended = self._judge()
                elif self.step % self.save_every == 0 and not self.streak:
                    self._save()
                pace = (time.monotonic() - began) / (effort(self.step) - effort(first))
                self.reporter.set(seconds_left=pace * (effort(self.steps) - effort(self.step)))
        except (Cancelled, Exception) as error:
            if isinstance(error, Cancelled) or is_out_of_memory(error):  # the weights are those of a whole step
                self._read()
                self._save()
            raise
        finally:
            self.feed.close()

    def _judge(self, again: bool = True) -> bool:
        """Scores the weights, and tells every process whether the run should end early."""
        if self.group.leads and (again or self.step not in self.run.metrics.evaluations()):
            self._evaluate()
        ends = self.group.leads and self._out_of_patience()
        return self.group.tell("end" if ends else "") == "end"

    def _out_of_patience(self) -> bool:
        patience = self.settings.patience
        if not patience or self.step == self.steps:
            return False
        if stalled := self.criterion.scores_since_best(self.run.metrics.evaluations()) >= patience:
            since = plural(patience, "preview")
            self.reporter.note(f"Ended early at step {self.step:,}: the held-out score had not improved for {since}.")
        return stalled

    def _evaluation_due(self) -> bool:
        # Nothing is saved during a streak, so the checkpoints from before it are not pushed out.
        return self.step == self.steps or (self.step % self.eval_every == 0 and not self.streak)

    def train_step(self) -> None:
        if not self.model.training:
            self.model.train()
        # Dropout draws from the global generator, whatever a preview did to it meanwhile.
        seed = torch.default_generator.manual_seed if self.device.kind == "cpu" else torch.manual_seed
        seed(derive_seed(self.settings.seed, "dropout", self.step) + self.group.rank)
        if self.settings.compile == "graphs":
            torch.compiler.cudagraph_mark_step_begin()
        lr = learning_rate(self.settings, self.step, self.steps, self.order.position)
        examples = len(self.order.window(self.step))
        # The wish to stop travels with the gradients, so that all processes stop after the same step.
        stop = self.group.size > 1 and self.group.leads and self.run.stop_requested()
        began = time.monotonic()
        with self.feed.batches(self.step) as batches:
            outcome = self.optimiser.update(
                batches, examples, lr, self.step, self.progress, idle=self.group.rank >= examples, stop=stop
            )
        self.step += 1
        self._unread.append((self.step, lr, outcome))
        intervals = (
            READ_EVERY[card.public_name(self.device.kind)],
            self.eval_every,
            self.save_every,
            self.settings.log_every,
            self.steps,
        )
        stop = any(every and self.step % every == 0 for every in intervals) and self._read()
        self._training_seconds += (seconds := time.monotonic() - began)
        if warning := self.spill.warning(seconds):
            self.reporter.note(warning)
        if self.streak >= min(self.settings.max_skipped, self.steps):
            kept = f"The checkpoint at step {self.saved} is kept. " if self.saved else ""
            raise StudioError(
                f"The loss or its gradient was not a finite number for {self.streak} steps in a row. {kept}"
                f"Try a lower 'lr' (now {self.settings.lr:g}), or 'precision' bf16 or fp32."
            )
        if stop:
            raise Cancelled

    def _read(self) -> bool:
        """Records the steps that have not been looked at. Returns whether the processes have agreed to stop."""
        unread, self._unread, stop = self._unread, [], False
        for step, lr, outcome in unread:
            figures, stop = outcome.read()
            self.streak = 0 if figures else self.streak + 1
            if figures is None:
                self.skipped += 1
            if figures and self.group.leads and self.settings.log_every and step % self.settings.log_every == 0:
                self.run.write_log(f"Step {step}: {_in_words(figures)}")
                with torch.no_grad():
                    figures |= self.task.probe()
            self.reporter.record("train", step, {"loss": None, **(figures or {}), "lr": lr})
        self.reporter.set(step=self.step, skipped=self.skipped)
        return stop

    def _save(self) -> None:
        if self.step != self.saved and self.group.leads:
            counters = {"skipped": self.skipped, "streak": self.streak}
            checkpoint = checkpoints.Checkpoint(self.step, self.optimiser.result(), self.optimiser.state(), counters)
            checkpoints.write_checkpoint(self.run, checkpoint)
            self.reporter.write()
            best = self.criterion.best(self.run.metrics.evaluations(), self.run.checkpoints())
            checkpoints.prune(self.run, self.settings.keep_checkpoints, best)
        self.saved = self.step

    def _affordable_share(self) -> float:
        """Of a preview. The first and last are drawn whole, and the time for the last is set aside as the run goes."""
        if self.step in (0, self.steps) or self.settings.preview_share == 1 or not self._whole_preview:
            return 1
        allowed = self.settings.preview_share * (time.monotonic() - self._began + self._whole_preview)
        return (allowed - self._preview_seconds) / self._whole_preview - self.step / self.steps

    def _preview(self) -> dict[str, float]:
        share, count, began = self._affordable_share(), self.task.preview_count(), time.monotonic()
        if share < 1 and not count:
            return {}
        with staged(self.run.preview_folder(self.step), folder=True, durable=False) as folder:
            if share >= 1:
                figures = self.task.preview(folder)
                self._whole_preview = time.monotonic() - began
            else:
                figures = self.task.preview_first(max(1, int(share * count)), folder)
        self._preview_seconds += time.monotonic() - began
        return figures

    def _empty_cache(self) -> None:
        """Steps and previews want blocks of other sizes, and the card would hold both kinds."""
        if card.is_card(self.device.kind):
            card.api().empty_cache()

    def _evaluate(self) -> None:
        self.model.eval()
        self.model.zero_grad()
        self._empty_cache()
        began = time.monotonic()
        with torch.no_grad(), self.optimiser.using_result(), self.device.autocast():
            figures = self.task.evaluate()
            scored = time.monotonic()
            figures |= self._preview()
        self._empty_cache()
        self.reporter.record("eval", self.step, figures)
        self.reporter.record("time", self.step, {"training": self._training_seconds, "validation": scored - began})
        self._training_seconds = 0.0
        self.run.write_log(f"Step {self.step}: {_in_words(figures)}")
