import json
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from studio.data.corpus import tokens
from studio.models.quantum.model import Config, QuantumLM, attend, phases, turned
from studio.models.quantum.probes import measures
from tests.support.running import command, finished, open_task, result, trained
from tests.support.small import QUANTUM


def model(attention="quantum", layers=2):
    torch.manual_seed(0)
    return QuantumLM(Config(30, 16, layers, 2, 32, 12, attention)).eval()


@pytest.mark.parametrize("attention", ["quantum", "standard"])
def test_a_later_token_never_changes_an_earlier_logit(attention):
    network, ids = model(attention), torch.arange(12)[None]
    for place in range(12):
        changed = network(ids.index_fill(1, torch.tensor(place), 29))
        assert torch.equal(changed[:, :place], network(ids)[:, :place])
        assert not torch.equal(changed[:, -1], network(ids)[:, -1])


def test_fused_attention_and_its_gradients_match_plain_complex_arithmetic():
    torch.manual_seed(0)
    inputs, by = [torch.randn(2, 3, 7, 8, requires_grad=True) for _ in range(3)], phases(0, 7, 4, "cpu")
    fused = attend(turned(inputs[0], by), turned(inputs[1], by), inputs[2], gated=True)

    q, k, v = (torch.complex(x[..., 0::2], x[..., 1::2]) for x in inputs)
    turn = torch.exp(1j * torch.arange(7)[:, None] * 1000 ** -(torch.arange(4) / 4))
    overlaps = ((q * turn) @ (k * turn).conj().mT).real / math.sqrt(2 * 4)
    z = (overlaps + torch.full((7, 7), -math.inf).triu(1)).softmax(-1).to(v.dtype) @ v
    plain = torch.view_as_real(z * 2 * torch.sigmoid(z.abs() ** 2)).flatten(-2)

    pull = torch.randn_like(plain)
    torch.testing.assert_close(fused, plain)
    torch.testing.assert_close(
        *(torch.autograd.grad(out, inputs, pull) for out in (fused, plain)), atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize(
    ("values", "known"),
    [
        ([[1, 1j], [2, 2j]], (1, 0.5, 0, 1)),  # one state, in phase
        ([[1, 0], [1j, 0]], (0.5, 0, 0, 1)),  # a quarter turn apart: what random phases give
        ([[1, 0], [-1, 0]], (0, -0.5, 0, 0)),  # they cancel, and leave no state
        ([[1, 0], [0, 1j]], (1, 0.5, 1, 0.5)),  # orthogonal: one bit
    ],
)
def test_each_measure_takes_its_known_value(values, known):
    found = measures(torch.tensor([[0.5, 0.5]]), torch.tensor(values, dtype=torch.complex64))
    assert [float(value) for value in found.values()] == pytest.approx(known, abs=1e-5)


def test_the_control_has_as_many_parameters_and_the_cache_changes_nothing():
    assert [p.shape for p in model().parameters()] == [p.shape for p in model("standard").parameters()]
    # One layer sees exactly its window, so it can be checked beyond the trained length too.
    for network, count in ((model(), 12), (model(layers=1), 20)):
        ids, cache = torch.arange(count)[None], [None, None]
        network(ids[:, :5], cache)
        cached = [network(ids[:, at : at + 1], cache, at) for at in range(5, count)][-1]
        torch.testing.assert_close(cached[:, -1], network(ids[:, -12:])[:, -1], atol=1e-4, rtol=1e-4)


@pytest.mark.slow
def test_it_learns_its_measures_move_and_it_writes_and_its_export_starts_another_run(studio, tmp_path):
    summary = finished(studio.train("quantum-lm-small", None, QUANTUM | {"steps": 100, "lr": 0.01, "log_every": 5}))
    before, after, run = summary["baseline"], summary["metrics"], studio.run(summary["run"])
    assert after["val_loss"] < 0.65 * before["val_loss"]
    assert after["bits_per_byte"] == pytest.approx(after["val_loss"] / math.log(2), rel=0.01)
    first, *_, last = (row for row in run.metrics.rows("train") if "coherence/1" in row)
    assert (first["step"], last["step"]) == (5, 100)
    for name in ("coherence", "interference", "entanglement", "fidelity"):
        assert max(abs(first[f"{name}/{layer}"] - last[f"{name}/{layer}"]) for layer in (1, 2)) > 0.02

    one, two = (studio.apply(run, ["Once"], tmp_path, {"seed": 1, "max_tokens": 30}) for _ in range(2))
    assert one.result()[0].read_text() == two.result()[0].read_text() == one.text != ""

    again = finished(
        studio.train("quantum-lm-small", None, {"init_from": summary["exports"]["safetensors"], "steps": 1})
    )
    assert again["baseline"]["val_loss"] == pytest.approx(after["val_loss"])


def test_the_last_tenth_of_one_book_is_held_out_unseen_and_padding_never_counts(studio, tmp_path):
    (book := tmp_path / "book.txt").write_text("déjà vu " * 90 + "Ω" * 80, "utf-16")
    run = trained(studio, "quantum-lm-small", book, QUANTUM | {"steps": 1})
    task = open_task(studio, run)
    assert [len(sequence) - 1 for sequence in task.training] == [64] * 11 + [16]
    assert {token for sequence in task.held_out for token in sequence[1:].tolist()} == {1}
    together, *alone = (
        task.loss(task._padded(rows)) for rows in (task.training[-2:], task.training[-2:-1], task.training[-1:])
    )
    assert together.count == 80
    torch.testing.assert_close(together.total, alone[0].total + alone[1].total)
    assert studio.plan("quantum-lm-small", book, QUANTUM).trainable_parameters == sum(
        w.numel() for w in result(run).values()
    )


@pytest.mark.parametrize("word", ["sea", "sky", "sun", "sand"])
def test_a_book_is_never_held_out_to_train_on_a_note(word, studio, tmp_path):
    (tmp_path / "book.txt").write_text(f"{word} " * 2000)
    (tmp_path / "note.txt").write_text("a few words on the side")
    report = studio.plan("quantum-lm-small", tmp_path).report
    assert sum(len(one.text) for one in report.held_out) == pytest.approx(len(f"{word} ") * 200, rel=0.05)


def test_scraps_and_bad_rows_are_named(tmp_path):
    rows = [{"text": "A long enough story about the sea, the sky and a boat."}, {"text": "Hi"}, {"title": "None"}]
    (tmp_path / "books.json").write_text(json.dumps(rows))
    _, report = command("inspect", tmp_path, "--recipe", "quantum-lm")
    found = [(f["kind"], f["message"].count("record")) for f in report["findings"]]
    assert found == [("bad-row", 1), ("too-short", 1), ("unused-field", 0)]
    assert (tokens.cuts(138, 64), tokens.cuts(139, 64)[-1]) == ([(0, 64), (64, 64)], (128, 11))


@given(st.text(st.characters(exclude_categories=["Cs"])) | st.just("<|end|> x" * 2000))
def test_any_text_survives_the_tokenizers(text):
    for tokenizer in (
        tokens.train_tokenizer(["other words"], "bpe", 300),
        tokens.train_tokenizer([text], "characters", 999),
    ):
        ids = tokens.encode(tokenizer, text).tolist()
        assert tokenizer.decode(ids) == text
        assert sum(map(tokens.token_bytes(tokenizer).__getitem__, ids)) == len(text.encode())
