"""Trains, scores, previews and exports the prior."""

import json
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from random import Random

import torch
from safetensors.torch import save_file
from torch import Tensor

from studio.data.listing import read_parts
from studio.data.pictures.model import Picture
from studio.data.snapshot import kept_picture
from studio.engine.contract import Context, Draw, Loss, ParameterGroup, Task
from studio.engine.devices import DTYPES
from studio.files import unused_path, write_csv
from studio.models.blocks import checkpoint_blocks, repeated_blocks, to_device
from studio.models.export_checks import check_same, verifying
from studio.models.prior.encoders import ImageEncoder, TextEncoder
from studio.models.prior.model import Config, Prior, Texts, in_slots
from studio.recipes.prior import retrieval
from studio.recipes.prior.example import write_example
from studio.recipes.prior.report import FEWEST_SLOTS, MOST_SLOTS
from studio.recipes.prior.settings import PriorSettings, SearchOptions
from studio.runs.previews import Shown, write_previews
from studio.settings import public_name

Batch = tuple[Tensor, Texts, Tensor, Tensor, Tensor]
VALIDATION_LEVELS, FEWEST_CANDIDATES, SAMPLED_AT_ONCE = (0.125, 0.375, 0.625, 0.875), 20, 64
NOTE = "Retrieval, not generation: the pictures nearest to the predicted embedding. The true one is framed."
_LONGEST_CELL = 200  # a text may be a whole file


@dataclass(frozen=True)
class Example:
    id: str
    text: str
    picture: Picture


class PriorTask(Task):
    def __init__(self, context: Context[PriorSettings]) -> None:
        self.context, self.settings, self.progress = context, context.settings, context.progress
        data, device = read_parts(context.run.data), context.device.kind
        stored = data["training"] + data["held_out"]
        self.examples = [
            Example(one["id"], one["text"], kept_picture(one["picture"], context.run.data)) for one in stored
        ]
        self.training, self.held_out = range(len(data["training"])), range(len(data["training"]), len(stored))
        cache = context.workspace.cache / "embeddings.sqlite"
        self.text_encoder = TextEncoder(self.settings.text_encoder, device, cache, self.progress)
        self.windows = self.text_encoder([one.text for one in self.examples])
        vars(self.text_encoder).pop("model", None)  # training needs neither encoder
        self.images = ImageEncoder(self.settings.image_encoder, device, cache, self.progress)(
            [e.picture for e in self.examples]
        )
        self.slots = self.settings.windows or min(max(FEWEST_SLOTS, *map(len, self.windows)), MOST_SLOTS)
        self.texts = in_slots(self.windows, self.slots)
        self._predicted: Tensor | None = None

    @cached_property
    def prior(self) -> Prior:
        s, count = self.settings, len(self.training)
        torch.manual_seed(s.seed)
        sizes = self.texts.pooled.shape[1], self.images.shape[1]
        prior = Prior(
            Config(
                s.text_encoder, s.image_encoder, *sizes, s.width, s.depth, s.heads, self.slots, s.timesteps, s.dropout
            )
        )
        prior.fit_scales(self.texts.pick(slice(count)), self.images[:count])
        checkpoint_blocks(repeated_blocks(prior), s.checkpointed)
        return prior.to(self.context.device.kind)

    def prepare(self) -> Sequence[Hashable]:
        return [0] * len(self.training)

    def model(self) -> torch.nn.Module:
        return self.prior

    def blocks(self) -> list[torch.nn.Module]:
        return repeated_blocks(self.prior)

    def parameter_groups(self) -> list[ParameterGroup]:
        return [ParameterGroup(dict(self.prior.named_parameters()))]

    def _batch(self, uses: Sequence[tuple[int, int, float, bool]]) -> Batch:
        """From each example's index, seed, noise level and whether it loses its text."""
        rows, seeds, levels, dropped = map(list, zip(*uses, strict=True))
        noise = torch.stack(
            [torch.randn(self.images.shape[1], generator=torch.Generator().manual_seed(s)) for s in seeds]
        )
        times = (torch.tensor(levels) * self.settings.timesteps).long().clamp(max=self.settings.timesteps - 1)
        tensors = (self.images[rows], noise, times, torch.tensor(dropped), *self.texts.pick(rows))
        images, noise, times, without, *texts = (to_device(tensor, self.context.device.kind) for tensor in tensors)
        return images, Texts(*texts), noise, times, without

    def batch(self, draws: Sequence[Draw]) -> Batch:
        uses, shift = [], self.settings.noise_shift
        for draw in draws:
            level, chance = (random := Random(draw.seed)).random(), random.random()
            uses.append(
                (
                    draw.index,
                    draw.seed,
                    shift * level / (1 + (shift - 1) * level),
                    chance < self.settings.conditioning_dropout,
                )
            )
        return self._batch(uses)

    def loss(self, batch: Batch) -> Loss:
        return Loss((errors := self.prior.errors(*batch)).sum(), len(errors))

    def _sampled(self, windows: Sequence[Tensor], options: SearchOptions | None = None) -> Tensor:
        s, options = self.settings, options or SearchOptions()
        how = s.sampling_steps, options.guidance or s.guidance, options.best_of or s.best_of
        seed = s.seed if options.seed is None else options.seed
        starts = self.progress.each("Sampling embeddings", range(0, len(windows), SAMPLED_AT_ONCE))
        return torch.cat(
            [self.prior.sample(windows[a : a + SAMPLED_AT_ONCE], *how, seed + a, self.progress.check) for a in starts]
        )

    def _distinct(self, rows: Sequence[int]) -> dict[str, int]:
        """A row for each picture."""
        return {self.examples[row].picture.identity: row for row in rows}

    @cached_property
    def candidates(self) -> dict[str, int]:
        """The held-out pictures, made up with others if they are so few that any guess would find its own."""
        return self._distinct([*self.held_out, *self.training[: max(0, FEWEST_CANDIDATES - len(self.held_out))]])

    def _figures(self, predicted: Tensor) -> dict[str, float]:
        places = {identity: place for place, identity in enumerate(self.candidates)}
        truth = torch.tensor([places[self.examples[row].picture.identity] for row in self.held_out])
        with torch.autocast("cpu", enabled=False):
            return retrieval.figures(predicted, self.images[[*self.candidates.values()]], truth)

    @cached_property
    def fixed_baselines(self) -> dict[str, dict[str, float]]:
        count, texts = len(self.training), self.texts
        last = torch.stack([windows[-1] for windows in self.windows])
        choices = [texts.pooled, torch.cat([texts.pooled, last], 1), texts.windows[:, :8].flatten(1)]
        fitted = retrieval.ridge([(features[:count], features[count:]) for features in choices], self.images[:count])
        return {"mean": self._figures(self.images[:count].mean(0).expand_as(fitted)), "ridge": self._figures(fitted)}

    def evaluate(self) -> dict[str, float]:
        if not (rows := list(self.held_out)):
            return {}
        # A lone held-out example borrows a training text for the shuffle.
        sampled = [*rows, 0] if len(rows) == 1 else rows
        predicted = self._sampled([self.windows[row] for row in sampled])
        order = Random(0).sample(range(len(predicted)), len(predicted))
        shuffled = predicted[[other for _, other in sorted(zip(order, order[1:] + order[:1], strict=True))]]
        self._predicted = predicted[: len(rows)]
        found, baselines = (
            self._figures(self._predicted),
            {"shuffled": self._figures(shuffled[: len(rows)]), **self.fixed_baselines},
        )
        found |= {f"{name}_{kind}": values[name] for name in found for kind, values in baselines.items()}
        batches = (self._batch([(row, row, level, False) for row in rows]) for level in VALIDATION_LEVELS)
        loss = sum(float(self.loss(batch).total) for batch in batches) / len(rows) / len(VALIDATION_LEVELS)
        return found | {"val_loss": loss, "candidates": len(self.candidates)}

    def conclude(self) -> dict[str, float]:
        self._predicted = None
        return {}

    def _nearest(self, predicted: Tensor, rows: Sequence[int], count: int) -> list[tuple[Picture, float]]:
        cosines, places = (self.images[list(rows)] @ predicted).topk(min(count, len(rows)))
        return [
            (self.examples[rows[p]].picture, cosine)
            for p, cosine in zip(places.tolist(), cosines.tolist(), strict=True)
        ]

    def preview(self, folder: Path) -> dict[str, float]:
        rows, shown = self.held_out or self.training[:FEWEST_CANDIDATES], []
        predicted = self._sampled([self.windows[row] for row in rows]) if self._predicted is None else self._predicted
        for row, embedding in list(zip(rows, predicted, strict=True))[: self.settings.preview_count]:
            one, nearest = self.examples[row], self._nearest(embedding, [*self.candidates.values()], 4)
            sheet = retrieval.sheet([picture for picture, _ in nearest], 4, one.picture)
            true = one.picture.load(512)
            true.thumbnail((512, 512))
            shown.append(
                Shown(
                    one.id,
                    one.text if len(one.text) < 140 else "… " + one.text[-120:].partition(" ")[2],
                    sheet,
                    None,
                    true,
                )
            )
        plots = [retrieval.embedding_map(predicted, self.images[list(rows)])]
        write_previews(
            self.context.run,
            folder,
            shown,
            bool(self.held_out),
            {},
            labels={"target": "True picture"},
            note=NOTE,
            stacked=True,
            plots=plots,
        )
        return {}

    def export(self, format: str, precision: str, step: int, folder: Path) -> tuple[str, list[str]]:
        (path := folder / (name := f"{self.context.run.name}-prior")).mkdir()
        s, config = self.settings, self.prior.config
        public = replace(config, text_encoder=public_name(s.text_encoder), image_encoder=public_name(s.image_encoder))
        checks = [self.prior.save(path, DTYPES[precision], public)]
        with verifying(format):
            trained, loaded = (prior.sample(self.windows[-4:], steps=2) for prior in (self.prior, Prior.load(path)))
            checks.append(check_same(trained, loaded, DTYPES[precision], "with every tensor in place"))
        write_example(self.context, step, folder, name, checks)
        return name, checks

    def apply(self, inputs: Sequence[str], options: SearchOptions, folder: Path) -> list[Path]:
        predicted = torch.cat([self._sampled([windows], options) for windows in self.text_encoder(inputs)])
        rows, sheets, matches = [*self._distinct(range(len(self.examples))).values()], [], []
        folder.mkdir(parents=True, exist_ok=True)
        for text, embedding in zip(inputs, predicted, strict=True):
            nearest = self._nearest(embedding, rows, options.count)
            sheets.append(unused_path(folder, "nearest", ".jpg"))
            retrieval.sheet([picture for picture, _ in nearest], min(4, len(nearest))).save(sheets[-1], quality=92)
            start = text if len(text) <= _LONGEST_CELL else text[:_LONGEST_CELL] + "…"
            for place, (picture, cosine) in enumerate(nearest, 1):
                matches.append([start, place, picture.name, round(cosine, 4), sheets[-1].name])
        columns = ["text", "place", "picture", "cosine", "sheet"]
        write_csv(table := unused_path(folder, "matches", ".csv"), columns, matches)
        names = json.dumps([self.examples[row].picture.name for row in rows])
        tensors = {"predicted": predicted.float().contiguous(), "pictures": self.images[rows]}
        save_file(tensors, embeddings := unused_path(folder, "embeddings", ".safetensors"), {"pictures": names})
        return [*sheets, table, embeddings]
