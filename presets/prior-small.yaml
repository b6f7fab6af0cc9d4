recipe: prior
order: 1
title: MiniLM to DINOv2
description: A small prior between two small encoders, which trains in minutes on a CPU.
text_encoder: sentence-transformers/all-MiniLM-L6-v2
image_encoder: facebook/dinov2-small
width: 192
depth: 2
heads: 4
epochs: null
steps: 1000
batch_size: 48
lr: 0.002
warmup_steps: 50
schedule: cosine
weight_decay: 0.1
ema: 0.99
noise_shift: 8 # at any lower noise, a small dataset's embedding can be told without its text
sampling_steps: 16
guidance: 1.5
best_of: 4
export_precision: fp32
