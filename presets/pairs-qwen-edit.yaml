# The largest edit model. On a card of 16 GB, most of its 20 billion weights wait in RAM or are quantised.
recipe: pairs
order: 9
needs_gpu: true
title: Qwen-Image-Edit
description: The largest and slowest edit model, which needs much RAM. Write the prompt as an instruction.
base: Qwen/Qwen-Image-Edit-2511
prompt: turn this sketch into a finished render # an edit model takes an instruction
resolution: 1024 # it reads each input at this size, whatever the target's is
steps: 1500
batch_size: 1
lr: 0.0001
warmup_steps: 50
rank: 16
layers: [attention, feedforward]
noise_shift: 2 # as its sampler has at this size
preview_count: 2
guidance: 4
