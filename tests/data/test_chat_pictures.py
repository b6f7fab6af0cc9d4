import base64
import io

import pytest
from PIL import Image

from studio.data.source import Source, scan_folder
from studio.progress import Progress
from studio.recipes.registry import get_recipe
from studio.recipes.vision.report import inspect_vision
from studio.recipes.vision.settings import VisionSettings
from studio.service.offers import offer
from tests.support.texts import chat, save, told, turns, without_a_base

COLOURS = ("red", "blue")


def png(colour):
    Image.new("RGB", (40, 30), colour).save(content := io.BytesIO(), "PNG")
    return content.getvalue()


def source(folder, edits=()):
    return Source("set", scan_folder(folder, Progress()), list(edits))


def inspected(folder, *edits, **settings):
    with without_a_base():
        report = inspect_vision(source(folder, edits), VisionSettings(**settings), Progress())
    assert report.discrepancies() == []
    return report


def in_parts(picture, colour):
    return {"messages": turns([picture, {"type": "text", "text": "Colour?"}], [{"type": "text", "text": colour}])}


def encoded(colour):
    return base64.b64encode(png(colour)).decode()


FILES = {
    "a column.csv": lambda c: {"Image": f"photos/{c}.png", "Question": "Colour?", "Answer": c},
    "another computer's path.xlsx": lambda c: {"file name": f"D:\\work\\photos\\{c}.PNG", "q": "Colour?", "a": c},
    "LLaVA.json": lambda c: {
        "image": f"{c}.png",
        "conversations": turns("<image>\nColour?", c, roles=("human", "gpt"), keys=("from", "value")),
    },
    "a mark behind.jsonl": lambda c: {"images": [f"photos/{c}.png"], "messages": turns("Colour?<image>", c)},
    "bare parts.jsonl": lambda c: {"images": [f"{c}.png"]} | in_parts({"type": "image"}, c),
    "parts with values.jsonl": lambda c: in_parts({"type": "image_url", "value": f"data/photos/{c}.png"}, c),
    "named parts.jsonl": lambda c: in_parts({"type": "image", "image": f"photos/{c}.png"}, c),
}
HELD = {
    "OpenAI.jsonl": lambda c: in_parts(
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{encoded(c)}"}}, c
    ),
    "hub.parquet": lambda c: {"image": {"bytes": png(c), "path": "gone.png"}, "question": "Colour?", "answer": c},
}


def write(folder, name):
    save(folder / name, [(FILES | HELD)[name](colour) for colour in COLOURS])
    for colour in COLOURS if name in FILES else ():
        (folder / "photos").mkdir(exist_ok=True)
        (folder / "photos" / f"{colour}.png").write_bytes(png(colour))


@pytest.mark.parametrize("name", FILES | HELD)
def test_every_layout_gives_each_question_its_picture(name, tmp_path):
    write(tmp_path, name)
    report = inspected(tmp_path)
    assert [[turn["content"] for turn in row.turns] for row in report.usable] == [["Colour?", c] for c in COLOURS]
    assert [[one.path.read_bytes() for one in row.pictures] for row in report.usable] == [[png(c)] for c in COLOURS]
    assert report.is_clean, report.findings


@pytest.mark.parametrize("name", ["a column.csv", "LLaVA.json", *HELD])
@pytest.mark.parametrize("recipe", ["chat", "pairs"])
def test_such_files_are_offered_to_this_recipe(name, recipe, tmp_path):
    write(tmp_path, name)
    assert offer(source(tmp_path), get_recipe(recipe), 2).measures == {"recipe": "vision"}


def test_captions_that_speak_of_questions_are_not(tmp_path):
    (tmp_path / "red.png").write_bytes(png("red"))
    save(tmp_path / "metadata.csv", [{"file_name": "red.png", "text": "a question and its answer"}])
    assert offer(source(tmp_path), get_recipe("images"), 1) is None


def test_the_text_recipe_still_says_that_it_does_not_use_pictures(tmp_path):
    write(tmp_path, "a column.csv")
    report = chat(tmp_path)
    assert (report.count, "without the pictures" in told(report, "warning")) == (2, True)


def test_a_picture_that_cannot_be_used_is_named_and_its_row_left_out(tmp_path):
    write(tmp_path, "a column.csv")
    (tmp_path / "broken.png").write_bytes(png("red")[:60])
    (tmp_path / "spare.png").write_bytes(png("green"))
    names = ["gone.png", "broken.png", "https://example.org/a.png", "data:image/png;base64,@"]
    save(tmp_path / "more.jsonl", [{"image": name, "question": "Colour?", "answer": "None"} for name in names])
    report = inspected(tmp_path)
    assert report.count == 2
    for words in ("not among the files (gone.png)", "cut short (broken.png)", "nothing is downloaded", "it is empty"):
        assert words in told(report, "error")
    assert "spare.png" in told(report, "note")


def test_pictures_keep_their_places_among_words_and_turns(tmp_path):
    write(tmp_path, "a column.csv")
    said = turns("Left <image> and right <image>?", "Both.", "<image> And this?", "Red.")
    rows = [{"images": names, "messages": said} for names in (["red.png", "blue.png", "red.png"], ["red.png"])]
    save(tmp_path / "a column.csv", rows)
    report = inspected(tmp_path)
    asked = [(turn["content"], turn["images"]) for turn in report.usable[0].turns[::2]]
    assert asked == [(said[0]["content"], ["photos/red.png", "photos/blue.png"]), ("And this?", ["photos/red.png"])]
    assert "1 picture for 3 places" in told(report, "error")


def test_the_questions_about_one_picture_stay_on_one_side_of_the_split(tmp_path):
    for level in range(10):
        (tmp_path / f"{level}.png").write_bytes(png((level, 0, 0)))
    save(
        tmp_path / "rows.csv", [{"image": f"{n}.png", "question": q, "answer": "Yes"} for n in range(10) for q in "AB"]
    )
    report = inspected(tmp_path, held_out=6)
    training, held_out = ({row.pictures[0].name for row in part} for part in report.parts().values())
    assert (len(training), len(held_out), report.is_clean) == (7, 3, True)
    edits = [{"op": "correct", "key": row.key, "turns": turns(row.title, "No")} for row in report.held_out]
    corrected = inspected(tmp_path, *edits, held_out=6).held_out
    assert {(row.pictures[0].name, row.turns[1]["content"]) for row in corrected} == {(name, "No") for name in held_out}


def test_a_messengers_export_is_offered_to_chat_and_not_taken_for_a_book(tmp_path):
    (tmp_path / "chat.txt").write_text("01/11/2026, 10:00 - Jo: Hi\n01/11/2026, 10:01 - Sam: Hello\n" * 3)
    assert offer(source(tmp_path), get_recipe("chat"), 0) is None
    assert offer(source(tmp_path), get_recipe("pairs"), 0).measures == {"recipe": "chat"}


def test_a_table_that_came_without_its_pictures_is_not_sent_to_another_recipe(tmp_path):
    save(tmp_path / "rows.json", [FILES["LLaVA.json"]("red")])
    assert offer(source(tmp_path), get_recipe("vision"), 0) is None
