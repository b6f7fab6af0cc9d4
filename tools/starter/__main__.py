import argparse
from pathlib import Path

import torch

from tools.starter.unet import pretrain_unet
from tools.starter.vae import pretrain_vae

STAGES = {"vae": pretrain_vae, "unet": pretrain_unet}

parser = argparse.ArgumentParser("python -m tools.starter", description="Pretrain one stage of the starter base.")
parser.add_argument("stage", choices=STAGES, help="vae first, then unet with the same --out")
parser.add_argument("--out", type=Path, required=True, help="folder for the diffusers pipeline")
parser.add_argument("--minutes", type=float, required=True)
arguments = parser.parse_args()
torch.manual_seed(0)
STAGES[arguments.stage](arguments.out, arguments.minutes)
