import pytest
from PIL import Image

from studio.data.objects import fonts
from studio.data.objects.draw import drawn
from studio.data.objects.model import Instance


def keyed(name):
    return drawn(Image.new("RGB", (400, 100)), [Instance(name, (1, 1, 9, 9))], [name], 400).tobytes()


@pytest.mark.skipif(not any(map(fonts._installed, fonts.SYSTEM_FONTS)), reason="needs a font of the system's")
@pytest.mark.parametrize(("one", "other"), [("болт", "винт"), ("clé", "clè"), ("βίδα", "ρόδα")])
def test_names_of_the_same_length_are_not_the_same_boxes(one, other):
    assert keyed(one) != keyed(other)


def test_a_name_that_no_font_has_loses_its_accents_or_gives_way_to_its_number(monkeypatch):
    assert keyed("\u0378") == keyed("class 1:")  # Unicode has not assigned it
    monkeypatch.setattr(fonts, "SYSTEM_FONTS", ("absent.ttf",))
    assert (keyed("pièce"), keyed("螺栓")) == (keyed("piece"), keyed("class 1:"))
