# The budget of nanoGPT's CPU example: 0.8M parameters, and 2,000 steps of 12 sequences of 64 characters.
recipe: quantum-lm
order: 1
title: Characters, 4 layers
description: Learns to spell in a few minutes on a CPU. A classical simulation of complex-amplitude attention.
tokenizer: characters
width: 128
layers: 4
heads: 4
feedforward: 512
length: 64
dropout: 0
epochs: null
steps: 2000
batch_size: 12
lr: 0.003
schedule: linear
beta2: 0.99
weight_decay: 0.1
log_every: 10
export_precision: fp32
save_every: 250
