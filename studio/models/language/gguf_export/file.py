"""Writes a GGUF file and reads it again, a few rows at a time, so that no second copy of a model is ever held."""

import math
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
from gguf import GGMLQuantizationType as Storage
from torch import Tensor

from studio.errors import StudioError
from studio.progress import Progress

_FILE_TYPES = {"fp16": gguf.LlamaFileType.MOSTLY_F16, "q8_0": gguf.LlamaFileType.MOSTLY_Q8_0}
_VALUES_AT_ONCE = 2**22
_Q8_BLOCK = gguf.GGML_QUANT_SIZES[Storage.Q8_0][0]


@dataclass(frozen=True)
class Entry:
    """A tensor of the model, as the file is to hold it."""

    weight: Tensor
    order: Tensor | None = None
    """The weight's row for each of the file's, if they differ."""
    exact: bool = False
    """llama.cpp takes it only in fp32, although it is a matrix."""

    def storage(self, precision: str) -> Storage:
        if self.exact or self.weight.ndim != 2:
            return Storage.F32
        return Storage.Q8_0 if precision == "q8_0" and self.weight.shape[1] % _Q8_BLOCK == 0 else Storage.F16

    def rows(self, span: slice) -> slice | Tensor:
        return span if self.order is None else self.order[span]


@dataclass(frozen=True)
class Contents:
    architecture: str
    metadata: dict[str, Any]
    tensors: dict[str, Entry]


def spans(shape: tuple[int, ...]) -> Iterator[slice]:
    """Divides a tensor's rows into portions that are small in fp32."""
    count = max(1, _VALUES_AT_ONCE // math.prod(shape[1:]))
    for start in range(0, shape[0], count):
        yield slice(start, min(start + count, shape[0]))


def _encoded(entry: Entry, storage: Storage) -> np.ndarray:
    portions = (entry.weight[entry.rows(span)].float().numpy() for span in spans(entry.weight.shape))
    return np.concatenate([gguf.quantize(portion, storage) for portion in portions])


def write(path: Path, contents: Contents, precision: str, progress: Progress) -> None:
    with closing(gguf.GGUFWriter(path, contents.architecture)) as writer:
        writer.add_file_type(_FILE_TYPES[precision])
        writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
        for key, value in contents.metadata.items():
            # llama.cpp wants a single number unsigned, and those of a list signed, which is the library's default.
            kind = gguf.GGUFValueType.UINT32 if type(value) is int else gguf.GGUFValueType.get_type(value)
            writer.add_key_value(key, value, kind)
        for name, entry in contents.tensors.items():
            storage, shape = entry.storage(precision), tuple(entry.weight.shape)
            size = math.prod(gguf.quant_shape_to_byte_shape(shape, storage))
            writer.add_tensor_info(name, shape, np.dtype(np.float32), size, storage)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for entry in progress.each("Writing the GGUF", list(contents.tensors.values())):
            writer.write_tensor_data(_encoded(entry, entry.storage(precision)))


class Stored:
    """A file, as the gguf library parses it. No mapping of it is kept, because Windows cannot move a mapped file."""

    def __init__(self, path: Path) -> None:
        try:
            reader = gguf.GGUFReader(path)
        except (ValueError, IndexError) as error:
            raise StudioError(f"the gguf library cannot read {path.name} ({error})") from error
        self.path = path
        self.metadata: dict[str, Any] = {key: field.contents() for key, field in reader.fields.items()}
        self.shapes = {one.name: tuple(int(side) for side in reversed(one.shape)) for one in reader.tensors}
        self.storages = {one.name: one.tensor_type for one in reader.tensors}
        self._offsets = {one.name: int(one.data_offset) for one in reader.tensors}

    def read(self, name: str, span: slice = slice(None)) -> Tensor:
        """Some rows of a tensor, in fp32."""
        shape, storage = self.shapes[name], self.storages[name]
        start, stop, _ = span.indices(shape[0])
        row_bytes = math.prod(gguf.quant_shape_to_byte_shape(shape, storage)) // shape[0]
        offset = self._offsets[name] + start * row_bytes
        raw = np.fromfile(self.path, np.uint8, (stop - start) * row_bytes, offset=offset)
        return torch.from_numpy(gguf.dequantize(raw.reshape(stop - start, -1), storage)).reshape(-1, *shape[1:])

    def allowed_error(self, name: str, values: Tensor) -> Tensor:
        """How far storing may move each of these values of a tensor."""
        if self.storages[name] != Storage.Q8_0:
            return torch.zeros_like(values)  # the merge has rounded them to fp16 already
        # Half a step of 1/127 of its block's largest value, and the rounding of that step to fp16.
        largest = values.reshape(-1, _Q8_BLOCK).abs().amax(1, keepdim=True)
        return (largest * (0.5 / 127 + 2**-10) + 127 * 2**-24).expand(-1, _Q8_BLOCK).reshape(values.shape)
