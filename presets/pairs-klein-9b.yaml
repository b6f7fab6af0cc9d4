# As pairs-klein, on the larger model.
recipe: pairs
order: 7
needs_gpu: true
title: FLUX.2 klein 9B
description: The larger klein, for work that is not commercial. Write the prompt as an instruction.
base: black-forest-labs/FLUX.2-klein-base-9B
prompt: turn this sketch into a finished render # an edit model takes an instruction
resolution: 1024
steps: 1500
batch_size: 1
lr: 0.0001
warmup_steps: 50
rank: 16
layers: [attention, feedforward]
noise_shift: 3 # the sampler, too, spends most of its steps at high noise
preview_count: 2
guidance: 4
