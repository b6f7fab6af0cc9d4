import pytest
from playwright.sync_api import expect

from studio.service import ollama_program
from tests.support.ollama import not_running, serving_the_studio, trained

pytestmark = [pytest.mark.browser, pytest.mark.slow]


def test_one_button_adds_the_model_to_ollama(studio, address, visit, tmp_path, monkeypatch):
    run = trained(studio, tmp_path)
    with not_running(monkeypatch):
        (user := visit(address)).tab("Use")
        user.press("Add to Ollama")
        expect(user.see("#toasts")).to_contain_text("Ollama is not running")

    with serving_the_studio(tmp_path, monkeypatch) as ollama:
        user.press("Add to Ollama")
        expect(user.see("[data-key=in-ollama]")).to_contain_text(f"ollama run {run.name}")
        expect(user.button("Add to Ollama")).to_have_count(1)
        user.see("[data-format=gguf]").get_by_role("button", name="Add to Ollama").click()
        expect(user.see("[data-key=in-ollama]")).to_contain_text("already in Ollama")
        assert ollama.names() == [run.name]

    monkeypatch.setattr(ollama_program, "find", lambda: None)
    expect(user.button("Add to Ollama")).to_have_count(0)
