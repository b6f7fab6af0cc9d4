import pytest
from hypothesis import given
from hypothesis import strategies as st

from studio.data.pictures.caption_words import counts, with_tag_renamed, with_word_renamed
from tests.support import pictures


@pytest.mark.parametrize(
    ("caption", "word", "text", "wanted"),
    [
        ("A Cat on a catwalk", "cat", "dog", "A dog on a catwalk"),
        ("red, cat, tall", "cat", "", "red, tall"),
        ("the cat's hat", "cat", "", "the hat"),
        ("[trigger] trigger", "trigger", "gun", "[trigger] gun"),
        ("a c.t cat", "c.t", r"\1", r"a \1 cat"),
    ],
)
def test_only_a_whole_word_is_renamed(caption, word, text, wanted):
    assert with_word_renamed(caption, word, text) == wanted


@given(st.lists(st.sampled_from(["red", "red car", "car", "1,000 cars"]), min_size=1, unique=True), st.data())
def test_renaming_a_tag_leaves_the_others_in_their_order(tags, data):
    old = data.draw(st.sampled_from(tags))
    assert with_tag_renamed(", ".join(tags), old.upper(), "new") == ", ".join("new" if t == old else t for t in tags)
    assert with_tag_renamed(", ".join(tags), old, "") == ", ".join(t for t in tags if t != old)


def test_a_word_counts_once_for_each_picture(tmp_path):
    files = {f"{n}.png": pictures.pair(n, 64)[1] for n in range(2)} | {"0.txt": "a Red car, red", "1.txt": "red, sky"}
    items = pictures.inspect(pictures.write(tmp_path, files), paired=False, resolution=64).items
    assert counts(items, tags=False) == [("red", 2), ("car", 1), ("sky", 1)]
    assert counts(items, tags=True) == [("red", 2), ("a red car", 1), ("sky", 1)]
