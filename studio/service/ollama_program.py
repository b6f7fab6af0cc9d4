"""Runs the `ollama` program, which finds its server by OLLAMA_HOST as it does in a terminal."""

import os
import re
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from studio.errors import InputError, StudioError
from studio.progress import Progress

_SECONDS_TO_ANSWER = 60


def find() -> str | None:
    """A studio that was opened by a double click, or before Ollama was installed, lacks it on its PATH."""
    usual = ["/Applications/Ollama.app/Contents/Resources"]
    if local := os.environ.get("LOCALAPPDATA"):
        usual.append(str(Path(local, "Programs", "Ollama")))
    return shutil.which("ollama") or shutil.which("ollama", path=os.pathsep.join(usual))


def require() -> str:
    if not (program := find()):
        raise InputError("Ollama is not installed on this computer. Get it from ollama.com, and try again.")
    return program


def _call(progress: Progress, *arguments: str, seconds: float = _SECONDS_TO_ANSWER) -> str:
    # Files and not pipes: the program may start Ollama's app, which would hold a pipe open for good.
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as errors:
        process = subprocess.Popen([require(), *arguments], stdin=subprocess.DEVNULL, stdout=out, stderr=errors)
        deadline = time.monotonic() + seconds
        try:
            while process.poll() is None:
                progress.check()
                if time.monotonic() > deadline:
                    raise StudioError("Ollama does not answer. Quit it, start it again, and repeat this.")
                time.sleep(0.05)
        finally:
            process.kill()
            process.wait()
        out.seek(0)
        errors.seek(0)
        written, complaint = (file.read().decode(errors="replace") for file in (out, errors))
    if not process.returncode:
        return written
    # Its progress bars come first, with a terminal's codes.
    reason = re.sub(r"\x1b\[[\d;?]*[a-zA-Z]", "", complaint).rpartition("Error: ")[2].strip()[-300:]
    if re.search(r"could not connect|not responding|refused|could not (locate|find) ollama app", reason):
        raise StudioError("Ollama is not running. Open its app, or run 'ollama serve' in a terminal, and try again.")
    raise StudioError(f"'ollama {arguments[0]}' failed: {reason or f'it ended with status {process.returncode}'}")


def names(progress: Progress) -> set[str]:
    """Of the models that it has, in lower case because it ignores case, and without the tag that goes unsaid."""
    rows = _call(progress, "list").splitlines()[1:]
    return {row.split()[0].lower().removesuffix(":latest") for row in rows if row.strip()}


def has_weights(name: str, sha256: str, progress: Progress) -> bool:
    """Ollama keeps a GGUF file under its digest."""
    return f"sha256-{sha256}" in _call(progress, "show", "--modelfile", name)


def create(name: str, modelfile: Path, progress: Progress) -> None:
    _call(progress, "create", name, "--file", str(modelfile), seconds=float("inf"))


def load(name: str, progress: Progress) -> None:
    """An empty question loads a model and no more. A second later, Ollama frees the memory again."""
    _call(progress, "run", "--keepalive", "1s", name, "", seconds=float("inf"))
