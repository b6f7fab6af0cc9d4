"""Latents and text embeddings, cached on disk by content and by the model that made them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from safetensors.torch import load, save

from studio.data.pictures.model import Picture
from studio.files import digest_of, just_used, staged
from studio.models.diffusion.family import Family, PromptWithInputs, Tensors, Text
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
    stretched: bool = False
    """Nothing is cropped from it to give it the shape of `size`."""

    @property
    def is_input(self) -> bool:
        return self.role.startswith("input")

    @property
    def identity(self) -> list[object]:
        return [self.picture.identity, self.size, self.flipped, *(["stretched"] if self.stretched else [])]

    def image(self) -> Image.Image:
        if self.stretched:
            image = self.picture.load(2 * max(self.size)).resize(self.size, Image.Resampling.LANCZOS)
        else:
            image = self.picture.fitted(self.size)
        return ImageOps.mirror(image) if self.flipped else image


def _without_prompt(text: Text) -> Text:
    return replace(text, prompt=None) if isinstance(text, PromptWithInputs) else None


def _write(path: Path, tensors: Tensors) -> None:
    with staged(path, durable=False) as stage:
        stage.write_bytes(save({name: value.cpu().contiguous() for name, value in tensors.items()}))


class Encoded(Mapping[Text, Tensors]):
    """As a mapping, it gives each text's embeddings."""

    def __init__(self, family: Family, folder: Path, progress: Progress) -> None:
        self._family, self._progress = family, progress
        progress.update("Checking the base")
        # Families may share a text encoder or a VAE, and take different things from it.
        how = family.traits.implementation
        self._texts = folder / f"text-{digest_of(how, family.parts.fingerprint(*family.text_parts))[:24]}"
        vae = f"vae-{digest_of(how, family.parts.fingerprint('vae'))[:24]}"
        self._pictures = folder / (f"{vae}-tiled" if family.tiled_vae else vae)
        self._prompts: dict[Text, Path] = {}
        self._in_memory: dict[View | Path, Tensors] = {}
        self._room = _KEPT_IN_MEMORY

    def _picture_path(self, view: View) -> Path:
        input_method = self._family.input_method
        # A pipeline may size a lone input differently from one of several.
        how = (
            (bool(input_method.controlnet), input_method.preparation, input_method.inputs > 1)
            if view.is_input
            else None
        )
        role = "input" if view.is_input else view.role
        return self._pictures / f"{digest_of(role, how, *view.identity)[:32]}.safetensors"

    def encode_prompts(self, prompts: Iterable[Text]) -> int:
        """Each also without its prompt, for guidance and for dropout. Returns how many were not in the cache."""
        wanted = dict.fromkeys(one for text in [*prompts] or [None] for one in (_without_prompt(text), text))
        variant = self._family.text_variant()
        for text in wanted:
            content = [text.prompt, text.identity] if isinstance(text, PromptWithInputs) else text
            self._prompts[text] = self._texts / f"{digest_of(content, variant)[:32]}.safetensors"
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
                        encode = self._family.encode_input if view.is_input else self._family.encode_target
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

    def __getitem__(self, prompt: Text) -> Tensors:
        return self._read(self._prompts[prompt])

    def __iter__(self) -> Iterator[Text]:
        return iter(self._prompts)

    def __len__(self) -> int:
        return len(self._prompts)
