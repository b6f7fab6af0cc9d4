recipe: vision
order: 2
needs_gpu: true
title: MiniCPM-V 4.6
description: A model of 1.3 billion weights that answers questions about pictures.
base: openbmb/MiniCPM-V-4.6
epochs: 3
min_steps: 50
evals_per_epoch: 1
