"""What the starter base is pretrained on. The sample set's look and buildings are left out on purpose."""

from collections.abc import Iterable
from random import Random

import numpy as np
import torch
from PIL import Image

from studio.data.drawing import paint, textures
from studio.data.drawing.scene import PRETRAINING_KINDS, make_scene

SIZE = 128


def building(r: Random, poster_share: float) -> tuple[Image.Image, str]:
    kind = r.choice(list(PRETRAINING_KINDS))
    scene = make_scene(kind, r)
    if r.random() < poster_share:
        return paint.render(scene, paint.poster_look(r), SIZE), f"a poster of a {kind}"
    wall, weather = r.choice(list(paint.WALLS)), r.choice(list(paint.WEATHER))
    return paint.render(scene, paint.weather_look(wall, weather, r), SIZE), f"a {wall} {kind} {weather}"


def for_vae(r: Random) -> Image.Image:
    pick = r.random()
    if pick < 0.62:
        return building(r, poster_share=0.55)[0]
    if pick < 0.72:
        return textures.scribbles(r, SIZE)
    if pick < 0.82:
        return textures.shapes(r, SIZE)
    return textures.weathered(textures.shapes(r, SIZE) if pick < 0.94 else building(r, 0.2)[0], r)


def for_unet(r: Random) -> tuple[Image.Image, str]:
    if r.random() < 0.08:
        return textures.weathered(textures.shapes(r, SIZE), r), "abstract shapes and textures"
    return building(r, poster_share=0.25)


def stack(images: Iterable[Image.Image]) -> torch.Tensor:
    return torch.from_numpy(np.stack([np.asarray(image) for image in images])).permute(0, 3, 1, 2)
