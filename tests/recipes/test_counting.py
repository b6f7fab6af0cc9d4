import csv
from collections import Counter

import numpy as np
import pytest
import torch

from benchmarks.corrections import corrected
from studio.data.objects.model import IGNORED, Instance
from studio.files import read_csv
from studio.models.detection.detector import Found
from studio.models.detection.standalone.counting import Tile, joined
from studio.recipes.detect.counting import choose_confidences
from studio.recipes.detect.disputes import Compared, find_disputes
from studio.recipes.detect.regions import is_narrow
from studio.recipes.detect.scoring import Judged, score
from studio.recipes.detect.showing import write_results
from studio.service.proposing import doubt


def at(place, label="a", score=1.0, **more):
    return Instance(label, (20 * place, 0, 20 * place + 10, 10), score=score, **more)


def judged(truth, found):
    boxes, scores = torch.tensor([one.box for one in found]).float(), torch.tensor([one.score for one in found])
    return Judged((400, 10), truth, Found(boxes, scores, torch.tensor(["abc".index(one.label) for one in found])))


def test_each_class_gets_the_middle_of_the_confidences_that_count_it_best():
    found = [at(0, "a", 0.905), at(1, "a", 0.805), at(2, "a", 0.595), at(3, "b", 0.305), at(4, "b", 0.095)]
    photo = judged([at(0), at(1), at(3, "b")], [*found, at(5, "c", 0.7)])
    chosen = choose_confidences([photo], "abc")
    assert chosen == {"a": 0.7, "b": 0.2, "c": 0.45}
    own, fixed = score([photo], "abc", chosen), score([photo], "abc", 0.4)
    assert own.photo_counts == {"a": [(2, 2)], "b": [(1, 1)], "c": [(0, 1)]}
    assert [s.figures[f"count_error/{name}"] for s in (own, fixed) for name in "ab"] == [0, 0, 0.5, 1]


def test_miscounts_in_two_photos_do_not_cancel_and_what_lies_in_an_ignored_region_is_no_miscount():
    sure = [at(0, score=0.9), at(1, score=0.9)]
    over = judged([at(0), at(1)], [*sure, at(2, score=0.6), at(3, score=0.6)])
    under = judged([at(0), at(1), at(2), at(3)], [*sure, at(2, score=0.3)])
    assert 0.6 < choose_confidences([over, under], "a")["a"] < 0.9
    ignoring = judged([at(0), at(1), Instance(IGNORED, (35, 0, 80, 10), crowd=True)], [*sure, at(2, score=0.6)])
    assert choose_confidences([ignoring, under], "a")["a"] < 0.3


def test_a_wrong_class_a_stray_label_and_a_missing_one_are_disputed_in_that_order():
    good = [at(n, "ab"[n % 2]) for n in range(8)]
    labels = [*good, at(8, "a"), at(9, "a"), at(12, IGNORED, crowd=True), at(13, "c"), at(14, "c")]
    found = [at(n, "ab"[n % 2], 0.8) for n in range(8)]
    found += [at(8, "b", 0.8), at(10, "a", 0.6), at(11, "a", 0.3), at(12, "a", 0.9)]
    disputes = find_disputes([Compared("p", labels, found)], dict.fromkeys("abc", 0.5))
    assert [(one.kind, one.box[0] / 20, one.instead) for one in disputes] == [
        ("class", 8, "b"),
        ("unseen", 9, ""),
        ("unlabelled", 10, ""),
    ]


def test_a_photo_of_close_calls_or_of_nothing_is_less_sure_than_a_clear_one():
    clear, close = ([at(n, score=value) for n in range(9)] for value in (0.8, 0.42))
    assert doubt(clear, {"a": 0.4}) < doubt(close, {"a": 0.4}) < doubt([], {"a": 0.4}) == 1


def test_the_csv_gives_each_objects_size(tmp_path):
    ring = Instance("a", (10, 10, 50, 30), [[10, 10, 50, 10, 50, 30, 10, 30], [20, 15, 40, 15, 40, 25, 20, 25]])
    _, objects, _ = write_results(tmp_path, [("p.jpg", (60, 60), [ring, Instance("a", (0, 0, 4, 2.5))])], ["a"])
    rows = csv.DictReader(objects.read_text("utf-8-sig").splitlines())
    assert [[float(row[key]) for key in ("width", "height", "area")] for row in rows] == [[40, 20, 600], [4, 2.5, 10]]


@pytest.mark.parametrize(("least", "moved"), [(0.5, 1), (0.7, 2)])
def test_the_benchmark_counts_every_kind_of_correction(least, moved):
    proposals = [at(0), at(1, "b"), at(2).moved(1, 1, 5), at(3).moved(1, 1, 2), at(3).moved(1, 1, -3), at(9)]
    labels, work = corrected(proposals, [at(n) for n in range(5)], least)
    assert work == Counter(drawn=1, deleted=2, renamed=1, moved=moved)
    assert [one.box[0] for one in labels] == [0, 20, 40, 62 if least == 0.5 else 60, 80]


def test_a_label_with_another_classs_size_is_disputed_though_the_model_has_learnt_it():
    def photo(*lengths):
        labels = [Instance(name, (200 * n, 0, 200 * n + side, side)) for n, (name, side) in enumerate(lengths)]
        return [Compared("p", labels, labels)]

    small, large, least = [("a", 10)] * 5, [("b", 100)] * 2, dict.fromkeys("ab", 0.5)
    [slip] = find_disputes(photo(*small, *large, ("a", 90)), least)
    assert (slip.kind, slip.box[0], slip.instead) == ("size", 1400, "b")
    assert find_disputes(photo(*small, *large, ("a", 40)), least) == []
    assert find_disputes(photo(*(("a", side) for side in (5, 10, 20, 40, 90)), *large), least) == []


def test_a_weak_box_inside_or_round_a_sure_one_of_its_class_is_the_same_object():
    found = [
        ((20, 20, 80, 80), 0.9, 0),
        ((30, 30, 50, 50), 0.2, 0),
        ((0, 0, 100, 100), 0.2, 0),
        ((50, 50, 70, 70), 0.2, 1),
        ((55, 25, 75, 45), 0.8, 0),
        ((70, 20, 99, 80), 0.2, 0),
    ]
    tile = Tile((0, 0), (0, 0, 100, 100), *map(np.array, zip(*found, strict=True)))
    assert joined([tile], (100, 100))[1].tolist() == [0, 3, 4, 5]


@pytest.mark.parametrize(
    ("region", "narrow"), [((0, 0, 45, 50), False), ((0, 0, 35, 50), True), ((10, 0, 55, 50), True)]
)
def test_a_region_is_narrow_by_the_edges_that_lie_inside_the_photo(region, narrow):
    assert is_narrow(region, (100, 50), 0.2) == narrow


def test_the_table_on_screen_has_the_names_as_they_were_given(tmp_path):
    names = ["=1+1", "'quoted", "'", "-"]
    counts, *_ = write_results(tmp_path, [("@home.jpg", (9, 9), [])], names)
    assert read_csv(counts) == [["photo", *names, "total"], ["@home.jpg", *"00000"]]
    assert '"\'=1+1"' in counts.read_text("utf-8")
