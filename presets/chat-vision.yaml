recipe: vision
order: 1
title: SmolVLM 256M
description: A very small model that answers questions about pictures, and trains in minutes on a CPU.
base: HuggingFaceTB/SmolVLM-256M-Instruct
epochs: 4
lr: 0.0005
grad_accum: 2
min_steps: 50
evals_per_epoch: 1
preview_tokens: 48
export_precision: fp32 # the adapter is small either way, and this reproduces the trained logits
