recipe: detect
order: 2
needs_gpu: true
title: RT-DETRv2
description: A strong general detector for up to 300 objects in a picture.
model: PekingU/rtdetr_v2_r50vd
adapt: full
resolution: 640
epochs: 50
batch_size: 8
lr: 0.0001
warmup_steps: 200
weight_decay: 0.0001
max_grad_norm: 0.1
ema: 0.999
scale_jitter: 0.3
confidence: null
export_precision: fp32
