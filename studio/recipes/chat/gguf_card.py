"""What the card of a GGUF says about using it."""

from studio.models.model_card import code_block
from studio.runs.exports import PROJECTOR


def how_to_use(run: str, file: str, system: str, sees: bool) -> list[str]:
    files, command, lines = f"`{file}`", f"llama-cli --jinja -m {file}", []
    if sees:
        files += f" and `{PROJECTOR}{file}`"
        command += f" --mmproj {PROJECTOR}{file} --image picture.png"
        lines += [f"It needs both {files}. The second reads pictures.", ""]
    if system:
        lines += ["It was trained under this system prompt, which it uses unless you give it another:", ""]
        lines += code_block(system, "text")
    lines += ["### Ollama", "", "In this folder, which has the `Modelfile`:", ""]
    lines += code_block("ollama create my-model\nollama run my-model", "sh")
    lines += ["### LM Studio", ""]
    lines += [f"Copy {files} into the folder `diptych/{run}` within LM Studio's models folder, which"]
    lines += ["**My Models** shows. Leave the chat's system prompt empty.", ""]
    return [*lines, "### llama.cpp", "", *code_block(command, "sh")]
