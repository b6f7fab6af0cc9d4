"""A frozen backbone's features, cached on disk by content. A byte a value keeps a dataset's to a gigabyte or two."""

from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from safetensors.torch import load, save

from studio.data.pictures.model import Picture
from studio.files import digest_of, just_used, staged
from studio.models.header import is_whole
from studio.progress import Progress
from studio.recipes.detect.views import View


def as_input(pixels: Sequence[torch.Tensor]) -> torch.Tensor:
    return torch.stack(list(pixels)).permute(0, 3, 1, 2) / 255


class Features:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def _path(self, picture: Picture, view: View) -> Path:
        # Plain views keep the names that earlier releases cached them under.
        fields = {name: value for name, value in vars(view).items() if value or name == "colours"}
        return self._folder / f"{digest_of(picture.identity, fields)[:32]}.safetensors"

    @torch.no_grad()
    def fill(
        self,
        wanted: Sequence[tuple[Picture, View]],
        backbone: Callable[[torch.Tensor], Sequence[torch.Tensor]],
        progress: Progress,
    ) -> int:
        """Returns how many were not in the cache."""
        missing, last, photo = [pair for pair in wanted if not is_whole(just_used(self._path(*pair)))], None, None
        for picture, view in progress.each("Caching features", missing):
            if picture != last or photo is None:
                last, photo = picture, picture.load(2 * max(view.scaled))
            stored: dict[str, torch.Tensor] = {}
            for level, features in enumerate(backbone(as_input([view.pixels(photo)]))):
                cells = features[0].permute(1, 2, 0).float()  # after a ReLU, so none is negative
                steps = cells.amax((0, 1)).clamp(min=1e-6) / 255
                stored |= {f"codes{level}": (cells / steps).round().byte(), f"steps{level}": steps}
            with staged(self._path(picture, view), durable=False) as stage:
                stage.write_bytes(save({name: tensor.cpu().contiguous() for name, tensor in stored.items()}))
        return len(missing)

    def read(self, wanted: Sequence[tuple[Picture, View]]) -> list[torch.Tensor]:
        stored = [load(self._path(*pair).read_bytes()) for pair in wanted]

        def stacked(name: str) -> torch.Tensor:
            return torch.stack([one[name] for one in stored])

        levels = (stacked(f"codes{level}").float().mul_(stacked(f"steps{level}")[:, None, None]) for level in (0, 1))
        return [level.permute(0, 3, 1, 2) for level in levels]
