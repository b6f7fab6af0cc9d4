"""One set of pairs, written in every layout that the studio reads."""

import csv
import io
import json

from PIL import Image

from tests.support.pictures import pair

IDS = ["1", "2", "10"]
CAPTIONS = {"1": "a villa, at dusk", "2": "ein Café «grün»", "10": 'a "tall" lodge; wide'}


def pictures(id):
    return pair(int(id))


def named(input, target, caption):
    files = {}
    for id in IDS:
        files[input.format(id)], files[target.format(id)] = pictures(id)
        files[caption.format(id)] = CAPTIONS[id]
    return files


def side_by_side():
    files = {}
    for id in IDS:
        both = Image.new("RGB", (256, 128))
        both.paste(pictures(id)[0], (0, 0))
        both.paste(pictures(id)[1], (128, 0))
        files |= {f"train/{id}.png": both, f"train/{id}.txt": CAPTIONS[id]}
    return files


def tabled(name, columns, encoding="utf-8", delimiter=",", slash="/"):
    # The inputs' names give no hint, so only the table can pair them.
    files, rows = {}, []
    for id, other in zip(IDS, "xyz", strict=True):
        files[f"one/{other}.png"], files[f"two/{id}.png"] = pictures(id)
        rows.append(dict(zip(columns, (f"one{slash}{other}.png", f"two{slash}{id}.png", CAPTIONS[id]), strict=True)))
    if name.endswith(".csv"):
        text = io.StringIO()
        writer = csv.DictWriter(text, columns, delimiter=delimiter)
        writer.writeheader()
        writer.writerows(rows)
        return files | {name: text.getvalue().encode(encoding)}
    lines = [json.dumps(row, ensure_ascii=False) for row in (rows if name.endswith("l") else [rows])]
    return files | {name: "\n".join(lines).encode(encoding)}


def captions_table():
    rows = "".join(json.dumps({"file_name": f"images/{id}.png", "text": CAPTIONS[id]}) + "\n" for id in IDS)
    files = named("conditioning_images/{}.png", "images/{}.png", "{}.unused")
    return {name: content for name, content in files.items() if "unused" not in name} | {"metadata.jsonl": rows}


CLUTTER = dict.fromkeys(
    (
        "__MACOSX/._1_input.png",
        "._2_input.png",
        ".DS_Store",
        "Thumbs.db",
        "desktop.ini",
        "1_target.npz",
        ".thumbnails/3_input.png",
        "_latent_cache/4_input.png",
        "_t_e_cache/5_target.png",
    ),
    b"junk",
)

LAYOUTS = {
    "suffixes": lambda: named("{}_input.png", "{}_target.jpg", "{}.txt"),
    "suffixes in two folders": lambda: named("x/{}_input.png", "y/{}_target.png", "y/{}_target.txt"),
    "before and after": lambda: named("{}-before.png", "{}-after.png", "{}-before.caption"),
    "start and end": lambda: named("{}_start.png", "{}_end.png", "{}_end.txt"),
    "A and B": lambda: named("{}_A.png", "{}_B.png", "{}.txt"),
    "sketch and render": lambda: named("{}-sketch.png", "{}-render.png", "{}.txt"),
    "prefixes": lambda: named("input_{}.png", "target_{}.png", "{}.txt"),
    "a folder for each pair": lambda: named("{}/input.png", "{}/target.png", "{}/caption.txt"),
    "input and target": lambda: named("input/{}.png", "target/{}.png", "target/{}.txt"),
    "control": lambda: named("control/{}.png", "images/{}.jpg", "images/{}.txt"),
    "control1": lambda: named("control1/{}.png", "images/{}.png", "control1/{}.txt"),
    "source": lambda: named("source/{}.png", "images/{}.png", "captions/{}.txt"),
    "trainA and trainB": lambda: named("trainA/{}.png", "trainB/{}.png", "trainB/{}.txt"),
    "deep": lambda: named(
        "Mina bilder/tränade 图 [v2]/input/{}.png",
        "Mina bilder/tränade 图 [v2]/target/{}.png",
        "Mina bilder/tränade 图 [v2]/target/{}.txt",
    ),
    "unknown folder names": lambda: named("skisser/{}.png", "bilder/{}.png", "bilder/{}.txt"),
    "OneTrainer": lambda: (
        named("{}-condlabel.png", "{}.jpg", "{}.txt")
        | {f"{id}-masklabel.png": Image.new("L", (128, 128), 255) for id in IDS}
    ),
    "two extensions": lambda: named("{}.png", "{}.jpg", "{}.txt"),
    "two extensions, the sketch a JPEG": lambda: named("{}.jpg", "{}.png", "{}.txt"),
    "pix2pix": side_by_side,
    "kohya": lambda: named("control/{}.png", "img/30_house/{}.png", "img/30_house/{}.txt"),
    "csv": lambda: tabled("pairs.csv", ("input_image", "edited_image", "edit_prompt")),
    "semicolon csv in cp1252": lambda: tabled("t.csv", ("control_path", "image_path", "caption"), "cp1252", ";", "\\"),
    "csv in UTF-16": lambda: tabled("t.csv", ("control_path", "image_path", "caption"), "utf-16", "\t"),
    "json with a BOM": lambda: tabled("data.json", ("conditioning_image", "image", "text"), "utf-8-sig", slash="\\"),
    "jsonl": lambda: tabled("train.jsonl", ("conditioning_image", "image", "text")),
    "captions in a table": captions_table,
    "clutter": lambda: named("{}_input.png", "{}_target.png", "{}.txt") | CLUTTER,
}
