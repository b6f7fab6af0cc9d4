"""A tiny random captioner of SmolVLM's real classes, and a stand-in whose words the tests can foresee."""

from studio.models.captioning import captioner
from studio.models.libraries import transformers
from studio.service.self_test.other_models import seeing


def tiny_captioner(folder):
    transformers.set_seed(0)
    for part in seeing():
        part.save_pretrained(folder)
    return str(folder)


def stand_in(monkeypatch, before=lambda number, progress: None):
    """It names the width of each picture that it is shown. Returns the list of the requests that it got."""
    asked = []

    class Widths:
        def __init__(self, *_):
            pass

        def caption(self, pictures, request, progress):
            before(len(asked), progress)
            progress.check()
            asked.append(request)
            return "a house of " + " and ".join(str(picture.width) for picture in pictures)

    monkeypatch.setattr(captioner, "Captioner", Widths)
    return asked
