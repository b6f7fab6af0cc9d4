import itertools

from tqdm import std

from studio.terminal import Bar


def test_the_bar_goes_on_when_a_phase_counts_lower_than_the_last(capsys, monkeypatch):
    monkeypatch.setattr(std, "time", itertools.count(step=10).__next__)
    bar = Bar()
    bar.show("Downloading", 16_000_000, 100_000_000)
    bar.show("Training", 5, 1200)
    bar.close()
    assert "| 5/1200" in capsys.readouterr().err
