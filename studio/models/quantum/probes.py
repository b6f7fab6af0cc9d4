"""Measures of the attention's complex states. docs/quantum-lm.md defines them."""

import math
from typing import Any

import torch
from torch import Tensor

from studio.models.quantum.model import QuantumLM, as_complex

POSITIONS = 4


def measures(weights: Tensor, values: Tensor) -> dict[str, Tensor]:
    """From attention weights (..., positions, keys) and complex values (..., keys, amplitudes), for each position."""
    mixed = weights.to(values.dtype) @ values
    coherence = mixed.abs().square().sum(-1) / (weights @ values.abs()).square().sum(-1).clamp(min=1e-20)
    units, result = (z / torch.linalg.vector_norm(z, dim=-1, keepdim=True).clamp(min=1e-10) for z in (values, mixed))
    density = (weights[..., None] * units[..., None, :, :]).mT @ units[..., None, :, :].conj()
    shares = torch.linalg.eigvalsh(density).clamp(min=0)
    return {
        "coherence": coherence,
        "interference": coherence - weights.square().sum(-1),
        "entanglement": -torch.xlogy(shares, shares).sum(-1) / math.log(2),
        "fidelity": (weights * (result @ units.mH).abs().square()).sum(-1),
    }


def probe(model: QuantumLM, ids: Tensor) -> dict[str, float]:
    """For each layer, the mean over the heads and a few positions spread along one sequence."""
    x, by, weights, values = model.embedding(ids[None]), model.phases(0, len(ids)), [], []
    places = torch.linspace(len(ids) // POSITIONS, len(ids) - 1, POSITIONS, device=ids.device).long()
    later = torch.arange(len(ids), device=ids.device) > places[:, None]
    block: Any
    for block in model.blocks:
        query, key, value = (states[0] for states in block.amplitudes(x, by))
        weights.append((query[:, places] @ key.mT / math.sqrt(key.shape[-1])).masked_fill(later, -math.inf).softmax(-1))
        values.append(value)
        x = block(x, by)
    if not (stacked := torch.stack(weights).cpu()).isfinite().all():
        return {}
    found = measures(stacked, as_complex(torch.stack(values).cpu()))
    return {
        f"{name}/{layer}": v for name, each in found.items() for layer, v in enumerate(each.mean((1, 2)).tolist(), 1)
    }
