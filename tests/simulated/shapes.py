"""The simulated device with shapes only, which counts memory and launches at full size.

A kernel on large tensors computes nothing, and its result reads as zeros from pages that are never touched. Small ones
are computed, because schedulers and optimisers look at their values.
"""

import mmap
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_unflatten

from tests.simulated import device
from tests.simulated.card import Card

_COMPUTED, _COPIED = 2**13, 2**19  # values; an adapter's weights do reach the card and come back
_MAPPED = 2**18  # bytes; a process may have only so many mappings
_results: dict[tuple[Any, ...], tuple[Any, dict[int, int], list[Any]]] = {}  # meta kernels are slow, and blocks repeat


def untouched(like: Tensor) -> Tensor:
    size = like.untyped_storage().nbytes()
    # The C library would write the zeros of anything under 32 MB, which takes time and counts as RAM.
    zeros = mmap.mmap(-1, size, access=mmap.ACCESS_COPY) if size > _MAPPED else bytearray(size)
    memory = torch.frombuffer(zeros, dtype=torch.uint8).untyped_storage() if size else torch.UntypedStorage(0)
    return torch.empty(0, dtype=like.dtype).set_(memory, like.storage_offset(), like.shape, like.stride())


def _shape_of(value: Any) -> Any:
    if isinstance(value, Tensor):
        return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device="meta")
    return torch.device("meta") if isinstance(value, torch.device) else value


def _compute(op: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    if op._opname in ("empty", "empty_strided"):
        return untouched(op(*arguments, **options | {"device": torch.device("meta")}))
    largest = max((one.numel() for one in tree_leaves((arguments, options)) if isinstance(one, Tensor)), default=0)
    if op._opname == "where":  # a column and a row make a matrix
        largest = torch.broadcast_shapes(*(one.shape for one in arguments if isinstance(one, Tensor))).numel()
    if largest <= (_COPIED if op._opname == "copy_" else _COMPUTED):
        return op(*arguments, **options)
    if op._opname == "copy_" and arguments[0].untyped_storage().resizable():
        return arguments[0].zero_()  # it is in the computer's own memory, which should count
    if op._opname.endswith("_") and op._opname != "resize_":
        return arguments[0] if op._schema.returns else None
    if op._opname == "index" and len(masks := arguments[1]) == 1 and masks[0].dtype == torch.bool:
        arguments = arguments[0], list(masks[0].nonzero(as_tuple=True))  # the result's shape depends on its values
    leaves, structure = tree_flatten((arguments, options))
    key = (op, *((one.shape, one.stride(), one.dtype) if isinstance(one, Tensor) else one for one in leaves))
    if key not in _results:
        shapes = [_shape_of(one) for one in leaves]
        meta_arguments, meta_options = tree_unflatten(shapes, structure)
        _results[key] = op(*meta_arguments, **meta_options), {id(shape): at for at, shape in enumerate(shapes)}, shapes
    result, places, _ = _results[key]

    def made(shape: Any) -> Any:
        if not isinstance(shape, Tensor):
            return shape
        if id(shape) not in places:
            return untouched(shape)
        given = leaves[places[id(shape)]]  # it was passed as `out`
        return given if given.shape == shape.shape else given.set_(untouched(shape))

    return tree_map(made, result)


class _FusedAttention(torch.autograd.Function):
    """It keeps what CUDA's fused kernels keep, which is never the matrix of scores."""

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        batch, heads, length, _ = query.shape
        output = query.new_empty(batch, length, heads, value.shape[3]).transpose(1, 2)
        ctx.save_for_backward(query, key, value, output, query.new_empty(batch, heads, length, dtype=torch.float32))
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        query, key, value, *_ = ctx.saved_tensors
        gradients = tuple(torch.empty_like(one) for one in (query, key, value))
        torch.empty_like(query, dtype=torch.float32)  # the kernel sums the queries' gradient in this
        return gradients


def install(gigabytes: float, bf16: bool = True) -> Card:
    functional: Any = torch.nn.functional
    real = functional.scaled_dot_product_attention

    def attention(query: Tensor, key: Tensor, value: Tensor, *arguments: Any, **options: Any) -> Any:
        if not device.is_simulated(query):
            return real(query, key, value, *arguments, **options)
        dtype = torch.get_autocast_dtype(device.NAME) if torch.is_autocast_enabled(device.NAME) else query.dtype
        return _FusedAttention.apply(query.to(dtype), key.to(dtype), value.to(dtype))  # type: ignore[no-untyped-call]

    functional.scaled_dot_product_attention = attention
    return device.install(gigabytes, bf16, _compute)
