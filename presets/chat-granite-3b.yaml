recipe: chat
order: 3
needs_gpu: true
title: Granite 4.2 3B
description: A general model of 3.7 billion weights that can reason and call tools, held in 4 bits.
base: ibm-granite/granite-4.2-3b
frozen_weights: 4bit
max_length: 2048
min_steps: 50
evals_per_epoch: 4
