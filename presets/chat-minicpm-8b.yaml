# The model's own Python code is never run: transformers' Granite classes compute the same.
recipe: chat
order: 5
needs_gpu: true
title: MiniCPM4.1 8B
description: A larger model for Chinese and English, held in 4 bits.
base: openbmb/MiniCPM4.1-8B
frozen_weights: 4bit
max_length: 1024 # rows of this length still fit a card of 8 GB
min_steps: 50
evals_per_epoch: 4
