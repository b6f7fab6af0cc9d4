"""What the card of a GGUF says about using it."""

from studio.models.language.adapted import Adapted
from studio.models.language.gguf_export.support import is_too_new_for_ollama
from studio.models.model_card import code_block
from studio.runs.exports import PROJECTOR


def how_to_use(run: str, file: str, system: str, adapted: Adapted) -> list[str]:
    files, command, lines = f"`{file}`", f"llama-cli --jinja -m {file}", []
    if adapted.sees:
        files += f" and `{PROJECTOR}{file}`"
        command += f" --mmproj {PROJECTOR}{file} --image picture.png"
        lines += [f"It needs both {files}. The second reads pictures.", ""]
    if system:
        lines += ["It was trained under this system prompt, which it uses unless you give it another:", ""]
        lines += code_block(system, "text")
    lines += ["### Ollama", "", "Install Ollama and start it. Then, in this folder, which has the `Modelfile`:", ""]
    lines += code_block("ollama create my-model\nollama run my-model", "sh")
    if is_too_new_for_ollama(adapted.config):
        lines += ["Ollama 0.24 cannot load this vision part. For text alone, delete the Modelfile's last line.", ""]
    lines += ["### LM Studio", ""]
    lines += [f"Copy {files} into the folder `diptych/{run}` within LM Studio's models folder, which"]
    lines += ["**My Models** shows. Leave the chat's system prompt empty.", ""]
    supply = ", with a picture of yours as `picture.png`" if adapted.sees else ""
    lines += ["### llama.cpp", "", f"Install llama.cpp. Then, in this folder{supply}:", ""]
    return [*lines, *code_block(command, "sh")]
