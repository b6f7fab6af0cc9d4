recipe: chat
order: 2
title: MiniCPM5 1B
description: A capable small model. Needs a GPU with about 6 GB.
base: openbmb/MiniCPM5-1B
max_length: 2048
evals_per_epoch: 4
