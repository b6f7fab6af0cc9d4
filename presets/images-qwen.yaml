# The classic style or subject LoRA, on Qwen-Image.
recipe: images
order: 6
needs_gpu: true
title: Qwen-Image
description: A style or a subject on the largest and slowest model, which needs much RAM.
base: Qwen/Qwen-Image
resolution: 1024
steps: 1500
batch_size: 1
lr: 0.0001
warmup_steps: 50
rank: 16
layers: [attention, feedforward]
noise_shift: 2 # as its sampler has at this size
preview_count: 2
guidance: 4
