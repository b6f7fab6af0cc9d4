import json

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

from studio.recipes.prior import retrieval
from tests.support.running import command, finished, flags, result
from tests.support.small import quick_prior

COLOURS = ("red", "blue", "green", "yellow", "black")


def write(folder, described):
    (folder / "pictures").mkdir(parents=True)
    for number, (colour, _) in enumerate(described):
        (image := Image.new("RGB", (32, 32), colour)).putpixel((0, 0), (number, 0, 0))
        image.save(folder / "pictures" / f"{number}.png")
    rows = [
        {"text": text, "image_path": f"C:\\data\\pictures\\{number}.png"} for number, (_, text) in enumerate(described)
    ]
    (folder / "data.json").write_text(json.dumps(rows))
    return folder


def embeddings(studio, run, texts, out, **options):
    return load_file(studio.apply(run, texts, out, options).result()[-1])


def test_a_text_with_two_pictures_gives_both_and_not_their_mean(studio, small, tmp_path):
    data = write(tmp_path / "data", [("red", "either"), ("blue", "either"), ("green", "leaves")] * 8)
    settings = quick_prior(small) | {
        "steps": 250,
        "batch_size": 24,
        "lr": 0.005,
        "sampling_steps": 12,
        "noise_shift": 2,
    }
    summary = finished(studio.train("prior-small", data, settings | {"held_out": 0, "guidance": 1, "preview_count": 0}))
    from studio.models.prior.encoders import TextEncoder
    from studio.models.prior.model import Prior

    prior, encode = Prior.load(summary["exports"]["safetensors"]), TextEncoder(small("clip"))
    pictures = embeddings(studio, summary["run"], ["either"], tmp_path)["pictures"]
    red, blue, green = pictures[:3]

    either, leaves = (prior.sample(encode([text]) * 60, steps=12) for text in ("either", "leaves"))
    nearest = torch.cdist(either, torch.stack([red, blue, green, (red + blue) / 2])).argmin(1).bincount(minlength=4)
    assert min(nearest[:2]) >= 15
    assert nearest[2:].sum() <= 6
    assert (leaves - green).norm(dim=1).median() < 0.2 * (red - green).norm()


@pytest.mark.slow
def test_five_examples_train_on_clip_resume_as_latest_and_export(studio, small, tmp_path):
    data, preamble = write(tmp_path / "data", [(c, f"a {c} wall") for c in COLOURS]), "the usual header " * 240
    arguments = (
        "train",
        "prior-clip",
        "--data",
        data,
        *flags({k: v for k, v in quick_prior(small).items() if k != "steps"}),
    )
    assert "no run of prior-clip" in command(*arguments, "--resume", "latest")[1]["errors"][0]
    first = finished(command(*arguments)[1])
    finished(command(*arguments[:2], "--data", write(tmp_path / "other" / "data", [("red", "a")]), *arguments[4:])[1])

    more = finished(command(*arguments, "--resume", "latest", *flags({"epochs": 4, "lr": 0.001}))[1])

    run = studio.run(more["run"])
    assert (more["run"], first["step"], more["step"]) == (first["run"], 6, 8)
    assert [row["lr"] for row in run.metrics.rows("train")][-3:] == [0.0003, 0.001, 0.001]
    assert {
        f"{a}{b}" for a in ("cosine", "recall_at_1", "recall_at_5") for b in ("", "_mean", "_shuffled", "_ridge")
    } < more["metrics"].keys()
    planned = studio.plan("prior-clip", data, quick_prior(small)).trainable_parameters
    assert planned == sum(weight.numel() for weight in result(run).values())

    assert len(preamble) > 4000
    one, same, other = embeddings(studio, run, [preamble + end for end in ("red", "red", "blue")], tmp_path)[
        "predicted"
    ]
    assert torch.equal(one, same)
    assert not torch.allclose(one, other, atol=1e-5)

    export = studio.export(run).result()
    assert json.loads((export.path / "config.json").read_text())["image_encoder"] == "clip"


def test_files_beside_the_pictures_are_their_text_and_are_covered_whole(small, tmp_path):
    for name in "abc":
        Image.new("RGB", (8, 8), (ord(name), 0, 0)).save(tmp_path / f"{name}.png")
    (tmp_path / "a.xosc").write_text("<Story>" + '<Act name="x"/>\n' * 400 + "</Story>")
    (tmp_path / "b.xml").write_text("<Short/>")
    _, report = command("inspect", tmp_path, "--recipe", "prior", "--set", f"text_encoder={small('clip')}")
    assert [(item["id"], item["covered"], item["windows"] > 20) for item in report["items"]] == [
        ("a", 1, True),
        ("b", 1, False),
    ]
    assert [finding["files"] for finding in report["findings"] if finding["kind"] == "orphan"] == [["c.png"]]


def test_recall_counts_ties_against_and_ridge_recovers_a_linear_map():
    candidates, truth = torch.eye(10), torch.arange(10)
    assert retrieval.figures(candidates, candidates, truth) == {"cosine": 1, "recall_at_1": 1, "recall_at_5": 1}
    assert retrieval.figures(torch.ones(10, 10), candidates, truth)["recall_at_5"] == 0
    torch.manual_seed(0)
    useful, useless = torch.randn(2, 50, 4)
    targets = useful @ torch.randn(4, 3) + 1
    fitted = retrieval.ridge([(x[:40], x[40:]) for x in (useless, useful)], targets[:40])
    assert fitted.flatten().tolist() == pytest.approx(targets[40:].flatten().tolist(), abs=0.01)
