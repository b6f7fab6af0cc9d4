"""The optimisation loop that both pretraining stages share."""

import time
from collections.abc import Callable

import torch
from torch import nn


def _matrix_view(tensor: torch.Tensor) -> torch.Tensor:
    # Kernels are stored channels-last, so this reshape shares their memory.
    return (tensor.permute(0, 2, 3, 1) if tensor.ndim == 4 else tensor).reshape(len(tensor), -1)


def fit(
    model: nn.Module, loss_at: Callable[[float], torch.Tensor], minutes: float, lr: float, save: Callable[[int], None]
) -> None:
    """Trains for a fixed time; `loss_at` gets the share of it that has passed.

    The budget is time because the schedule must reach its end on any CPU. Hidden matrices use Muon,
    which needs far fewer steps than AdamW on so small a network. torch's Muon takes only 2-D
    parameters, so it is given views of the kernels.
    """
    model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    hidden = {
        name: p
        for name, p in model.named_parameters()
        if p.ndim > 1 and min(p.shape[:2]) >= 16 and "embeddings" not in name
    }
    views = [nn.Parameter(_matrix_view(p.data)) for p in hidden.values()]
    optimisers = [
        torch.optim.Muon(views, lr=lr, weight_decay=0.02, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(
            [p for name, p in model.named_parameters() if name not in hidden],
            lr,
            (0.9, 0.99),
            weight_decay=0,
            fused=True,
        ),
    ]
    began, step, mean, done = time.monotonic(), 0, 0.0, 0.0
    while done < 1:
        step += 1
        loss = loss_at(done)
        loss.backward()
        if nn.utils.clip_grad_norm_(model.parameters(), 1.0).isfinite():
            for view, p in zip(views, hidden.values(), strict=True):
                view.grad = None if p.grad is None else _matrix_view(p.grad)
            for optimiser in optimisers:
                optimiser.param_groups[0]["lr"] = lr * min(step / 100, 1, (1 - done) / 0.7)
                optimiser.step()
        model.zero_grad()
        mean += (loss.item() - mean) / min(step, 100)
        done = (time.monotonic() - began) / (minutes * 60)
        if step % 250 == 0 or done >= 1:
            print(f"step {step}  {done:.0%}  loss {mean:.4f}", flush=True)
            save(step)
