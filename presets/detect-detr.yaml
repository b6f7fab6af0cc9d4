recipe: detect
order: 3
needs_gpu: true
title: DETR with LoRA
description: The classic transformer detector, for up to 100 objects in a picture. It learns slowly, so it wants a GPU.
model: facebook/detr-resnet-50
adapt: lora
rank: 16
resolution: 640
epochs: 50
lr: 0.0005
warmup_steps: 20
max_grad_norm: 0.1
confidence: null
export_precision: fp32
