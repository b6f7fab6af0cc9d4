# The recipe's defaults, on a model small enough for a CPU.
recipe: chat
order: 1
title: SmolLM2 135M
description: A very small chat model that trains in minutes on a CPU. It picks up a tone or a format, but knows little.
base: HuggingFaceTB/SmolLM2-135M-Instruct
min_steps: 50
evals_per_epoch: 4
export_precision: fp32 # the adapter is small either way, and this reproduces the trained logits
