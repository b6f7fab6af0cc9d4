recipe: chat
order: 2
needs_gpu: true
title: MiniCPM5 1B
description: A capable small model.
base: openbmb/MiniCPM5-1B
max_length: 2048
min_steps: 50
evals_per_epoch: 4
