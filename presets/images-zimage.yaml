# The classic style or subject LoRA, on Z-Image's base. Training on Turbo would undo its distillation.
recipe: images
order: 5
needs_gpu: true
title: Z-Image
description: A style or a subject, on a model that is known for photographs and lettering.
base: Tongyi-MAI/Z-Image
resolution: 1024
steps: 2000
batch_size: 1
lr: 0.0001
warmup_steps: 50
rank: 16
layers: [attention, feedforward]
noise_shift: 3 # the sampler, too, spends most of its steps at high noise
preview_count: 2
preview_steps: 28
guidance: 4
