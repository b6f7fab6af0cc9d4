"""One optimiser step: accumulation, precision, clipping, the non-finite check and weight averaging."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState, GradientState

from studio.engine.contract import Draw, Task
from studio.engine.devices import Device
from studio.progress import Progress
from studio.settings import RunSettings

Tensors = dict[str, torch.Tensor]


def _fresh_accelerator(device: Device) -> Accelerator:
    # accelerate keeps its state for the whole process, and refuses a second run in another precision.
    AcceleratorState._reset_state(reset_partial_state=True)
    GradientState._reset_state()
    return Accelerator(
        cpu=device.kind == "cpu", mixed_precision="no" if device.precision == "fp32" else device.precision
    )


def trainable(task: Task) -> dict[str, torch.nn.Parameter]:
    return {name: p for group in task.parameter_groups() for name, p in group.parameters.items()}


def assign(targets: dict[str, torch.nn.Parameter] | Tensors, values: Tensors) -> None:
    with torch.no_grad():
        for name, target in targets.items():
            target.copy_(values[name])


class Optimiser:
    def __init__(self, task: Task, settings: RunSettings, device: Device) -> None:
        self._task = task
        self._settings = settings
        self._accelerator = _fresh_accelerator(device)
        self._weights = trainable(task)
        self._average = {name: p.detach().clone() for name, p in self._weights.items()} if settings.ema else {}
        groups = [{"params": list(g.parameters.values()), "scale": g.lr_scale} for g in task.parameter_groups()]
        self._adamw = torch.optim.AdamW(groups, settings.lr, (0.9, 0.999), 1e-8, settings.weight_decay, fused=True)
        self._prepared = self._accelerator.prepare(self._adamw)

    def step(
        self, batches: Sequence[Sequence[Draw]], lr: float, step: int, progress: Progress
    ) -> dict[str, float] | None:
        """Returns the step's figures, or None if it was not finite and so changed nothing."""
        self._adamw.zero_grad()
        examples, count = sum(map(len, batches)), 0.0
        sums: Tensors = {}
        for draws in batches:
            progress.check()
            with self._accelerator.autocast():
                loss = self._task.loss(self._task.batch(draws))
            self._accelerator.backward(loss.total / examples)
            count += loss.count
            for name, value in {"loss": loss.total, **loss.parts}.items():
                sums[name] = sums.get(name, 0) + value.detach().float()
        weights = [p for p in self._weights.values() if p.grad is not None]
        if count and count != examples:
            torch._foreach_mul_([p.grad for p in weights if p.grad is not None], examples / count)
        norm = float(self._accelerator.clip_grad_norm_(weights, self._settings.max_grad_norm or math.inf))
        figures = {name: float(value) / count if count else math.nan for name, value in sums.items()}
        if not (math.isfinite(norm) and math.isfinite(figures["loss"])):
            if self._accelerator.scaler:
                self._accelerator.scaler.update()  # lowers the loss scale after an overflow
            return None
        for group in self._adamw.param_groups:
            group["lr"] = lr * group["scale"]
        self._prepared.step()
        if self._average:
            # The decay starts low, or a short run would export mostly its starting weights.
            decay = min(self._settings.ema, (1 + step) / (10 + step))
            torch._foreach_lerp_(list(self._average.values()), [p.detach() for p in self._weights.values()], 1 - decay)
        return figures | {"grad_norm": norm}

    def result(self) -> Tensors:
        """The weights to evaluate and export."""
        return self._average or {name: p.detach() for name, p in self._weights.items()}

    @contextmanager
    def using_result(self) -> Iterator[None]:
        live = {name: self._weights[name].detach().clone() for name in self._average}
        assign({name: self._weights[name] for name in live}, self._average)
        try:
            yield
        finally:
            assign({name: self._weights[name] for name in live}, live)

    def state(self) -> Tensors:
        """All that an exact resume needs beside the result."""
        state = {f"live/{name}": self._weights[name].detach() for name in self._average}
        for name, p in self._weights.items():
            state |= {f"adamw/{name}/{key}": value for key, value in self._adamw.state.get(p, {}).items()}
        if scaler := self._accelerator.scaler:
            state["scaler"] = torch.tensor([scaler.get_scale(), scaler.state_dict()["_growth_tracker"]])
        return state

    def restore(self, result: Tensors, state: Tensors) -> None:
        assign(self._average, result)
        assign(self._weights, {name: state.get(f"live/{name}", value) for name, value in result.items()})
        for key, value in state.items():
            if key.startswith("adamw/"):
                name, _, slot = key.removeprefix("adamw/").rpartition("/")
                p = self._weights[name]
                # The fused kernel walks a weight and its moments in memory order, so their layouts must agree.
                like = torch.empty_like(p) if value.shape == p.shape else torch.empty_like(value, device=p.device)
                self._adamw.state[p][slot] = like.copy_(value)
        if (scaler := self._accelerator.scaler) and "scaler" in state:
            scale, tracker = state["scaler"].tolist()
            scaler.load_state_dict(scaler.state_dict() | {"scale": scale, "_growth_tracker": int(tracker)})
