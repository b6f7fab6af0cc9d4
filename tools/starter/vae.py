"""Stage one: the autoencoder, which sets how sharp any picture can be."""

import copy
from pathlib import Path
from random import Random

import torch
from diffusers import AutoencoderKL
from torch.nn import functional

from tools.starter import pictures
from tools.starter.fit import fit

# Not 1, so that code which forgets the factor is as wrong on the starter as it is on SDXL.
SCALING_FACTOR = 0.5


def _standardised(vae: AutoencoderKL, pixels: torch.Tensor) -> AutoencoderKL:
    """A copy whose latents, once scaled, have mean 0 and variance 1. It computes the same round trip."""
    vae = copy.deepcopy(vae).requires_grad_(False)
    latents = vae.encode(pixels).latent_dist.mode()
    mean = latents.mean((0, 2, 3))
    gain = 1 / (SCALING_FACTOR * (latents - mean[:, None, None]).std())
    vae.quant_conv.weight[:4] *= gain
    vae.quant_conv.bias[:4] = (vae.quant_conv.bias[:4] - mean) * gain
    vae.quant_conv.bias[4:] += 2 * gain.log()
    vae.post_quant_conv.bias += vae.post_quant_conv.weight[:, :, 0, 0] @ mean
    vae.post_quant_conv.weight /= gain
    return vae


def pretrain_vae(out: Path, minutes: float) -> None:
    r = Random(1)
    pool = pictures.stack(pictures.for_vae(r) for _ in range(8000))
    # Two halvings where SDXL has three: at 128 px an eighth leaves too few latents for a window.
    vae = AutoencoderKL(
        block_out_channels=(16, 32, 64),
        down_block_types=("DownEncoderBlock2D",) * 3,
        up_block_types=("UpDecoderBlock2D",) * 3,
        layers_per_block=1,
        norm_num_groups=4,
        mid_block_add_attention=False,
        sample_size=pictures.SIZE,
        scaling_factor=SCALING_FACTOR,
    )

    def reconstruction_loss(pixels: torch.Tensor) -> torch.Tensor:
        mean, log_variance = vae.quant_conv(vae.encoder(pixels)).chunk(2, dim=1)
        decoded = vae.decoder(vae.post_quant_conv(mean + torch.randn_like(mean) * (log_variance / 2).exp()))
        divergence: torch.Tensor = (mean**2 + log_variance.exp() - 1 - log_variance).mean() / 2
        return functional.l1_loss(decoded, pixels) + 2 * functional.mse_loss(decoded, pixels) + 1e-3 * divergence

    def crop(side: int) -> torch.Tensor:
        top, left = (int(r.triangular(0, pictures.SIZE - side, (pictures.SIZE - side) * at)) for at in (0.8, 0.5))
        picture = r.choice(pool)[:, top : top + side, left : left + side]
        return picture[r.sample(range(3), 3)] if r.random() < 0.4 else picture

    def loss_at(done: float) -> torch.Tensor:
        # Crops learn faster, but group norm sees the whole picture, so training ends on whole ones.
        count, side = (6, 64) if done < 0.6 else (3, pictures.SIZE)
        pixels = torch.stack([crop(side) for _ in range(count)]) / 127.5 - 1
        return reconstruction_loss(pixels.contiguous())

    def save(_step: int) -> None:
        _standardised(vae, pool[:48] / 127.5 - 1).half().save_pretrained(out / "vae")

    fit(vae, loss_at, minutes, lr=3e-3, save=save)
