"""Adds a tiny run to the real Ollama."""

import json

import pytest

from studio import cli
from studio.errors import InputError, StudioError
from studio.runs.exports import list_exports
from studio.service import ollama_program
from studio.service.ollama import model_name
from tests.support.gguf_bases import write_base
from tests.support.ollama import SYSTEM, not_running, serving_the_studio, trained
from tests.support.running import finished
from tests.support.small import CHAT, write_rows


@pytest.fixture
def ollama(tmp_path, monkeypatch):
    with serving_the_studio(tmp_path, monkeypatch) as served:
        yield served


@pytest.fixture
def run(studio, tmp_path):
    return studio.rename(trained(studio, tmp_path), "Café Log")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["Llama", "Qwen3"])
def test_it_answers_in_ollama_as_in_the_studio(kind, studio, ollama, tmp_path):
    run = trained(studio, tmp_path, kind, steps=40)
    added = studio.add_to_ollama(run, precision="fp16").result()
    assert ollama.post("show", model=added.name)["system"] == SYSTEM
    answer = ollama.chat(added.name, [{"role": "user", "content": "Say 2?"}], 40)
    assert (
        answer["message"]["content"] == studio.apply(run, ["Say 2?"], tmp_path / "out").result()[0].read_text().strip()
    )
    assert answer["message"]["content"].startswith("Aye")
    assert answer["done_reason"] == "stop"


@pytest.mark.slow
def test_ollama_loads_a_minicpm_with_its_long_positions(studio, ollama, tmp_path):
    settings = CHAT | {"base": str(write_base(tmp_path / "base", "minicpm4")), "preview_count": 0}
    run = finished(studio.train("chat-smol", write_rows(tmp_path / "rows.jsonl"), settings))["run"]
    assert ollama.chat(studio.add_to_ollama(run).result().name, [{"role": "user", "content": "Hi"}])["eval_count"]


@pytest.mark.slow
def test_no_model_is_overwritten_unasked_and_none_is_added_twice(studio, ollama, run, capsys):
    def digest(name):
        return next(one["digest"] for one in ollama.client.get("tags").json()["models"] if one["name"] == name)

    studio.add_to_ollama(run, "theirs", precision="fp16").result()
    ollama.client.post("copy", json={"source": "theirs", "destination": "Cafe-Log"}).raise_for_status()
    theirs = digest("Cafe-Log:latest")

    first, again = (studio.add_to_ollama(run, precision="q8_0").result() for _ in range(2))
    assert (first.command, first.is_new, again.name, again.is_new) == ("ollama run cafe-log-2", True, first.name, False)
    with pytest.raises(InputError, match="another model called cafe-log"):
        studio.add_to_ollama(run, "CAFE-log:latest", precision="q8_0").result()
    assert (ollama.names(), digest("Cafe-Log:latest")) == (["Cafe-Log", "cafe-log-2", "theirs"], theirs)

    assert cli.main(["ollama", run.name, "--replace", "--precision", "q8_0", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["command"] == "ollama run cafe-log"
    assert digest("Cafe-Log:latest") != theirs


@pytest.mark.slow
def test_what_goes_wrong_with_an_export_is_told(studio, ollama, run):
    export = studio.export(run, "gguf").result()
    export.path.write_bytes(export.path.read_bytes().replace(b"llama", b"later"))
    with pytest.raises(StudioError, match="has it as cafe-log, but cannot load it"):
        studio.add_to_ollama(run).result()
    export.path.write_bytes(b"damaged")
    with pytest.raises(StudioError, match=r"^'ollama create' failed: [\w ]+"):
        studio.add_to_ollama(run).result()
    with (export.folder / "Modelfile").open("a") as modelfile:
        modelfile.write("FROM ./lost projector.gguf\n")  # no model's name, so that it could never be looked for online
    with pytest.raises(InputError, match="lost a file"):
        studio.add_to_ollama(run).result()
    assert ollama.names() == ["cafe-log"]


@pytest.mark.slow
def test_nothing_is_exported_for_an_ollama_that_cannot_take_it(studio, run, monkeypatch):
    with not_running(monkeypatch):
        with pytest.raises(StudioError, match="Ollama is not running"):
            studio.add_to_ollama(run).result()
        for name in ("--help", "my model", "host/name"):
            with pytest.raises(InputError, match="cannot call a model"):
                studio.add_to_ollama(run, name)
        monkeypatch.setattr(ollama_program, "find", lambda: None)
        with pytest.raises(InputError, match="not installed"):
            studio.add_to_ollama(run)
    assert [export.format for export in list_exports(run)] == ["peft"]


def test_a_run_without_a_gguf_is_refused(studio, toy, monkeypatch):
    monkeypatch.setattr(ollama_program, "find", lambda: None)
    with pytest.raises(InputError, match="Ollama needs a GGUF file"):
        studio.add_to_ollama(finished(studio.train("toy"))["run"])


@pytest.mark.parametrize(
    ("run", "name"),
    [("Support-Log.v2", "support-log.v2"), ("_Größe-é", "gro-e-e"), ("客服", "diptych"), ("客服-2", "2")],
)
def test_a_run_gives_a_name_that_ollama_takes(run, name):
    assert model_name(run) == name
