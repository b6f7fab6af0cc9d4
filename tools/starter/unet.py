"""Stage two: the UNet and both text encoders, trained together on the frozen autoencoder's latents."""

import copy
import json
from pathlib import Path
from random import Random
from typing import Any

import torch
from diffusers import (
    AutoencoderKL,
    DDPMScheduler,
    EulerDiscreteScheduler,
    StableDiffusionXLPipeline,
    UNet2DConditionModel,
)
from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from torch import nn
from torch.nn import functional
from transformers import CLIPTextConfig, CLIPTextModel, CLIPTextModelWithProjection, CLIPTokenizer

from tools.starter import pictures
from tools.starter.fit import fit

BATCH = 16
# Unequal, as in SDXL: single-file loaders tell the two text encoders apart by their width.
TEXT_WIDTHS = (24, 40)


def _tokenizers(captions: list[str]) -> list[CLIPTokenizer]:
    """CLIP's byte-level BPE with merges learnt from the captions, padded as SDXL's two are."""
    bpe = Tokenizer(models.BPE(end_of_word_suffix="</w>"))
    bpe.pre_tokenizer = pre_tokenizers.Whitespace()
    bpe.train_from_iterator(captions, trainers.BpeTrainer(end_of_word_suffix="</w>", show_progress=False))
    merges = [(a, b) for a, b in json.loads(bpe.to_str())["model"]["merges"]]
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokens = [*letters, *(c + "</w>" for c in letters), *(a + b for a, b in merges), "<|startoftext|>", "<|endoftext|>"]
    vocab = {token: index for index, token in enumerate(dict.fromkeys(tokens))}
    return [CLIPTokenizer(vocab, merges, pad_token=pad, model_max_length=77) for pad in ("<|endoftext|>", "!")]


def _pipeline(vae: AutoencoderKL, captions: list[str]) -> StableDiffusionXLPipeline:
    first, second = _tokenizers(captions)
    narrow, wide = (
        CLIPTextConfig(
            vocab_size=len(first),
            hidden_size=width,
            intermediate_size=2 * width,
            projection_dim=width,
            num_hidden_layers=2,
            num_attention_heads=2,
            hidden_act=activation,
            bos_token_id=first.bos_token_id,
            eos_token_id=first.eos_token_id,
            pad_token_id=first.pad_token_id,
        )
        for width, activation in zip(TEXT_WIDTHS, ("quick_gelu", "gelu"), strict=True)
    )
    unet = UNet2DConditionModel(
        sample_size=pictures.SIZE // 4,
        block_out_channels=(32, 64, 128),
        layers_per_block=1,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "CrossAttnUpBlock2D", "UpBlock2D"),
        attention_head_dim=(1, 1, 2),
        cross_attention_dim=sum(TEXT_WIDTHS),
        use_linear_projection=True,
        addition_embed_type="text_time",
        addition_time_embed_dim=8,
        projection_class_embeddings_input_dim=6 * 8 + TEXT_WIDTHS[1],
        norm_num_groups=8,
    )
    # So small a network cannot predict noise precisely enough to fix a picture's overall colour;
    # predicting velocity from pure noise asks for that colour directly.
    scheduler = EulerDiscreteScheduler(
        beta_start=0.00085,
        beta_end=0.012,
        beta_schedule="scaled_linear",
        prediction_type="v_prediction",
        rescale_betas_zero_snr=True,
        timestep_spacing="trailing",
    )
    encoders = CLIPTextModel(narrow), CLIPTextModelWithProjection(wide)
    return StableDiffusionXLPipeline(vae, *encoders, first, second, unet, scheduler, add_watermarker=False)


def pretrain_unet(out: Path, minutes: float) -> None:
    r = Random(2)
    vae = AutoencoderKL.from_pretrained(out / "vae", dtype=torch.float32).requires_grad_(False)
    captions: list[str] = []
    encoded = []
    for _ in range(1000):
        images, texts = zip(*(pictures.for_unet(r) for _ in range(8)), strict=True)
        captions += texts
        encoded.append(vae.encode(pictures.stack(images) / 127.5 - 1).latent_dist.mode() * vae.config.scaling_factor)
    latents = torch.cat(encoded)
    pipe = _pipeline(vae, captions)
    noiser = DDPMScheduler.from_config(pipe.scheduler.config)
    ids = [t(captions, padding="max_length", return_tensors="pt").input_ids for t in (pipe.tokenizer, pipe.tokenizer_2)]

    def loss_at(_done: float) -> torch.Tensor:
        rows = torch.randint(len(latents), (BATCH,))
        first = pipe.text_encoder(ids[0][rows], output_hidden_states=True)
        second = pipe.text_encoder_2(ids[1][rows], output_hidden_states=True)
        # Zero embeddings are SDXL's "no prompt", which guidance needs.
        keep = (torch.rand(BATCH, 1) > 0.12).float()
        text = torch.cat([first.hidden_states[-2], second.hidden_states[-2]], dim=-1) * keep[..., None]
        # Users' pictures come in any size, so the size ids must not come to mean anything.
        sizes = (torch.rand(BATCH, 6) * torch.tensor([2048, 2048, 32, 32, 256, 256])).round()
        sizes[: BATCH // 2] = torch.tensor([1, 1, 0, 0, 1, 1]) * pictures.SIZE
        clean, noise = latents[rows], torch.randn(BATCH, *latents.shape[1:])
        # Layout is decided at high noise, so more of the steps go there.
        timesteps = (((torch.randperm(BATCH) + torch.rand(BATCH)) / BATCH) ** 0.7 * 1000).long().clamp(max=999)
        added = {"text_embeds": second.text_embeds * keep, "time_ids": sizes}
        guess = pipe.unet(noiser.add_noise(clean, noise, timesteps), timesteps, text, added_cond_kwargs=added)
        return functional.mse_loss(guess.sample, noiser.get_velocity(clean, noise, timesteps))

    def save(_step: int) -> None:
        parts: dict[str, Any] = {
            name: copy.deepcopy(part).half() if isinstance(part, nn.Module) else part
            for name, part in pipe.components.items()
        }
        # The folder that a part was loaded from would otherwise be written into its config.
        parts["vae"].register_to_config(_name_or_path="")
        StableDiffusionXLPipeline(**parts, add_watermarker=False).save_pretrained(out)

    fit(nn.ModuleList([pipe.unet, pipe.text_encoder, pipe.text_encoder_2]), loss_at, minutes, lr=2e-3, save=save)
