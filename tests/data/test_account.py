"""Everything that came in is accounted for, and a run is held to that."""

import json

import pytest

from studio.data import snapshot
from studio.data.account import Ledger
from studio.data.listing import named_split
from studio.data.source import is_paperwork
from studio.errors import InputError
from tests.support.datasets import Kept
from tests.support.pictures import found, pair, pair_files, write
from tests.support.running import command

FAQ = "question,answer\n" + "".join(f"What is {n}?,It is {n}.\n" for n in range(9))


def test_inspect_and_the_plan_give_the_account(tmp_path):
    extra = {"9_input.png": pair(9)[0], "8_input.png": b"cut", "plan.dwg": b"x", "README.md": "Mine."}
    data = write(tmp_path / "d", pair_files(6) | extra)
    report = command("inspect", data)[1]
    files, examples = report["account"]["file"], report["account"]["example"]
    assert [files[key] for key in ("came", "training", "held_out", "left_out")] == [22, 12, 6, 4]
    assert (len(files["reasons"]), examples["came"], report["clean"]) == (4, 6, False)
    assert command("plan", "pairs-starter", "--data", data)[1]["dataset"]["account"] == report["account"]


@pytest.mark.parametrize(
    ("extra", "clean"),
    [
        ({"README.md": "Mine."}, True),
        ({"plan.dwg": b"x"}, False),
        ({"0.txt": "ein Café «grün»".encode("cp1252")}, False),
        ({"x.png": pair(7)[0], "x.jpg": pair(7)[1], "x.txt": "a barn"}, False),
    ],
)
def test_no_problems_are_found_only_if_nothing_was_guessed_or_dropped(extra, clean, studio, tmp_path):
    (kept := Kept(studio, tmp_path)).drop(pair_files(4) | extra)
    kept.edit(op="exclude", keys=["1_target.png"])
    assert kept.report(resolution=128).is_clean == clean


def test_a_row_that_a_reader_loses_stops_the_run(studio, tmp_path, monkeypatch):
    from studio.data.chat import listing

    read = listing.read_conversations

    def lossy(*arguments):
        (rows := read(*arguments)).rows.pop()
        return rows

    monkeypatch.setattr(listing, "read_conversations", lossy)
    errors = studio.plan("chat-smol", write(tmp_path / "d", {"faq.csv": FAQ})).errors
    assert "The account does not add up. 9 rows: 6 trained on, 2 held out." in errors


def test_a_run_whose_copy_disagrees_with_the_account_is_not_started(studio, pairs, monkeypatch):
    write_parts = snapshot.write_parts

    def lossy(folder, parts, **facts):
        write_parts(folder, parts | {"training": parts["training"][1:]}, **facts)

    monkeypatch.setattr(snapshot, "write_parts", lossy)
    with pytest.raises(InputError, match=r"training examples \(3 copied, 4 counted\)"):
        studio.start("pairs-starter", pairs)
    assert list(studio.workspace.runs.iterdir()) == []


def test_a_run_says_that_a_row_was_left_out_and_not_its_file(studio, tmp_path):
    (kept := Kept(studio, tmp_path, "chat")).drop({"faq.csv": FAQ + "And this?,\n"})
    note = kept.report().left_out_note()
    assert (note.startswith("1 row was left out"), "faq.csv" in note) == (True, False)


def test_a_code_page_is_noted_and_garbled_text_is_shown(tmp_path):
    ledger, french = Ledger(), "Où est le café? C\u2019est à côté.\n" * 20
    files = {
        "fine.txt": french.encode("utf-16"),
        "russian.txt": "Большой жилой дом на закате".encode("cp1251"),
        "twice.txt": french.encode().decode("cp1252").encode(),
        "one bad byte.txt": french.encode() + b"th\xe9 vert",
        "cut.txt": french.encode() + "côté".encode()[:-1],
    }
    texts = {name: ledger.read_text(name, write(tmp_path, files) / name) for name in files}
    garbled, guessed = ledger.findings()
    assert texts["cut.txt"].startswith(french)
    assert garbled.files == ["twice.txt", "one bad byte.txt", "cut.txt"]
    assert "cafÃ©" in garbled.message
    assert guessed.measures["encodings"]["russian.txt"] == "cp1251"


def test_a_wrongly_guessed_encoding_is_mended_with_one_click(studio, tmp_path):
    caption = "il caffè è pronto"
    (kept := Kept(studio, tmp_path)).drop(pair_files(2) | {"0.txt": caption.encode("cp1252")})
    kept.edit(**found(kept.report(), "encoding")[0].fixes[0].edit)
    assert (kept.captions()["0"], found(kept.report(), "encoding")) == (caption, [])


def test_only_a_name_that_means_it_holds_a_file_out_or_passes_it_over():
    splits = {"web_dev.csv": "", "dev.jsonl": "val", "dev-00000-of-00002.parquet": "val", "qa_test.json": "test"}
    assert {name: named_split(name) for name in splits} == splits
    papers = {"notice.csv": False, "NOTICE": True, "a/README.roboflow.txt": True, "license.png": False}
    assert {name: is_paperwork(name) for name in papers} == papers


PHOTOS = {f"{n}.jpg": pair(n, 64)[1] for n in range(3)}
COCO = json.dumps({"images": [], "categories": [], "annotations": []})


@pytest.mark.parametrize(
    ("recipe", "files", "offered"),
    [
        ("pairs", PHOTOS, "images"),
        ("pairs", {"faq.csv": FAQ}, "chat"),
        ("pairs", {"book.txt": "Once upon a time."}, "quantum-lm"),
        ("pairs", PHOTOS | {"labels.json": COCO}, "detect"),
        ("images", PHOTOS | {f"{n}.txt": "0 0.5 0.5 0.2 0.2" for n in range(3)}, "detect"),
        ("images", pair_files(3, 64), "pairs"),
        ("chat", pair_files(3, 64), "pairs"),
        ("pairs", pair_files(3, 64), None),
        ("pairs", {f"{n}_input.png": pair(n, 64)[0] for n in range(3)}, None),
        ("images", PHOTOS, None),
        ("prior", PHOTOS | {f"{n}.txt": "a scene" for n in range(3)}, None),
    ],
)
def test_a_drop_that_suits_another_recipe_is_offered_it(recipe, files, offered, tmp_path):
    said = json.dumps(command("inspect", write(tmp_path / "d", files), "--recipe", recipe)[1])
    assert f"(recipe {offered})" in said if offered else "another kind of training" not in said


def test_a_rows_picture_that_is_paired_by_hand_brings_its_row_into_the_account(studio, tmp_path):
    files = {"x.png": pair(7)[0], "IMG.png": pair(7)[1], "metadata.csv": "file_name,text\nIMG.png,a barn\n"}
    (kept := Kept(studio, tmp_path)).drop(pair_files(2) | files)
    assert kept.report().account_json()["row"]["left_out"] == 1
    kept.edit(op="pair", pairs=[["x.png", "IMG.png"]])
    assert (kept.report().account_json()["row"]["left_out"], kept.report().discrepancies()) == (0, [])


def test_a_datasets_title_is_no_kohya_folder(studio, tmp_path):
    uploads = [(path.name, path) for path in write(tmp_path / "d", PHOTOS).iterdir()]
    (kept := Kept(studio, tmp_path)).dataset = studio.datasets.create("3_houses", "images", uploads)
    assert {(item.repeats, item.caption) for item in kept.report().items} == {(1, "")}
