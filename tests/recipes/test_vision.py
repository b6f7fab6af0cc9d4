import pytest
import torch
from PIL import Image

from studio.runs.previews import preview_files
from tests.support.running import open_task, trained
from tests.support.small import CHAT, write_rows
from tests.support.texts import turns

COLOURS = {"red": (220, 0, 0), "blue": (0, 0, 220)}


@pytest.fixture
def settings(small):
    return CHAT | {"base": small("smolvlm"), "picture_size": 32, "epochs": None, "preview_count": 1}


@pytest.fixture
def swatches(tmp_path):
    (folder := tmp_path / "swatches").mkdir()
    rows = []
    for number in range(16):
        name, colour = list(COLOURS.items())[number % 2]
        Image.new("RGB", (48, 40), (colour[0], number, colour[2])).save(folder / f"{number}.png")
        rows.append({"image": f"{number}.png", "question": "Hue?", "answer": name})
    write_rows(folder / "rows.jsonl", rows)
    return folder


def test_a_text_base_and_rows_without_pictures_are_refused(studio, small, settings, swatches, tmp_path):
    assert "reads only text" in " ".join(
        studio.plan("chat-vision", swatches, settings | {"base": small("llama")}).errors
    )
    (tmp_path / "text").mkdir()
    rows = write_rows(tmp_path / "text" / "rows.jsonl")
    assert "No row has a picture" in " ".join(studio.plan("chat-vision", rows, settings).errors)


@pytest.mark.slow
@pytest.mark.parametrize("size", [32, 64])
def test_the_loss_is_the_stock_models_also_once_its_pictures_are_remembered(studio, settings, swatches, size):
    said = turns("Is <image> like <image>?", "No.", "<image>Hue?", "Red.")
    write_rows(swatches / "rows.jsonl", [{"images": ["0.png", "1.png", "2.png"], "messages": said}])
    run = trained(studio, "chat-vision", swatches, settings | {"picture_size": size, "held_out": 0, "steps": 1})
    task = open_task(studio, run)
    model, [row], processor = task.model().eval(), task.training, task.sight.processor
    text = task.template.render(task.data["training"][0]["turns"])
    pictures = [Image.open(swatches / f"{number}.png") for number in range(3)]
    stock = processor(text=text, images=[task.sight.reduced(one, one.size) for one in pictures], return_tensors="pt")
    assert stock["input_ids"][0].tolist() == row.ids
    assert processor.tokenizer.decode(stock["input_ids"][0][row.trained]) == "No.<|end|>Red.<|end|>"
    expected = model(**stock, labels=stock["input_ids"].where(torch.tensor([row.trained]), -100)).loss
    looks = []
    model.model.vision_model.register_forward_hook(lambda *_: looks.append(1))
    for loss in (task.loss([row]), task.loss([row])):
        torch.testing.assert_close(loss.total / loss.count, expected)
    assert len(looks) == 1


@pytest.mark.slow
def test_a_picture_after_the_cut_is_left_out_with_its_tokens(studio, settings, swatches):
    said = turns("<image>Hue?", "Red.", "<image>" + "And this? " * 9, "Blue.")
    write_rows(swatches / "rows.jsonl", [{"images": ["0.png", "1.png"], "messages": said}])
    run = trained(studio, "chat-vision", swatches, settings | {"max_length": 100, "held_out": 0, "steps": 1})
    assert [len(row.pictures) for row in open_task(studio, run).training] == [1]


@pytest.mark.slow
def test_it_learns_from_the_picture(studio, settings, swatches, tmp_path):
    run = trained(studio, "chat-vision", swatches / "rows.jsonl", settings | {"steps": 60, "rank": 16, "dropout": 0})
    last = run.metrics.evaluations()[60]
    assert last["val_loss"] < 0.8 * last["val_loss_wrong_input"]
    assert "input" in preview_files(run, 0, 0)
    for name, colour in COLOURS.items():
        Image.new("RGB", (90, 60), colour).save(picture := tmp_path / f"{name}.jpg")
        answer, seen = studio.apply(run, ["Hue?"], tmp_path / "out", {"picture": str(picture)}).result()
        assert (answer.read_text(), Image.open(seen).size) == (name, (32, 21))
