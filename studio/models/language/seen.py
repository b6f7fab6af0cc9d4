"""The loss of rows with pictures. The vision part is frozen, so it looks at each picture only once."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from studio.models.blocks import to_device
from studio.models.language.template import Tokens

KEPT_BYTES = 2 * 10**9
_FEATURES = "mm_encoder_outputs"
_BEFORE_THE_CONNECTOR = ("last_hidden_state", "hidden_states", "attentions")


def on_device(inputs: dict[str, Any], model: Any, device: str) -> dict[str, Any]:
    def moved(value: Tensor) -> Tensor:
        return to_device(value.to(model.dtype) if value.is_floating_point() else value, device)

    return dict(tree_map_only(Tensor, moved, inputs))


class Seen:
    """Keeps what the vision part made of each row's pictures in the computer's own memory, while there is room."""

    def __init__(self, device: str) -> None:
        self.device, self._bytes = device, 0
        self._features: dict[tuple[str, ...], tuple[type, dict[str, Any]]] = {}

    def _keep(self, pictures: tuple[str, ...], features: Any) -> None:
        kept = {key: value for key, value in features.items() if key not in _BEFORE_THE_CONNECTOR}
        self._bytes += sum(leaf.nbytes for leaf in tree_leaves(kept) if isinstance(leaf, Tensor))
        if self._bytes <= KEPT_BYTES:
            self._features[pictures] = type(features), tree_map_only(Tensor, lambda one: one.detach().cpu(), kept)

    def loss(self, model: Any, row: Tokens, inputs: Callable[[Tokens], dict[str, Any]]) -> Tensor:
        """Summed over the trained tokens."""
        given, takes = inputs(row), inspect.signature(model.forward).parameters
        if known := self._features.get(row.pictures):
            given = {key: value for key, value in given.items() if key != "pixel_values"}
        given = on_device(given, model, self.device)
        if known:
            given[_FEATURES] = {"image": known[0](**on_device(known[1], model, self.device))}
        ids = to_device(torch.tensor([row.ids]), self.device)
        sources = to_device(torch.tensor(row.trained[1:]).nonzero()[:, 0], self.device)
        only = {"logits_to_keep": sources} if "logits_to_keep" in takes else {}
        output = model(input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=False, **given, **only)
        if not known and _FEATURES in takes and (features := getattr(output, "image_outputs", None)):
            self._keep(row.pictures, features)
        logits = output.logits[0] if only else output.logits[0, sources]
        return torch.nn.functional.cross_entropy(logits.float(), ids[0, sources + 1], reduction="sum")
