import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageFilter

from studio.data.pictures import measure
from studio.data.pictures.split import split
from studio.data.report import SEVERITIES
from tests.support.pictures import distance, found, inspect, pair, pair_files, problems, write
from tests.support.running import command


def moved(image, right=0.0, down=0.0, scale=1.0):
    padded = Image.fromarray(np.pad(np.asarray(image), ((64, 64), (64, 64), (0, 0)), mode="edge"))
    left, top = (64 + 128 * (0.5 - (0.5 + shift) / scale) for shift in (right, down))
    return padded.resize(image.size, box=(left, top, left + 128 / scale, top + 128 / scale))


def mended(folder, *findings):
    return inspect(folder, edits=[finding.fixes[0].edit for finding in findings])


def test_clean_pairs_raise_no_alarm(tmp_path):
    assert inspect(write(tmp_path, pair_files(24))).findings == []


def test_exchanged_targets_name_the_better_partner_and_are_mended(tmp_path):
    report = inspect(write(tmp_path, pair_files(8) | {"2_target.png": pair(5)[1], "5_target.png": pair(2)[1]}))
    first, second = problems(report)
    assert (first.kind, first.files[0], second.files[0]) == ("wrong-partner", "2_input.png", "5_input.png")
    assert "fit 5_target.png" in first.message

    after = mended(tmp_path, first)

    assert (after.count, problems(after)) == (8, [])
    assert ["2_input.png", "5_target.png"] in [item.files for item in after.items]


@pytest.mark.parametrize(("right", "down", "scale"), [(0.05, 0, 1), (-0.04, 0.06, 1), (0, 0, 1.12), (0.05, 0, 0.91)])
def test_a_shift_and_a_scale_are_measured_and_mended(right, down, scale, tmp_path):
    [finding] = problems(
        inspect(write(tmp_path, pair_files(4) | {"1_target.png": moved(pair(1)[1], right, down, scale)}))
    )
    assert (finding.kind, finding.files) == ("misaligned", ["1_input.png", "1_target.png"])
    assert [*finding.measures["shift"], finding.measures["scale"]] == pytest.approx([right, down, scale], abs=0.016)

    after = mended(tmp_path, finding)

    assert not problems(after)
    assert distance(after.items[1].input.load(), moved(pair(1)[0], right, down, scale)) < 6


def test_a_doubted_pair_is_not_chosen_as_proof(tmp_path):
    report = inspect(write(tmp_path, pair_files(8) | {"2_target.png": pair(5)[1], "5_target.png": pair(2)[1]}))
    assert [item.id for item in split(report.usable, 6)[0]] == ["2", "5"]


def test_a_sketch_without_its_render_is_not_made_a_target(tmp_path):
    files = pair_files(2) | {"7_input.png": pair(7)[0], "9_target.png": pair(9)[1]}
    report = inspect(write(tmp_path, files), edits=[{"op": "derive", "kind": "edges"}])
    assert [item.target.name for item in report.items] == ["0_target.png", "1_target.png", "9_target.png"]
    assert found(report, "orphan")[0].files == ["7_input.png"]


def test_a_target_that_belongs_to_nobody_is_doubted(tmp_path):
    [finding] = problems(inspect(write(tmp_path, pair_files(8) | {"3_target.png": pair(40)[1]})))
    assert "3_target.png" in finding.files


def test_pairs_that_share_no_edges_by_design_are_left_alone(tmp_path):
    noise = np.random.default_rng(0).integers(0, 255, (8, 16, 16, 3), np.uint8)
    files = pair_files(8) | {f"{i}_input.png": Image.fromarray(noise[i]).resize((128, 128)) for i in range(8)}
    assert not problems(inspect(write(tmp_path, files)))


def test_one_pair_the_wrong_way_round_is_found(tmp_path):
    [finding] = problems(
        inspect(write(tmp_path, pair_files(6) | {"4_input.png": pair(4)[1], "4_target.png": pair(4)[0]}))
    )
    assert (finding.kind, finding.files[0]) == ("swapped", "4_input.png")
    assert not problems(mended(tmp_path, finding))


@pytest.mark.parametrize(
    ("kind", "name", "make"),
    [
        ("blank", "1_input.png", lambda: Image.new("RGB", (128, 128), "white")),
        ("identical", "1_input.png", lambda: pair(1)[1]),
        ("shape", "1_input.png", lambda: pair(1)[0].resize((128, 96))),
    ],
)
def test_a_flaw_in_one_pair_is_found(kind, name, make, tmp_path):
    [finding] = problems(inspect(write(tmp_path, pair_files(3) | {name: make()})))
    assert (finding.kind, finding.files[0][0]) == (kind, "1")


def test_a_slightly_blurred_input_is_not_called_identical(tmp_path):
    files = {"0_input.png": pair(0)[1].filter(ImageFilter.GaussianBlur(1)), "0_target.png": pair(0)[1]}
    assert not problems(inspect(write(tmp_path, files)))


def test_sizes_crops_and_captions_are_checked_and_sorted_worst_first(tmp_path):
    strip = {
        f"s_{role}.png": image.resize((1600, 160)) for role, image in zip(("input", "target"), pair(7), strict=True)
    }
    report = inspect(write(tmp_path, pair_files(2) | strip | {"bad.png": b"x"}), resolution=1024)
    assert len(found(report, "too-small")[0].files) == 3
    assert found(report, "heavy-crop")[0].files == found(report, "missing-caption")[0].files == ["s_target.png"]
    ranks = [SEVERITIES.index(finding.severity) for finding in report.findings]
    assert ranks == sorted(ranks)
    assert set(ranks) == {0, 1, 2}


def test_duplicates_are_found_and_never_parted_by_the_split(tmp_path):
    def near(image):
        return ImageEnhance.Brightness(image.resize((200, 200), box=(1, 1, 127, 127))).enhance(0.92)

    copies = {
        "copy_input.png": pair(0)[0],
        "copy_target.png": pair(0)[1],
        "near_input.jpg": near(pair(1)[0]),
        "near_target.jpg": near(pair(1)[1]),
    }
    variation = {"night_input.png": pair(2)[0], "night_target.png": pair(2)[1].convert("L")}
    report = inspect(write(tmp_path, pair_files(6) | copies | variation))

    said = sorted(finding.message for finding in found(report, "duplicate"))
    assert [word for message in said for word in ("exact", "near dup") if word in message][:2] == ["exact", "near dup"]
    for wanted in range(1, 9):
        training, held = split(report.usable, wanted)
        ids = {item.id for item in held}
        assert training
        assert held
        assert all((a in ids) == (b in ids) for a, b in (("0", "copy"), ("1", "near"), ("2", "night")))
    assert mended(tmp_path, *(f for f in found(report, "duplicate") if f.fixes)).count <= 7


def test_a_second_inspection_measures_only_what_changed(tmp_path, monkeypatch):
    data, decoded = write(tmp_path / "d", pair_files(3)), []
    real = measure.decode
    monkeypatch.setattr(measure, "decode", lambda path, *rest: decoded.append(path.name) or real(path, *rest))
    first = command("inspect", data)
    assert len(decoded) == 6
    assert (command("inspect", data), len(decoded)) == (first, 6)

    write(data, {"1_target.png": Image.new("RGB", (128, 128))})

    assert "blank" in [finding["kind"] for finding in command("inspect", data)[1]["findings"]]
    assert decoded[6:] == ["1_target.png"]


def test_a_damaged_measurement_cache_only_costs_time(tmp_path, home):
    data = write(tmp_path / "d", pair_files(2))
    first = command("inspect", data)
    (home / "cache" / "measurements.sqlite").write_bytes(b"rubbish" * 1000)
    assert command("inspect", data) == first
