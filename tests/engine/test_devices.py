import pytest
import torch

from studio.engine import devices
from studio.errors import InputError


@pytest.mark.parametrize(
    ("cuda", "bf16", "mps", "expected"),
    [
        (True, True, False, ("cuda", "bf16")),
        (True, False, False, ("cuda", "fp16")),
        (False, False, True, ("mps", "fp32")),
        (False, False, False, ("cpu", "fp32")),
    ],
)
def test_the_best_device_and_its_precision_are_chosen(cuda, bf16, mps, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: cuda)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation=True: bf16 or including_emulation)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    assert devices.choose_device() == devices.Device(*expected)


def test_a_card_that_is_absent_is_refused_and_one_that_is_unused_is_pointed_out(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(devices.shutil, "which", lambda name: name)
    with pytest.raises(InputError, match="'device' is cuda"):
        devices.choose_device("cuda")
    assert "cannot use the card" in devices.describe("cpu").warning


def test_the_doctor_reports_a_device_that_computes_wrongly(studio, monkeypatch):
    assert studio.doctor()["status"] == "ok"
    monkeypatch.setattr(torch.nn.functional, "conv2d", lambda values, weight: values * 0)
    assert "wrong result" in studio.doctor()["errors"][0]
