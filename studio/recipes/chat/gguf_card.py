"""What the card of a GGUF says about using it."""

from studio.models.model_card import code_block


def how_to_use(run: str, file: str, system: str) -> list[str]:
    lines = []
    if system:
        lines += ["It was trained under this system prompt, which it uses unless you give it another:", ""]
        lines += code_block(system, "text")
    lines += ["### Ollama", "", "In this folder, which has the `Modelfile`:", ""]
    lines += code_block("ollama create my-model\nollama run my-model", "sh")
    lines += ["### LM Studio", ""]
    lines += [f"Copy `{file}` into the folder `diptych/{run}` within LM Studio's models folder, which"]
    lines += ["**My Models** shows. Leave the chat's system prompt empty.", ""]
    lines += ["### llama.cpp", ""]
    return lines + code_block(f"llama-cli --jinja -m {file}", "sh")
