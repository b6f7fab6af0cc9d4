from hypothesis import given
from hypothesis import strategies as st

from studio.data.pictures.names import fold, parse
from studio.data.pictures.pairing import pair_names
from tests.support.pictures import found, inspect, pair, write


def paired(*names):
    matches, rest = pair_names(map(parse, names))
    return sorted((match.input.name, match.target.name) for match in matches), sorted(name.name for name in rest)


def test_case_and_unicode_spelling_do_not_matter():
    assert paired("input/IMG_1.JPG", "target/img_1.png") == ([("input/IMG_1.JPG", "target/img_1.png")], [])
    assert paired("IMG_1.JPG", "img_1.png") == ([("img_1.png", "IMG_1.JPG")], [])
    assert paired("input/cafe\u0301.png", "target/caf\u00e9.png")[1] == []


def test_nothing_is_matched_by_a_prefix():
    pairs, rest = paired("input/image_1.png", "input/image_10.png", "target/image_1_12.png", "target/image_10.png")
    assert pairs == [("input/image_10.png", "target/image_10.png")]
    assert rest == ["input/image_1.png", "target/image_1_12.png"]


def test_folders_outrank_letters_in_names_and_subfolders():
    names = [f"{side}/{stem}.png" for side in ("input", "target") for stem in ("house_a", "house_b", "a/1", "b/1")]
    pairs, rest = paired(*names)
    assert not rest
    assert all(a.replace("input", "target") == b for a, b in pairs)


def test_orphans_of_different_projects_are_not_paired():
    complete = [f"{project}/{side}/0.png" for project in "pq" for side in ("input", "target")]
    assert paired(*complete, "p/input/1.png", "q/target/1.png")[1] == ["p/input/1.png", "q/target/1.png"]


def test_the_drop_zone_outranks_the_folder_s_name():
    assert paired("_input/images/1.png", "_target/source/1.png")[0] == [("_input/images/1.png", "_target/source/1.png")]


def test_a_near_miss_is_reported_with_its_match(tmp_path):
    # Different buildings, so that only the names can suggest it.
    report = inspect(write(tmp_path, {"input/img01.png": pair(0)[0], "target/img01_.png": pair(4)[1]}))
    [orphan] = found(report, "orphan")
    assert (report.count, orphan.files) == (0, ["input/img01.png", "target/img01_.png"])
    assert inspect(tmp_path, edits=[orphan.fixes[0].edit]).count == 1


def test_unrelated_names_are_proposed_by_content_and_not_paired_unasked(tmp_path):
    numbers = [4412, 12, 977, 3001, 50]
    files = {f"sketch{i}.png": pair(i)[0] for i in range(5)} | {
        f"IMG_{n}.jpg": pair(i)[1] for i, n in enumerate(numbers)
    }
    report = inspect(write(tmp_path, files))
    assert report.count == 0

    confirmed = inspect(tmp_path, edits=[found(report, "proposal")[0].fixes[0].edit])

    assert sorted(item.files for item in confirmed.items) == [
        [f"sketch{i}.png", f"IMG_{n}.jpg"] for i, n in enumerate(numbers)
    ]


pieces = st.sampled_from(
    ["1", "10", "a", "B", "x", "input", "target", "_", "-", " ", "é", "图", ".", "/", "images/", "3_k/"]
)
any_names = st.sets(
    st.builds(lambda p, s: "".join(p) + s, st.lists(pieces, min_size=1, max_size=5), st.sampled_from([".png", ".JPG"])),
    max_size=14,
)


@given(any_names, st.randoms())
def test_each_file_is_used_once_or_reported_whatever_the_order(names, random):
    pairs, rest = paired(*names)
    assert sorted([name for both in pairs for name in both] + rest) == sorted(names)
    assert paired(*random.sample(sorted(names), len(names))) == (pairs, rest)


@given(
    st.lists(st.text("abAB01_- é图", min_size=1, max_size=6), min_size=1, max_size=10, unique_by=fold),
    st.sampled_from(
        [("input/{}.png", "target/{}.jpg"), ("{}_input.png", "{}_target.png"), ("{}-condlabel.png", "{}.jpg")]
    ),
)
def test_any_stems_pair_with_their_own_partners(stems, layout):
    expected = sorted((layout[0].format(stem), layout[1].format(stem)) for stem in stems)
    assert paired(*(name for both in expected for name in both)) == (expected, [])
