"""Pictures inside a Parquet file, as the Hugging Face hub ships them."""

import hashlib
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from PIL import Image

from studio.data import limits
from studio.data.pictures.decode import is_picture
from studio.data.source import Source
from studio.data.tables import Table, column_name
from studio.errors import InputError
from studio.files import just_used, readable_size, scratch_folder, staged, use_until_exit

_ROWS_AT_ONCE = 2


def _holds_bytes(kind: Any) -> bool:
    from pyarrow import types

    if types.is_list(kind) or types.is_large_list(kind):
        return _holds_bytes(kind.value_type)
    if types.is_struct(kind):
        return bool(kind.get_field_index("bytes") >= 0)
    return bool(types.is_binary(kind) or types.is_large_binary(kind))


def _suffix(content: bytes) -> str:
    try:
        with Image.open(io.BytesIO(content), formats=("PNG", "JPEG", "WEBP", "TIFF")) as image:
            suffix = f".{image.format}".lower()
    except (OSError, ValueError, SyntaxError):
        suffix = ""  # decoding goes by the content, and names what is wrong with it
    return suffix if is_picture(suffix) else ".png"


class Unpacker:
    def __init__(self, name: str, source: Source) -> None:
        kept = source.cache.parent if source.cache and not source.read_only else scratch_folder()
        use_until_exit(kept, "unpacked")  # the reports that this process remembers name these files
        self.name, self.folder = name, kept / "unpacked"
        self.files: dict[str, Path] = {}
        packed = source.files[name].stat().st_size
        self.most = min(limits.MAX_BYTES, max(limits.PARQUET_RATIO_FROM_BYTES, packed * limits.MAX_PARQUET_RATIO))

    def check(self, count: int, size: int) -> None:
        if count > limits.MAX_FILES:
            raise InputError(f"{self.name} holds more than {limits.MAX_FILES:,} rows or pictures, the limit. Split it.")
        if size > self.most:
            raise InputError(
                f"{self.name} would unpack to more than {readable_size(self.most)}, the limit for a file of its size."
            )

    def cell(self, value: Any, stem: str) -> Any:
        """The cell with a name in place of each picture."""
        if isinstance(value, list):
            return [self.cell(one, f"{stem}_{at}" if at else stem) for at, one in enumerate(value)]
        content = value.get("bytes") if isinstance(value, dict) else value
        if not isinstance(content, bytes):
            return value
        suffix = _suffix(content)
        path = self.folder / (hashlib.sha256(content).hexdigest()[:32] + suffix)
        if not just_used(path).exists():
            try:
                with staged(path, durable=False) as stage:
                    stage.write_bytes(content)
            except OSError as error:
                raise InputError(f"The pictures in {self.name} cannot be unpacked: {error.strerror}.") from error
        self.files[name := f"{self.name}/{stem}{suffix}"] = path
        return name

    def rows(self, file: Any, columns: list[str]) -> Iterator[dict[str, Any]]:
        groups = (file.metadata.row_group(index) for index in range(file.num_row_groups))
        self.check(file.metadata.num_rows, sum(group.total_byte_size for group in groups))
        size = number = 0
        # The stated size counts a repeated value once, so the true one is added up as well.
        for batch in file.iter_batches(_ROWS_AT_ONCE, use_threads=False):
            self.check(len(self.files), size := size + batch.nbytes)
            for row in batch.to_pylist():
                number += 1
                yield row | {key: self.cell(row[key], f"{column_name(key)}/{number}") for key in columns}


def read_embedded(name: str, source: Source) -> tuple[Table, dict[str, Path]] | None:
    """The table, whose cells now name its pictures, and where each of those was written. None if it has none."""
    from pyarrow import ArrowException, parquet

    table = Table()
    try:
        with source.files[name].open("rb") as handle:
            file = parquet.ParquetFile(handle, buffer_size=1 << 20, pre_buffer=False)
            if not (columns := [field.name for field in file.schema_arrow if _holds_bytes(field.type)]):
                return None
            unpacker = Unpacker(name, source)
            for row in unpacker.rows(file, columns):
                table.came += 1
                table.add(f"row {table.came}", row)
    except (ArrowException, OSError, ValueError, OverflowError):
        return Table(problems=["it is damaged, or is not really a .parquet file"]), {}
    return table, unpacker.files
