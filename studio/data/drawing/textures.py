"""Generic shapes and textures. They give the starter's VAE the statistics of photographs and drawings."""

import math
from random import Random

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from studio.data.drawing.paint import OVERSAMPLE, Colour, any_colour


def _grain(r: Random, size: int) -> np.ndarray:
    """Noise whose power falls with frequency, as a photograph's does; mostly in brightness."""
    rng = np.random.default_rng(r.getrandbits(32))
    frequency = np.hypot(np.fft.fftfreq(size)[:, None], np.fft.rfftfreq(size)[None]) + 1 / size
    spectrum = np.fft.rfft2(rng.standard_normal((4, size, size))) / frequency ** r.uniform(0.9, 1.8)
    noise = np.fft.irfft2(spectrum, s=(size, size))
    noise /= noise.std()
    return np.moveaxis(noise[:1] + 0.25 * noise[1:], 0, -1)


def weathered(image: Image.Image, r: Random) -> Image.Image:
    if r.random() < 0.4:
        image = image.filter(ImageFilter.GaussianBlur(r.uniform(0.3, 1.0)))
    pixels = np.asarray(image) + _grain(r, image.width) * r.uniform(3, 24)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def shapes(r: Random, size: int) -> Image.Image:
    """Overlapping discs, boxes, grids and triangles of every size: the "dead leaves" picture model."""
    big = size * OVERSAMPLE
    theme, variety = any_colour(r), r.uniform(0.2, 1)

    def colour() -> Colour:
        light = r.uniform(0.4, 1.5)
        mixed = (t * light * (1 - variety) + c * variety for t, c in zip(theme, any_colour(r), strict=True))
        red, green, blue = (int(min(255, c)) for c in mixed)
        return red, green, blue

    image = Image.new("RGB", (big, big), colour())
    draw = ImageDraw.Draw(image)
    for radius in sorted((big * 0.02 * 20 ** r.random() for _ in range(r.randint(8, 70))), reverse=True):
        x, y, tall, fill, pick = r.uniform(0, big), r.uniform(0, big), radius * r.uniform(0.3, 2), colour(), r.random()
        if pick < 0.3:
            draw.ellipse((x - radius, y - tall, x + radius, y + tall), fill=fill)
        elif pick < 0.65:
            draw.rectangle((x - radius, y - tall, x + radius, y + tall), fill=fill)
        elif pick < 0.75:
            for cell in range(12):
                left, top = x + cell % 4 * radius * 1.6, y + cell // 4 * tall * 1.6
                draw.rectangle((left, top, left + radius, top + tall), fill=fill)
        else:
            draw.regular_polygon((x, y, radius), r.randint(3, 5), rotation=r.uniform(0, 360), fill=fill)
    return image.reduce(OVERSAMPLE)


def scribbles(r: Random, size: int) -> Image.Image:
    """Ink lines and shaded boxes on paper, or light lines on black as in an edge map."""
    big = size * OVERSAMPLE
    paper, ink = (r.randint(236, 255), r.randint(0, 80)) if r.random() < 0.85 else (0, 255)
    image = Image.new("L", (big, big), paper)
    draw = ImageDraw.Draw(image)
    for _ in range(r.randint(10, 36)):
        x, y, reach = r.uniform(0, big), r.uniform(0, big), big * r.uniform(0.04, 0.35)
        width, fill = r.randint(2, 4), r.choice((paper, r.randint(90, 240)))
        box, pick = (x, y, x + reach, y + big * r.uniform(0.04, 0.3)), r.random()
        if pick < 0.5:
            draw.rectangle(box, fill=fill, outline=ink, width=width)
        elif pick < 0.65:
            draw.ellipse(box, fill=fill, outline=ink, width=width)
        else:
            angle = r.uniform(0, math.tau)
            draw.line([(x, y), (x + 2 * reach * math.cos(angle), y + 2 * reach * math.sin(angle))], ink, width)
    return image.reduce(OVERSAMPLE).convert("RGB")
