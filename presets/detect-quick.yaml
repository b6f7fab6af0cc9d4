# A dense head on a frozen ResNet-50. The backbone sees each view once, and its features are cached.
recipe: detect
order: 1
title: Quick
description: Good in minutes on a CPU, with no limit on the count. It learns outlines too, if the labels have them.
epochs: 30
warmup_steps: 30
weight_decay: 0.05
max_grad_norm: 20
flips: both # for trays and slides; choose sideways where things have a right way up
confidence: null # chosen for each class on the validation set
export_precision: fp32
