"""Which of some new pictures go together, for a run that reads several inputs."""

import pytest

from studio.data.pictures.input_sets import match_inputs, sort_inputs
from studio.data.pictures.names import parse

TWO = (False, True)


def pngs(stems):
    return [f"{stem}.png" for stem in stems.split()]


def sets(stems, references=TWO, main=1):
    by_number = sort_inputs(pngs(stems), references, main, by_endings=True).by_number
    columns = [match_inputs(by_number[main], by_number[number]) for number in sorted(by_number) if number != main]
    found = ([one.name, *(name for column in columns for name in column[one.name])] for one in by_number[main])
    return sorted("+".join(names).replace(".png", "") for names in found)


@pytest.mark.parametrize(
    ("stems", "expected"),
    [
        ("control1/a control1/b control2/b control2/a", "control1/a+control2/a control1/b+control2/b"),
        ("set/control1/a set/control2/a set/target/a", "set/control1/a+set/control2/a"),
        ("control0/a control1/a images/a", "control0/a+control1/a"),
        ("input/a input/b reference/oak", "input/a+reference/oak input/b+reference/oak"),
        ("control/a control1/a", "control/a+control1/a"),
        ("x_0 x_1 y_0 y_1", "x_0+x_1 y_0+y_1"),
        ("control1_x control2_x control1_y control2_y", "control1_x+control2_x control1_y+control2_y"),
        ("style/x_0 style/x_1", "style/x_0+style/x_1"),
        ("style/input/x style/ref/oak", "style/input/x+style/ref/oak"),
        ("x x_0 x_1", "x_0+x_1"),
        ("x_input x_input2 x_target y_input y_input2", "x_input+x_input2 y_input+y_input2"),
        ("x y x_ref y_ref", "x+x_ref y+y_ref"),
        ("x_sketch y_sketch material", "x_sketch+material y_sketch+material"),
        ("x y oak_ref", "x+oak_ref y+oak_ref"),
        ("x y x_ref", "x+x_ref y"),
        ("input1 input2", "input1+input2"),
        ("n/1 n/2 n/ref s/1 s/ref", "n/1+n/ref n/2+n/ref s/1+s/ref"),
        ("n/control1/1 n/control2/1 n/control2/2 s/control1/2", "n/control1/1+n/control2/1 s/control1/2"),
        ("control1/h_a control1/h_b control2/h_b control2/h_a", "control1/h_a+control2/h_a control1/h_b+control2/h_b"),
    ],
)
def test_inputs_are_told_apart_and_matched_as_in_a_dataset(stems, expected):
    assert sets(stems) == expected.split()


@pytest.mark.parametrize(
    "stems",
    [
        "house_1 house_2",
        "frame_0 frame_1 frame_2",
        "input1 input2 input3",
        "control2/a control2/b",
        "a_sketch b render_1",
        "oak_ref",
    ],
)
def test_an_ordinary_batch_is_not_taken_for_several_inputs(stems):
    assert sets(stems) == sorted(stems.split())


def test_a_picture_named_as_a_reference_takes_the_place_of_the_runs_reference():
    assert sets("x x_ref", (True, False), main=2) == ["x+x_ref"]
    assert [*sort_inputs(pngs("x x_ref"), (False, False, True), 1, True).by_number] == [3, 1]


@pytest.mark.parametrize(
    ("leading", "column", "expected"),
    [
        ("a_room b_room", "b_chair a_chair", ["a_chair", "b_chair"]),
        ("n/1 s/1", "s/1 n/1", ["n/1", "s/1"]),
        ("A Café", "a Cafe\u0301", ["a", "Cafe\u0301"]),
        ("a b", "oak/a ash/a", ["oak/a ash/a", ""]),
    ],
)
def test_a_folder_of_its_own_is_matched_by_name(leading, column, expected):
    found = match_inputs([*map(parse, pngs(leading))], [*map(parse, pngs(column))])
    assert [*found.values()] == [*map(pngs, expected)]
