"""From the first screen to a result, for each recipe that does not draw."""

import pytest
from playwright.sync_api import expect

from studio.data.described import sample
from studio.runs import history
from tests.support.pictures import write
from tests.support.running import trained
from tests.support.small import CHAT, QUANTUM, ROWS, quick_detect, quick_prior, write_rows, write_trays

pytestmark = pytest.mark.browser


def choose(user, title):
    user.press(title)
    expect(user.see(".segments .on")).to_have_text(title)


def train(user, preset="Tiny"):
    user.press("Next: Train →")
    user.see(".preset", preset).last.click()
    expect(user.see(".preset.on code")).to_have_text(preset)
    user.ready()
    user.press("Start")
    expect(user.see("#status")).to_have_text("finished")


@pytest.mark.slow
def test_from_a_table_to_a_chat_with_the_adapter_on_and_off(user, studio, small, tmp_path):
    studio.save_preset("Tiny", "chat-smol", CHAT | {"base": small("llama"), "steps": 30})
    rows = [{"B": row["completion"] + " <b>", "C": row["prompt"], "D": "a third one"} for row in ROWS]
    choose(user, "Conversations")
    user.upload(write_rows(tmp_path / "rows.jsonl", rows))
    user.page.get_by_label("Question", exact=True).select_option("c")
    user.page.get_by_label("Answer", exact=True).select_option("b")
    user.press("Read it so")
    expect(user.see("#layout")).to_contain_text("20 rows")
    train(user)
    expect(user.see(".previews .text")).to_have_count(3)
    user.tab("Data")
    expect(user.see(".spans .trained")).to_have_text("Aye 0 <b><|end|>")

    user.tab("Use")
    user.fill("Longest answer", 8)
    user.field("Temperature").select_text()
    user.field("Temperature").press_sequentially("0,01")
    expect(user.field("Temperature")).to_have_value("0.01")
    user.field("Message").fill("<i>Say</i> 3?")
    user.page.keyboard.press("Enter")
    expect(user.see("#talk .bot", "Step 30")).to_contain_text("Aye")
    user.tab("Runs")
    user.tab("Use")
    user.field("Adapter").uncheck()
    user.press("Ask again")
    expect(user.see("#talk .bot", "adapter off")).not_to_contain_text("Aye")
    expect(user.see("#talk .user")).to_have_text(["<i>Say</i> 3?"])

    user.fill("Longest answer", 0)
    user.fill("Message", "Say 4?")
    user.press("Send")
    expect(user.see("#option-max_tokens .validation-error").first).to_be_visible()
    expect(user.field("Message")).to_have_value("Say 4?")
    user.fill("Longest answer", 8)
    user.press("Send")
    expect(user.see(".history .tile")).to_contain_text(["Say 4?"])
    user.page.reload()
    expect(user.see("#talk .user")).to_have_text(["<i>Say</i> 3?", "Say 4?"])
    expect(user.see("#talk .bot")).to_have_count(3)
    assert len(history.heads(studio.store.all()[0])[0].options["earlier"]) == 2


@pytest.mark.slow
def test_from_labelled_photos_to_counts(user, studio, small, tmp_path):
    studio.save_preset("Tiny", "detect-quick", quick_detect(small) | {"epochs": 8, "lr": 0.02, "confidence": 0.9})
    choose(user, "Objects to count")
    user.upload_folder(data := write_trays(tmp_path / "trays"))
    expect(user.see("#layout")).to_contain_text("8 photos")
    train(user)
    expect(user.see(".extras")).to_contain_text("Precision and recall")
    user.press("Next: Use →")
    user.upload(data / "tray0.jpg", "[data-view=use_drop]")
    expect(user.see("#table")).to_contain_text("tray0.jpg")
    assert user.saved("counts.csv").path().read_text().split()[-1].endswith(",0")
    user.fill("Confidence", 0.05)
    user.press("Count")
    expect(user.see("#settings")).to_contain_text("0.05")
    assert not user.saved("counts.csv").path().read_text().split()[-1].endswith(",0")

    user.field("Checkpoint").click()
    user.see("[role=option]").filter(has_not_text=user.field("Checkpoint").input_value()).first.click()
    expect(user.see("[data-key=other-step]")).to_contain_text("This is from step")

    photo = (data / "tray1.jpg").read_bytes()
    user.upload_folder(
        write(tmp_path / "new", {"a/t.jpg": photo, "b/t.jpg": photo, "cut.jpg": photo[:90]}), "[data-view=use_drop]"
    )
    expect(user.see("#results img")).to_have_count(2)
    expect(user.see("#table")).to_contain_text("new/b/t.jpg")
    expect(user.see("#stage .warning")).to_contain_text("cut.jpg")

    (tmp_path / "book.txt").write_text("to be or not " * 300)
    book = trained(studio, "quantum-lm-small", tmp_path / "book.txt", QUANTUM | {"steps": 2})
    user.field("Run").select_option(book.name)  # other kinds of component, in the same places
    user.fill("Opening", "to be")
    user.press("Write")
    expect(user.see("#talk .bot", "Step 2")).to_contain_text("to be")


@pytest.mark.slow
def test_from_a_text_file_to_generated_text_and_the_control(user, studio, tmp_path):
    studio.save_preset("Tiny", "quantum-lm-small", QUANTUM | {"steps": 40, "lr": 0.02})
    (tmp_path / "book.txt").write_text("to be or not " * 300)
    choose(user, "Books")
    user.upload(tmp_path / "book.txt")
    expect(user.see("#layout")).to_contain_text("the last tenth")
    train(user)
    expect(user.see(".extras")).to_contain_text("Entanglement entropy")
    user.press("Compare with standard attention")
    expect(user.see(".toast")).to_contain_text("attention-standard is queued")
    user.tab("Monitor")
    user.press("Next: Use →")
    user.fill("Opening", "to be")
    user.press("Write")
    expect(user.see("#talk .bot", "Step 40")).to_contain_text("or not")


@pytest.mark.slow
def test_from_the_sample_to_a_search(user, studio, small, monkeypatch):
    monkeypatch.setattr(sample, "PARTS", {"train": 10, "test": 4})
    studio.save_preset("Tiny", "prior-clip", quick_prior(small))
    choose(user, "Described pictures")
    user.press("Try the sample")
    train(user)
    expect(user.see(".previews")).to_contain_text("Retrieval, not generation")
    expect(user.see(".scores")).to_contain_text("ridge regression")
    user.press("Next: Use →")
    user.fill("Description", "a red bus at night")
    user.press("Search")
    expect(user.see("#table")).to_contain_text("a red bus at night")
    assert user.download(user.page.get_by_role("link", name="embeddings.safetensors")).path().stat().st_size > 900
