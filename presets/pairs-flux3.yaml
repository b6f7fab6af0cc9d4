# FLUX 3 klein reads up to ten reference pictures by itself, so an ordinary LoRA learns the edit.
recipe: pairs
order: 8
needs_gpu: true
title: FLUX 3 klein
description: A newer edit model, which reads up to ten inputs. Write the prompt as an instruction.
base: black-forest-labs/flux-3-image-klein-base
prompt: turn this sketch into a finished render # an edit model takes an instruction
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
