"""DALL-E 2's prior, on diffusers' transformer and scheduler, with a token for each window of the text."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from diffusers import PriorTransformer, UnCLIPScheduler
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional


@dataclass(frozen=True)
class Config:
    text_encoder: str
    image_encoder: str
    text_size: int
    image_size: int
    width: int
    depth: int
    heads: int
    windows: int
    timesteps: int
    dropout: float


class Texts(NamedTuple):
    windows: Tensor
    present: Tensor
    pooled: Tensor

    def pick(self, rows: Any) -> "Texts":
        return Texts(*(part[rows] for part in self))


def in_slots(texts: Sequence[Tensor], slots: int) -> Texts:
    """A text with more windows than there are slots has its neighbours averaged, so that none of it is lost."""
    fitted = [functional.adaptive_avg_pool1d(text.T, slots).T if len(text) > slots else text for text in texts]
    windows = torch.stack([functional.pad(text, (0, 0, 0, slots - len(text))) for text in fitted])
    present = torch.arange(slots) < torch.tensor([len(text) for text in fitted])[:, None]
    return Texts(windows, present, torch.stack([text.mean(0) for text in texts]))


class _Scale(nn.Module):
    """Embeddings of one dataset lie close together. Centred and scaled, their differences are of the noise's size."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.mean: Tensor
        self.spread: Tensor
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("spread", torch.ones(()))

    def fit(self, vectors: Tensor) -> None:
        self.mean.copy_(vectors.mean(0))
        self.spread.copy_((vectors - vectors.mean(0)).square().mean().sqrt().clamp(min=0.02 / len(self.mean) ** 0.5))

    def forward(self, vectors: Tensor) -> Tensor:
        return vectors.sub(self.mean).div(self.spread)


class PriorNetwork(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.transformer = PriorTransformer(
            num_attention_heads=config.heads,
            attention_head_dim=config.width // config.heads,
            num_layers=config.depth,
            embedding_dim=config.image_size,
            embedding_proj_dim=config.text_size,
            num_embeddings=config.windows,
            dropout=config.dropout,
        )
        # The stock class takes text and image embeddings to be of one size, and has a scale of its own.
        self.transformer.encoder_hidden_states_proj = nn.Linear(config.text_size, config.width)
        del self.transformer.clip_mean, self.transformer.clip_std
        nn.init.normal_(self.transformer.positional_embedding, std=0.2)
        self.null = nn.Parameter(torch.zeros(config.text_size))
        self.window_scale, self.pooled_scale = _Scale(config.text_size), _Scale(config.text_size)
        self.image_scale = _Scale(config.image_size)
        self.scheduler = UnCLIPScheduler(config.timesteps, clip_sample=False, prediction_type="sample")

    def fit_scales(self, texts: Texts, images: Tensor) -> None:
        self.window_scale.fit(texts.windows[texts.present])
        self.pooled_scale.fit(texts.pooled)
        self.image_scale.fit(images)

    def forward(self, noisy: Tensor, timesteps: Tensor, texts: Texts, dropped: Tensor) -> Tensor:
        """The clean embedding, scaled."""
        windows = torch.where(dropped[:, None, None], self.null, self.window_scale(texts.windows))
        pooled = torch.where(dropped[:, None], self.null, self.pooled_scale(texts.pooled))
        clean: Tensor = self.transformer(noisy, timesteps, pooled, windows, texts.present | dropped[:, None])[0]
        return clean.float()

    def errors(self, images: Tensor, texts: Texts, noise: Tensor, timesteps: Tensor, dropped: Tensor) -> Tensor:
        """Each example's mean squared error."""
        clean: Tensor = self.image_scale(images)
        predicted: Tensor = self(self.scheduler.add_noise(clean, noise, timesteps), timesteps, texts, dropped)
        return (predicted - clean).square().mean(1)

    def _denoised(
        self, texts: Texts, steps: int, guidance: float, random: torch.Generator, check: Callable[[], None]
    ) -> Tensor:
        count, device = len(texts.pooled), self.null.device
        both = texts.pick(torch.arange(count).repeat(2)) if guidance != 1 else texts
        dropped = torch.arange(len(both.pooled), device=device) >= count
        x = torch.randn(count, self.config.image_size, generator=random).to(device)
        self.scheduler.set_timesteps(steps)
        times = self.scheduler.timesteps.tolist()
        for now, following in zip(times, [*times[1:], None], strict=True):
            check()
            clean = self(x.repeat(len(dropped) // count, 1), torch.tensor([now], device=device), both, dropped)
            clean = torch.lerp(clean[count:], clean[:count], guidance) if guidance != 1 else clean
            x = self.scheduler.step(clean, now, x, following, random).prev_sample
        return functional.normalize(x * self.image_scale.spread + self.image_scale.mean, dim=-1)

    @torch.no_grad()
    def sample(
        self,
        texts: Sequence[Tensor],
        steps: int = 64,
        guidance: float = 1.0,
        best_of: int = 1,
        seed: int = 0,
        check: Callable[[], None] = lambda: None,
    ) -> Tensor:
        """A unit image embedding for each text's windows.

        The best of several is the nearest to the text where both share a space, and else the nearest to the others.
        """
        given = Texts(*(part.to(self.null.device) for part in in_slots(texts, self.config.windows)))
        repeated = given.pick(torch.arange(len(texts)).repeat_interleave(best_of))
        drawn = self._denoised(repeated, steps, guidance, torch.Generator().manual_seed(seed), check)
        drawn = drawn.unflatten(0, (-1, best_of))
        wanted = given.pooled if self.config.text_encoder == self.config.image_encoder else drawn.mean(1)
        best: Tensor = drawn[torch.arange(len(texts)), (drawn * wanted[:, None]).sum(-1).argmax(1)]
        return best.cpu()

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        prior = cls(Config(**json.loads((Path(folder) / "config.json").read_text("utf-8"))))
        prior.load_state_dict(load_file(Path(folder) / "model.safetensors"))
        return prior.eval()
