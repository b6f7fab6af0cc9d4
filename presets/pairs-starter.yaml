# The whole pairs workflow on the miniature base that ships with Diptych: no GPU, no download.
recipe: pairs
order: 1
title: Practice model
description: A miniature SDXL that learns in a few minutes on any computer. For learning the studio, not for real work.
base: starter
resolution: 128
steps: 400
batch_size: 4
lr: 0.002 # far above what a full-size base takes; 0.005 blows up
warmup_steps: 20
ema: 0.97 # settles the result as a decaying rate would, while the run stays extendable
rank: 16
noise_shift: 2 # the input matters most at high noise
conditioning_dropout: 0.02
preview_count: 8
preview_steps: 6
guidance: 1
eval_every: 100
save_every: 100
