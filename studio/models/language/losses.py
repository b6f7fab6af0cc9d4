"""The summed loss of a batch's trained tokens, packed where that is safe and padded where it is not."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from studio.errors import is_out_of_memory
from studio.models.blocks import to_device
from studio.models.language.facts import language_part
from studio.models.language.packing import ATTENTION, pack_rows
from studio.models.language.template import Tokens

LOGITS_AT_ONCE = 2**23
_CHANGES_LOGITS = ("final_logit_softcapping", "attn_logit_softcapping", "logit_scale", "dim_model_base")


class _ChunkedCrossEntropy(torch.autograd.Function):
    """The head is frozen, so each chunk's gradient is worked out at once and its logits are never kept."""

    @staticmethod
    def forward(ctx: Any, states: Tensor, head: Any, targets: Tensor) -> Tensor:
        size, total, gradients = (
            max(1, LOGITS_AT_ONCE // head.out_features),
            states.new_zeros((), dtype=torch.float),
            [],
        )
        for chunk, wanted in zip(states.split(size), targets[:, None].split(size), strict=True):
            logs = head(chunk).log_softmax(-1, dtype=torch.float32)
            total -= logs.gather(1, wanted).sum()
            if ctx.needs_input_grad[0]:
                errors = logs.exp_().scatter_add_(1, wanted, logs.new_full(wanted.shape, -1))
                gradients.append((errors.to(head.weight.dtype) @ head.weight).to(states.dtype))
        ctx.save_for_backward(*gradients)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return torch.cat(ctx.saved_tensors) * gradient, None, None


def packed_loss(model: Any, rows: Sequence[Tokens], device: str) -> Tensor:
    packed, language = pack_rows(rows, device), language_part(model)
    # A mask with four dimensions is passed on untouched, so none is built.
    unused = packed.tokens.new_ones(1, 1, 1, 1, dtype=torch.bool)
    states = language(
        input_ids=packed.tokens, position_ids=packed.positions, attention_mask=unused, use_cache=False, packed=packed
    )[0]
    if packed.attended != language.config.num_hidden_layers:
        raise NotImplementedError("some of its layers mix tokens by other means than attention")
    states = states[0, packed.sources]
    if (scaling := getattr(language.config, "logits_scaling", 1)) != 1:  # Granite's, whose head has no bias
        states = states / scaling
    loss: Tensor = _ChunkedCrossEntropy.apply(states, model.get_output_embeddings(), packed.targets)  # type: ignore[no-untyped-call]
    return loss


def padded_loss(model: Any, rows: Sequence[Tokens], device: str) -> Tensor:
    """Padding goes by position, because the pad token is often the end token, which must be trained."""
    longest = max(len(row.ids) for row in rows)
    ids = torch.tensor([row.ids + [0] * (longest - len(row.ids)) for row in rows])
    trained = torch.tensor([row.trained + [False] * (longest - len(row.ids)) for row in rows])
    real = torch.arange(longest) < torch.tensor([len(row.ids) for row in rows])[:, None]
    logits = model(
        input_ids=to_device(ids, device), attention_mask=to_device(real.long(), device), use_cache=False
    ).logits
    places = to_device(trained[:, 1:].nonzero(), device)
    targets = to_device(ids[:, 1:][trained[:, 1:]], device)
    return torch.nn.functional.cross_entropy(logits[places[:, 0], places[:, 1]].float(), targets, reduction="sum")


def _probe(model: Any, device: str) -> str:
    """Packs rows that share a prefix and would gain by seeing each other."""
    ids = torch.randint(16, (16,), generator=torch.Generator().manual_seed(0)).tolist()
    rows = [Tokens(row, [False] + [True] * (len(row) - 1)) for row in (ids, ids[:4] + ids[5:], ids[3:9])]
    expected = float(padded_loss(model, rows, device))
    language_part(model).config._attn_implementation = ATTENTION
    try:
        error = abs(float(packed_loss(model, rows, device)) - expected) / expected
    except NotImplementedError as refusal:
        return str(refusal)
    except (TypeError, ValueError, RuntimeError, AttributeError, IndexError) as failure:
        if is_out_of_memory(failure):
            raise
        return "its attention does not accept packed rows"
    return (
        "" if error < max(1e-4, 2 * torch.finfo(model.dtype).eps) else "packed rows gave another loss than padded ones"
    )


@torch.no_grad()
def enable_packing(model: Any, longest: int, device: str) -> str:
    """Returns why the model has to be padded instead, if it does."""
    config = language_part(model).config
    if (stock := config._attn_implementation) != "sdpa":
        return "it has its own kind of attention"
    if (getattr(config, "sliding_window", None) or getattr(config, "attention_chunk_size", None) or longest) < longest:
        return "it attends within a window that is shorter than max_length"
    if any(getattr(config, key, None) for key in _CHANGES_LOGITS):
        return "it scales or caps its logits"
    if why := _probe(model, device):
        config._attn_implementation = stock
    return why
