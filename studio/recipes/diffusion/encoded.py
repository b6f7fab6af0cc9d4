"""Latents and text embeddings, cached on disk by content and by the model that made them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from safetensors.torch import load, save

from studio.data.pictures.model import Picture
from studio.files import digest_of, just_used, staged
from studio.models.diffusion.family import Family, Tensors
from studio.models.header import is_whole
from studio.progress import Progress

_KEPT_IN_MEMORY = 50 * 10**6


@dataclass(frozen=True)
class View:
    """A picture as one batch will use it."""

    role: str
    picture: Picture
    size: tuple[int, int]
    flipped: bool = False

    def image(self) -> Image.Image:
        image = self.picture.fitted(self.size)
        return ImageOps.mirror(image) if self.flipped else image


def _write(path: Path, tensors: Tensors) -> None:
    with staged(path, durable=False) as stage:
        stage.write_bytes(save({name: value.cpu().contiguous() for name, value in tensors.items()}))


class Encoded(Mapping[str | None, Tensors]):
    """As a mapping, it gives each prompt's embeddings; None is "no prompt"."""

    def __init__(self, family: Family, folder: Path, progress: Progress) -> None:
        self._family, self._progress = family, progress
        progress.update("Checking the base")
        self._texts = folder / f"text-{family.parts.fingerprint(*family.text_parts)}"
        vae = f"vae-{family.parts.fingerprint('vae')}"
        self._pictures = folder / (f"{vae}-tiled" if family.tiled_vae else vae)
        self._prompts: dict[str | None, Path] = {}
        self._in_memory: dict[View | Path, Tensors] = {}
        self._room = _KEPT_IN_MEMORY

    def _picture_path(self, view: View) -> Path:
        input_method = self._family.input_method
        how = (bool(input_method.controlnet), input_method.preparation) if view.role == "input" else None
        return (
            self._pictures
            / f"{digest_of(view.role, how, view.picture.identity, view.size, view.flipped)[:32]}.safetensors"
        )

    def encode_prompts(self, prompts: Iterable[str]) -> int:
        """Returns how many were not in the cache."""
        wanted = dict.fromkeys((None, *prompts))
        for prompt in wanted:
            variant = (self._family.dtype, self._family.parts.index.get("force_zeros_for_empty_prompt"))
            self._prompts[prompt] = self._texts / f"{digest_of(prompt, variant)[:32]}.safetensors"
        missing = [prompt for prompt in wanted if not is_whole(just_used(self._prompts[prompt]))]
        if missing:
            for tensors, prompt in zip(
                self._family.encode_texts(missing), self._progress.each("Encoding captions", missing), strict=True
            ):
                _write(self._prompts[prompt], tensors)
        return len(missing)

    @torch.no_grad()
    def encode_pictures(self, views: Iterable[View]) -> int:
        """Returns how many were not in the cache."""
        wanted = {self._picture_path(view): view for view in views}
        missing = [(path, view) for path, view in wanted.items() if not is_whole(just_used(path))]
        if missing:
            with self._family.vae() as vae:
                for path, view in self._progress.each("Encoding pictures", missing):
                    if view.role == "mask":
                        encoded = torch.from_numpy(np.array(view.image().convert("L")))[None]
                    elif view.role == "pixels":
                        encoded = torch.from_numpy(np.array(view.image())).permute(2, 0, 1)
                    else:
                        encode = self._family.encode_input if view.role == "input" else self._family.encode_target
                        encoded = encode(vae, view.image())
                    _write(path, {"encoded": encoded})
        return len(missing)

    def _read(self, what: View | Path) -> Tensors:
        if not (tensors := self._in_memory.get(what)):
            tensors = load(stored := (self._picture_path(what) if isinstance(what, View) else what).read_bytes())
            if len(stored) < self._room:
                self._in_memory[what], self._room = tensors, self._room - len(stored)
        return tensors

    def picture(self, view: View) -> torch.Tensor:
        return self._read(view)["encoded"]

    def __getitem__(self, prompt: str | None) -> Tensors:
        return self._read(self._prompts[prompt])

    def __iter__(self) -> Iterator[str | None]:
        return iter(self._prompts)

    def __len__(self) -> int:
        return len(self._prompts)
