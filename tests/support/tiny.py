"""Tiny random picture models of the real classes, which are the self-test's."""

from studio.service.self_test.picture_models import BUILDERS, Bases

__all__ = ["QUICK", "Bases", "klein", "sd15", "sdxl"]

klein, sd15, sdxl = (BUILDERS[name] for name in ("klein", "sd15", "sdxl"))

QUICK = {
    "resolution": 64,
    "steps": 4,
    "batch_size": 2,
    "lr": 0.005,
    "warmup_steps": 0,
    "rank": 4,
    "held_out": 2,
    "preview_count": 2,
    "preview_steps": 2,
    "device": "cpu",
}
