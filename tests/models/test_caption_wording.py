import pytest
from hypothesis import given
from hypothesis import strategies as st

from studio.errors import InputError
from studio.models.captioning.defaults import LARGE, SMALL, default_for
from studio.models.captioning.wording import PURPOSES, Request


@pytest.mark.parametrize(
    ("asked", "answer", "ended", "caption"),
    [
        ({}, " a red house. In this image we can see a tree. It rains.", True, "a red house. A tree"),
        ({}, "In this image, we can see a **house** on St. John's Road.", True, "a house on St. John's Road"),
        ({}, " a house. There is a tree that", False, "a house"),
        ({}, " a house, a tree, a ca", False, "a house, a tree"),
        ({}, "<think>Hm.</think> a house.", True, "a house"),
        ({"purpose": "style"}, " a black and white drawing of a house.", True, "a house"),
        ({"purpose": "subject"}, " a drawing of a dog.", True, "a drawing of a dog"),
        ({"purpose": "instruction"}, ' "Make it night."', True, "Make it night"),
        ({"style": "tags"}, " Window, a door, window, keywords, and the sky.", True, "window, door, sky"),
        ({"style": "tags"}, "\n1. window\n2. door\n3. ba", False, "window, door"),
        ({"style": "question", "question": "Of what?"}, "Brick. Stone. Wood.", True, "Brick. Stone. Wood"),
    ],
)
def test_an_answer_becomes_a_caption(asked, answer, ended, caption):
    assert Request(**asked).caption(answer, ended) == caption


@given(
    st.lists(st.sampled_from(["We can see", "a", ".", ",", "\n", " ", '"', "*", "é", "1."]) | st.text(max_size=3)),
    st.sampled_from([Request(), Request("tags"), Request(purpose="style"), Request("question", question="Why?")]),
    st.booleans(),
)
def test_any_answer_gives_one_line(words, asked, ended):
    assert len(asked.caption(" ".join(words), ended).splitlines()) <= 1


def test_each_purpose_asks_something_else():
    assert len({Request(purpose=purpose).prompt for purpose in PURPOSES}) == len(PURPOSES)


@pytest.mark.parametrize(
    ("asked", "said"),
    [
        ({"style": "poem"}, "one of sentence, tags, question"),
        ({"style": "question", "question": " "}, "Type the question"),
        ({"style": "tags", "question": "Why?"}, "goes with the style 'question'"),
        ({"style": "tags", "purpose": "instruction"}, "cannot be written as tags"),
    ],
)
def test_a_request_that_contradicts_itself_is_refused(asked, said):
    with pytest.raises(InputError, match=said):
        Request(**asked)


def test_only_a_card_with_room_gets_the_large_model():
    assert [default_for("cpu", 64e9), default_for("cuda", 4e9), default_for("cuda", 8e9)] == [SMALL, SMALL, LARGE]
