recipe: chat
order: 4
needs_gpu: true
title: Granite 4.2 8B
description: A stronger general model of 8.8 billion weights that can reason and call tools, held in 4 bits.
base: ibm-granite/granite-4.2-8b
frozen_weights: 4bit
# With these two, rows of the full length still fit a card of 8 GB.
max_length: 1024
rank: 8
min_steps: 50
evals_per_epoch: 4
