# The classic style or subject LoRA, on FLUX 3 klein.
recipe: images
order: 4
needs_gpu: true
title: FLUX 3 klein
description: A style or a subject, on a model that was trained on long, detailed captions.
base: black-forest-labs/flux-3-image-klein-base
resolution: 1024
steps: 1500
batch_size: 1
lr: 0.0001
warmup_steps: 50
rank: 16
layers: [attention, feedforward]
noise_shift: 6.93 # the sampler's own
preview_count: 2
guidance: 3.5
