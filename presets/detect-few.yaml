# The dense head of detect-quick, on a fixed number of much varied views, so that its time hardly grows with the photos.
recipe: detect
order: 4
title: Few photos
description: Learns from one to a dozen labelled photos, in about a minute on a CPU. It is what proposes boxes.
steps: 400
epochs: null
eval_every: 400
evals_per_epoch: null
save_every: 400
lr: 0.004
warmup_steps: 30
weight_decay: 0.05
max_grad_norm: 20
feature_dropout: 0.5
total_views: 160
view_size: 256
flips: both # for trays and slides; choose sideways where things have a right way up
quarter_turns: true
scale_jitter: 0.25
colour_jitter: 0.25
tint_jitter: 0.08
pastes: 8
backgrounds: 0.4
confidence: null
hold_out_from: 10
export_precision: fp32
