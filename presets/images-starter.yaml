# A style LoRA on the miniature base that ships with Diptych: no GPU, no download.
recipe: images
order: 1
title: Practice model
description: A miniature SDXL that learns a look in a few minutes on any computer. For learning the studio, not for real work.
base: starter
resolution: 128
steps: 300
batch_size: 4
lr: 0.001 # far above what a full-size base takes
warmup_steps: 20
ema: 0.97
rank: 8
noise_shift: 2
preview_prompts: # none of these is a caption of the sample
  - a house at sunset
  - a tower at sunset
  - a church at sunset
  - a row of townhouses at sunset
preview_steps: 16
guidance: 1.5
eval_every: 100
save_every: 100
