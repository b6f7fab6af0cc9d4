import json

import numpy as np
import pytest
from PIL import Image, ImageEnhance

from studio.data import limits
from studio.data.pictures.inspect import inspect_pictures
from studio.data.source import Source
from studio.errors import InputError
from studio.progress import Progress
from studio.recipes.registry import get_recipe
from tests.support.generated import BROKEN, blurred, jsonl, mask, parquet_of, scene, side_by_side
from tests.support.pictures import found, inspect, write

FOUR = range(1, 5)


def photo(seed):
    return scene(seed, 96)[1]


def noisy(image):
    noise = np.random.default_rng(0).normal(0, 20, (*image.size, 3))
    return Image.fromarray((np.asarray(image) + noise).clip(0, 255).astype(np.uint8))


def named(pattern, make, seeds=FOUR):
    return {pattern.format(seed): make(seed) for seed in seeds}


def drawn(input, target, seeds=FOUR):
    return named(input, lambda seed: scene(seed)[0], seeds) | named(target, lambda seed: scene(seed)[1], seeds)


def read(folder, *additions, paired=True, edits=()):
    source = Source("d", {}, list(edits))
    for batch, files in enumerate(additions):
        write(folder, files)
        source.files |= {name: folder / name for name in files}
        source.batches |= dict.fromkeys(files if batch else (), batch)
    report = inspect_pictures(source, paired=paired, resolution=64, progress=Progress())
    assert not report.discrepancies()
    return report


def files_of(report):
    return sorted(item.files for item in report.items)


def expected(*patterns, seeds=FOUR):
    return [[pattern.format(seed) for pattern in patterns] for seed in seeds]


DEGRADED = {
    "darker": lambda image: ImageEnhance.Brightness(image).enhance(0.2),
    "smaller": lambda image: image.reduce(2),
    "greyer": lambda image: image.convert("L"),
    "paler": lambda image: Image.blend(image, Image.new("RGB", image.size, "silver"), 0.5),
    "blurrier": blurred,
    "noisier": noisy,
}


@pytest.mark.parametrize("how", DEGRADED)
@pytest.mark.parametrize(("input", "target"), [("zz/{}.png", "kk/{}.png"), ("kk-{}.png", "zz-{}.png")])
def test_the_degraded_side_is_the_input_whatever_its_name(how, input, target, tmp_path):
    report = read(tmp_path, named(input, lambda seed: DEGRADED[how](photo(seed))) | named(target, photo))
    assert files_of(report) == expected(input, target)
    assert f"the {how} side" in found(report, "direction")[0].message


@pytest.mark.parametrize(
    "patterns",
    [
        ("{}_tiefe.png", "{}_farbe.png"),
        ("control/a{}_0000.png", "images/a{}.jpg"),
        ("LQ/X4/p{}ax4.png", "HQ/p{}a.png"),
        ("scene{}/kanten.png", "scene{}/foto.png"),
        ("set/eins/E_{}_v1.png", "set/zwei/Z{}.png"),
    ],
)
def test_a_pattern_is_learnt_from_the_names(patterns, tmp_path):
    assert files_of(read(tmp_path, drawn(*patterns))) == expected(*patterns)


def test_endings_pair_two_kinds_of_picture_that_share_no_edges(tmp_path):
    files = named("frame-{}.color.png", photo) | named("frame-{}.depth.png", lambda s: photo(s + 10).convert("L"))
    assert files_of(read(tmp_path, files)) == expected("frame-{}.depth.png", "frame-{}.color.png")


def test_the_one_good_picture_among_many_spoilt_ones_is_the_target(tmp_path):
    files = named("truth/{}.png", photo)
    for copy in range(1, 13):
        files |= named(f"rainy/{{}}_{copy}.png", lambda seed: noisy(photo(seed)))
    assert files_of(read(tmp_path, files)) == expected("rainy/{}_1.png", "truth/{}.png")


def test_each_split_pairs_within_itself(tmp_path):
    files = drawn("train/x/{}.png", "train/y/{}.png")
    files |= {f"test/{side}/{n}.png": scene(n + 10)[at] for n in FOUR for at, side in enumerate("xy")}
    report = read(tmp_path, files)
    assert files_of(report) == expected("test/x/{}.png", "test/y/{}.png") + expected("train/x/{}.png", "train/y/{}.png")
    assert sum(item.held_out for item in report.items) == 4


def test_numbers_alone_neither_make_nor_propose_a_pair(tmp_path):
    report = read(tmp_path, named("cat{}.png", photo) | named("dog{}.png", lambda seed: photo(seed + 10)))
    assert (report.count, found(report, "proposal")) == (0, [])


def test_two_pictures_of_one_side_are_never_proposed(tmp_path):
    files = named("photo/f-00{}.png", photo) | named("photo/m-00{}.png", lambda seed: photo(seed + 10))
    report = read(tmp_path, files | named("sketch/s{}x.png", lambda seed: scene(seed + 20)[0], range(50, 54)))
    assert not [finding for finding in report.findings if "suggestion" in finding.measures]


def test_a_second_control_that_few_pairs_have_is_named_and_not_used(tmp_path):
    first, further, seeds = "control/{}_0.png", "control/{}_1.png", [2]
    report = read(tmp_path, drawn(first, "images/{}.png") | named(further, lambda s: blurred(scene(s)[0]), seeds))
    assert files_of(report) == expected(first, "images/{}.png")
    assert found(report, "unused")[0].files == [further.format(seed) for seed in seeds]


def test_a_doubt_about_some_pairs_swaps_only_those(tmp_path):
    files = drawn("{}_input.png", "{}_target.png") | drawn("{}.png", "{}.jpg", [7, 8, 9])
    [doubt] = found(read(tmp_path, files), "direction")
    swapped, confirmed = (read(tmp_path, files, edits=[fix.edit]) for fix in doubt.fixes)
    assert [item.target.name for item in swapped.items] == [
        *(f"{n}_target.png" for n in FOUR),
        "7.png",
        "8.png",
        "9.png",
    ]
    assert (confirmed.items[-1].target.name, found(confirmed, "direction")) == ("9.jpg", [])


def test_the_zones_are_named_as_zones(tmp_path):
    report = read(tmp_path, drawn("_input/{}.png", "_target/{}.png"))
    assert report.layout == "4 pairs from the Input and Target zones, matched by name."


def test_a_later_pair_follows_the_pattern_and_direction_of_the_earlier_ones(tmp_path):
    report = read(tmp_path, drawn("{}_x.png", "{}_y.png"), drawn("{}_y.png", "{}_x.png", [5]))
    assert files_of(report) == expected("{}_x.png", "{}_y.png", seeds=range(1, 6))


def test_many_later_pairs_do_not_turn_the_earlier_ones(tmp_path):
    report = read(tmp_path, drawn("{}.jpg", "{}.png", [1]), drawn("{}.png", "{}.jpg", range(2, 7)))
    assert files_of(report)[:2] == [["1.jpg", "1.png"], ["2.png", "2.jpg"]]


def test_a_split_is_chosen_for_each_file(tmp_path):
    files = named("{}.png", lambda seed: side_by_side(*scene(seed)))
    report = read(tmp_path, files, edits=[{"op": "split", "on": False, "files": ["1.png"]}])
    assert (report.count, [picture.name for picture in report.orphans]) == (3, ["1.png"])


def test_a_table_that_comes_later_overrules_the_names_of_its_own_pictures(tmp_path):
    table = {"t.jsonl": jsonl([{"input": "1_target.png", "target": "1_input.png"}])}
    report = read(tmp_path, drawn("{}_input.png", "{}_target.png", [1, 2]), table)
    assert files_of(report) == [["1_target.png", "1_input.png"], ["2_input.png", "2_target.png"]]


def test_a_table_never_borrows_another_set_s_picture(tmp_path):
    def table(word):
        return jsonl({"image": f"images/{n}.png", "text": f"{word} {n}"} for n in (1, 2))

    first = named("images/{}.png", photo, [1, 2]) | {"data.jsonl": table("first")}
    report = read(tmp_path, first | {"b/images/1.png": photo(3), "b/data.jsonl": table("second")}, paired=False)
    assert sorted(item.caption for item in report.items) == ["first 1", "first 2", "second 1"]
    assert found(report, "missing")[0].files == ["b/data.jsonl", "images/2.png"]


@pytest.mark.parametrize("column", ["prompts", "what_to_do"])
def test_a_caption_column_is_found_and_unused_columns_are_named(column, tmp_path):
    rows = [{"input_image": f"{n}a.png", "file_name": f"{n}b.png", column: "paint it all", "weight": 2} for n in FOUR]
    report = read(tmp_path, drawn("{}a.png", "{}b.png") | {"metadata.jsonl": jsonl(rows)})
    assert [item.caption for item in report.items] == ["paint it all"] * 4
    [unused] = found(report, "unused")
    assert (unused.severity, unused.message.endswith(": weight.")) == ("warning", True)


def test_kohya_s_metadata_gives_captions(tmp_path):
    meta = json.dumps({f"D:\\data\\pics\\{n}.png": {"caption": f"view {n}"} for n in FOUR})
    report = read(tmp_path, named("pics/{}.png", photo) | {"meta_cap.json": meta}, paired=False)
    assert [item.caption for item in report.items] == [f"view {n}" for n in FOUR]


def test_shards_and_named_splits_of_a_parquet_set(tmp_path):
    def shard(seeds):
        return parquet_of([{"clear": photo(seed), "hazy": DEGRADED["paler"](photo(seed))} for seed in seeds])

    files = {"data/train-00000-of-00002.parquet": shard([1, 2, 3]), "data/train-00001-of-00002.parquet": shard([4])}
    report = read(tmp_path, files | {"data/test-00000-of-00001.parquet": shard([5, 6]), "cut.parquet": BROKEN})
    assert (len(report.training), len(report.held_out)) == (4, 2)
    assert all("/hazy/" in item.input.name for item in report.items)
    assert found(report, "table")[0].files == ["cut.parquet"]


def test_a_parquet_file_that_swells_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "PARQUET_RATIO_FROM_BYTES", 10**5)
    with pytest.raises(InputError, match=r"big\.parquet would unpack to more than"):
        read(tmp_path, {"big.parquet": parquet_of([{"image": bytes(20_000)}] * 500)})


@pytest.mark.parametrize("folder", ["masked_loss", "masks", "loss_masks/5_mug", "umrisse"])
def test_a_folder_of_masks_is_not_the_subject(folder, tmp_path):
    report = read(tmp_path, named("img/5_mug/{}.png", photo) | named(folder + "/{}.png", mask), paired=False)
    assert [[item.target.name, item.mask.name] for item in report.items] == expected(
        "img/5_mug/{}.png", folder + "/{}.png"
    )


def test_photos_of_masks_are_no_masks(tmp_path):
    files = named("with_mask/{}.png", photo) | named("bare/{}.png", lambda seed: photo(seed + 10))
    assert read(tmp_path, files, paired=False).count == 8


def test_a_segmentation_set_s_masks_can_be_taken_as_inputs(tmp_path):
    files = named("images/{}.png", photo) | named("masks/{}.png", mask)
    [offer] = found(read(tmp_path, files), "unused")[0].fixes
    assert files_of(read(tmp_path, files, edits=[offer.edit])) == expected("masks/{}.png", "images/{}.png")


def test_a_captioned_picture_is_an_example_whatever_its_name(tmp_path):
    stems = ["face", "face_mask", "old_town", "old_town_sketch"]
    files = {f"{stem}.jpg": photo(n) for n, stem in enumerate(stems)} | {f"{stem}.txt": stem for stem in stems}
    report = read(tmp_path, files, paired=False)
    assert [(item.caption, item.mask) for item in report.items] == [(stem, None) for stem in stems]


def test_a_dataset_that_is_itself_a_kohya_folder(tmp_path):
    report = inspect(write(tmp_path / "20_zqx mug", named("{}.png", photo)), paired=False)
    assert {(item.repeats, item.caption) for item in report.items} == {(20, "zqx mug")}


def test_captions_that_are_not_used_are_named(tmp_path):
    files = {"1.png": photo(1), "1.caption": "used", "1.txt": "second", "9.txt": "of nothing", "README.txt": "hello"}
    report = read(tmp_path, files, paired=False)
    assert report.items[0].caption == "used"
    assert sorted(finding.files for finding in found(report, "unused")) == [["1.txt"], ["9.txt"]]


def test_an_exclusion_stays_with_its_text_when_the_table_is_reordered(studio, tmp_path):
    def table(*texts):
        return {"data.jsonl": jsonl({"image_path": "1.png", "text": text} for text in texts)}

    first, second = write(tmp_path / "a", table("x", "y") | {"1.png": photo(1)}), write(tmp_path / "b", table(*"zxy"))
    dataset = studio.datasets.create("d", "prior", [(path.name, path) for path in first.iterdir()])
    studio.datasets.edit(dataset, {"op": "exclude", "keys": ["1.png (2)"]})
    studio.datasets.add(dataset, [("data.jsonl", second / "data.jsonl")])
    recipe = get_recipe("prior")
    report = studio.datasets.report(dataset, recipe, recipe.settings(), Progress())
    assert [entry.text for entry in report.usable] == ["z", "x"]
