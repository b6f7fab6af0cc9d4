"""The frozen encoders. Both give unit vectors, remembered by content, and are loaded only if something is new."""

from collections.abc import Callable, Sequence
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from studio.data.memo import Memo
from studio.data.pictures.model import Picture
from studio.files import digest_of
from studio.models import model_files
from studio.models.libraries import IMPORTING, transformers
from studio.models.pretrained import load_whole, weights_fingerprint, with_weights
from studio.models.prior.standalone.texts import embed_windows
from studio.models.prior.windows import Windows
from studio.progress import Progress

_AT_ONCE = 8


class _Encoder:
    def __init__(
        self, name: str, device: str = "cpu", cache: Path | None = None, progress: Progress | None = None
    ) -> None:
        self.device, self._cache, self._progress = device, cache, progress or Progress()
        self.folder = with_weights(name, self._progress, "encoder")

    @cached_property
    def _fingerprint(self) -> str:
        return weights_fingerprint(self.folder)

    @cached_property
    def model(self) -> Any:
        with IMPORTING:
            kind = transformers.AutoModel
        return (
            load_whole(kind, self.folder, ("pooler",), dtype=torch.float32).requires_grad_(False).eval().to(self.device)
        )

    def _remembered(
        self, phase: str, inputs: dict[str, Any], embed: Callable[[list[Any]], Tensor]
    ) -> dict[str, Tensor]:
        with closing(Memo(self._cache)) as memo, torch.no_grad(), torch.autocast(self.device, enabled=False):
            found = {key: memo.get(f"{self._fingerprint}:{key}") for key in inputs}
            missing = [key for key, stored in found.items() if not stored]
            for start in self._progress.each(phase, range(0, len(missing), _AT_ONCE)):
                keys = missing[start : start + _AT_ONCE]
                vectors = torch.nn.functional.normalize(embed([inputs[key] for key in keys]), dim=-1).cpu()
                for key, vector in zip(keys, vectors, strict=True):
                    found[key] = stored = vector.numpy().tobytes()
                    memo.put(f"{self._fingerprint}:{key}", stored)
        return {key: torch.frombuffer(bytearray(stored or b""), dtype=torch.float32) for key, stored in found.items()}


class TextEncoder(_Encoder):
    @cached_property
    def windows(self) -> Windows:
        return Windows(self.folder)

    def _embed(self, windows: list[list[int]]) -> Tensor:
        return embed_windows(self.model, windows)

    def __call__(self, texts: Sequence[str]) -> list[Tensor]:
        """For each text, a vector for each of its windows."""
        cut = [{index: (digest_of(w), w) for index, w in enumerate(self.windows.cut(text)[0])} for text in texts]
        by_length = sorted((pair for windows in cut for pair in windows.values()), key=lambda pair: len(pair[1]))
        vectors = self._remembered("Encoding texts", dict(by_length), self._embed)
        return [torch.stack([vectors[key] for key, _ in windows.values()]) for windows in cut]


class ImageEncoder(_Encoder):
    @cached_property
    def _processor(self) -> dict[str, Any]:
        path = self.folder / "preprocessor_config.json"
        return model_files.read_config(path) if path.is_file() else {}

    def _embed(self, pictures: list[Picture]) -> Tensor:
        """The whole picture is squeezed into the square. The usual centre crop could lose what a text describes."""
        crop = self._processor.get("crop_size") or self._processor.get("size") or 224
        side = crop if isinstance(crop, int) else min(crop.values())
        images = [picture.load(side).resize((side, side), reducing_gap=3).tobytes() for picture in pictures]
        pixels = torch.frombuffer(bytearray(b"".join(images)), dtype=torch.uint8).reshape(-1, side, side, 3) / 255
        mean, spread = (torch.tensor(self._processor.get(key, 0.5)) for key in ("image_mean", "image_std"))
        encode = getattr(self.model, "get_image_features", self.model)
        output = encode(pixel_values=((pixels - mean) / spread).permute(0, 3, 1, 2).to(self.device))
        return output.pooler_output.flatten(1)  # type: ignore[no-any-return]

    def __call__(self, pictures: Sequence[Picture]) -> Tensor:
        vectors = self._remembered("Encoding pictures", {p.identity: p for p in pictures}, self._embed)
        return torch.stack([vectors[picture.identity] for picture in pictures])
