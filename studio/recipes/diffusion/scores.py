"""How close a preview is to what it should be, and how close one gets with no training."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from PIL import Image
from skimage.metrics import structural_similarity

from studio.data.pictures import edges
from studio.data.pictures.model import Item
from studio.runs.numbering import numbered

_BASELINE_PAIRS, _MEAN_SIDE = 48, 64


def psnr(output: Image.Image, target: Image.Image) -> float:
    """In dB over 8-bit RGB. Equal pictures get 100, as infinity does not fit in JSON."""
    error = np.mean((np.asarray(output, np.float64) - np.asarray(target)) ** 2) / 255**2
    return float(-10 * np.log10(max(error, 1e-10)))


def ssim(output: Image.Image, target: Image.Image) -> float:
    return float(structural_similarity(np.asarray(output), np.asarray(target), channel_axis=2, data_range=255))


def _edges(image: Image.Image) -> np.ndarray:
    small = image.resize((edges.SIDE, edges.SIDE), Image.Resampling.BILINEAR, reducing_gap=3)
    return edges.unit(edges.edge_map(edges.gradient(np.asarray(small, np.float32))))


def structure(output: Image.Image, target: Image.Image) -> float:
    """The correlation of the two pictures' edges, whatever their colours: 1 if all agree, and about 0 by chance."""
    return float(_edges(output) @ _edges(target))


def sharpness(output: Image.Image, target: Image.Image) -> float:
    """The mean step between neighbouring greys, as a share of the target's. Noise scores well on it too."""

    def steps(image: Image.Image) -> float:
        grey = np.asarray(image.convert("L"), np.float32)
        return float(np.abs(np.diff(grey, axis=0)).mean() + np.abs(np.diff(grey, axis=1)).mean())

    return (steps(output) + 0.01) / (steps(target) + 0.01)


def _palette(images: Sequence[Image.Image]) -> np.ndarray:
    pixels = np.concatenate([np.asarray(image.resize((64, 64))).reshape(-1, 3) for image in images])
    return np.asarray(np.histogramdd(pixels, bins=6, range=[(0, 256)] * 3)[0] / len(pixels))


def palette_match(outputs: Sequence[Image.Image], targets: Sequence[Image.Image]) -> float:
    """The overlap of the two sets' colour histograms, from 0 to 1. It sees a look's colours, not its shapes."""
    return float(np.minimum(_palette(outputs), _palette(targets)).sum())


def _lead_of_own(agreement: np.ndarray) -> float:
    """Of the diagonal over the rest."""
    others = (agreement.sum() - agreement.trace()) / max(1, agreement.size - len(agreement))
    return float(agreement.diagonal().mean() - others)


@dataclass(frozen=True)
class Baselines:
    """What the training pairs tell without any training."""

    mean: Image.Image
    shared_edges: float
    """How much better an input's edges agree with its own target's than with the others'."""
    closest: int | None = 0
    """The position of the input that this is of, which shares the most. None if all are references."""

    @classmethod
    def of(cls, training: Sequence[Item]) -> "Baselines":
        targets, inputs = [], defaultdict[int, list[np.ndarray]](list)
        for item in training[:: -(-len(training) // _BASELINE_PAIRS)]:
            scale = 2 * edges.SIDE / max(item.target.size)
            size = max(8, round(item.target.size[0] * scale)), max(8, round(item.target.size[1] * scale))
            targets.append(item.target.fitted(size))
            for position, input in enumerate(item.inputs or [item.target]):
                if not input.reference:
                    inputs[position].append(_edges(input.fitted(size)))
        mean = np.mean([np.asarray(target.resize((_MEAN_SIDE, _MEAN_SIDE))) for target in targets], axis=0)
        drawn = np.stack([_edges(one) for one in targets]).T
        shared = {position: _lead_of_own(np.stack(own) @ drawn) for position, own in inputs.items()}
        closest = max(shared, key=shared.__getitem__, default=None)
        return cls(Image.fromarray(mean.round().astype(np.uint8)), max(shared.values(), default=0.0), closest)


@dataclass(frozen=True)
class DrawnPair:
    input: Image.Image | None
    """None for a reference, which nobody would take for the result."""
    output: Image.Image
    target: Image.Image
    wrong: Image.Image | None = None
    """What the model drew from another pair's input."""
    detailed: Image.Image | None = None
    """The output with the input's detail carried over."""
    more_inputs: Sequence[Image.Image | None] = ()
    more_wrong: Sequence[Image.Image | None] = ()
    """As `wrong`, with each further input exchanged in turn."""

    @property
    def inputs(self) -> dict[str, Image.Image]:
        return _by_ending("input", (self.input, *self.more_inputs))


def _by_ending(ending: str, pictures: Sequence[Image.Image | None]) -> dict[str, Image.Image]:
    return {numbered(ending, number): picture for number, picture in enumerate(pictures, 1) if picture}


def own_scores(output: Image.Image, target: Image.Image) -> dict[str, float]:
    return {score.__name__: score(output, target) for score in (structure, psnr, ssim, sharpness)}


def pair_scores(pairs: Sequence[DrawnPair], baselines: Baselines) -> dict[str, float]:
    """The means over the pairs. The ending of a name says what was scored in place of the output."""
    each = []
    for pair in pairs:
        found = own_scores(pair.output, pair.target)
        mean = baselines.mean.resize(pair.target.size, Image.Resampling.BICUBIC)
        wrong = _by_ending("wrong_input", (pair.wrong, *pair.more_wrong))
        others = {**wrong, **pair.inputs, "mean": mean, "detail": pair.detailed}
        for ending, picture in others.items():
            if picture:
                found |= {f"{score.__name__}_{ending}": score(picture, pair.target) for score in (structure, psnr)}
        each.append(found)
    means = {name: fmean(one[name] for one in each) for name in each[0] if all(name in one for one in each)}
    targets = [pair.target for pair in pairs]
    means["palette_match"] = palette_match([pair.output for pair in pairs], targets)
    for ending in pairs[0].inputs:
        means[f"palette_match_{ending}"] = palette_match([pair.inputs[ending] for pair in pairs], targets)
    return means | {"shared_edges": baselines.shared_edges}
