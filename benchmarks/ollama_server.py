"""The real Ollama, on a loopback port and in a folder of its own, so that the user's is never touched."""

import os
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx

from studio.data.chat.turns import Turns


class Ollama:
    def __init__(self, folder: Path) -> None:
        with socket.create_server(("127.0.0.1", 0)) as free:
            host = f"127.0.0.1:{free.getsockname()[1]}"
        self.variables = {"OLLAMA_HOST": host, "OLLAMA_NO_CLOUD": "1", "OLLAMA_MODELS": str(folder / "models")}
        self.environment = os.environ | self.variables | {"HOME": str(folder), "USERPROFILE": str(folder)}
        self.client = httpx.Client(base_url=f"http://{host}/api/", timeout=300, trust_env=False)

    def post(self, route: str, **body: Any) -> Any:
        answer = self.client.post(route, json=body).json()
        if "error" in answer:
            raise RuntimeError(answer["error"])
        return answer

    def names(self) -> list[str]:
        return sorted(model["name"].removesuffix(":latest") for model in self.client.get("tags").json()["models"])

    def create(self, name: str, modelfile: Path) -> None:
        done = subprocess.run(
            ["ollama", "create", name, "--file", modelfile], env=self.environment, capture_output=True, check=False
        )
        if done.returncode:
            raise RuntimeError(done.stderr.decode().rpartition("Error: ")[2])

    def chat(self, name: str, turns: Turns, most: int = 8, **more: Any) -> Any:
        options = {"num_thread": 1, "num_gpu": 0, "num_predict": most}
        return self.post("chat", model=name, messages=turns, stream=False, options=options, **more)

    def prompt(self, name: str, turns: Turns, **more: Any) -> Any:
        return self.chat(name, turns, _debug_render_only=True, **more)["_debug_info"]["rendered_template"]


@contextmanager
def serving(folder: Path) -> Iterator[Ollama]:
    ollama = Ollama(folder)
    with (folder / "ollama.log").open("wb") as log:
        server = subprocess.Popen(["ollama", "serve"], env=ollama.environment, stdout=log, stderr=log)
    try:
        for _ in range(600):
            with suppress(httpx.TransportError):
                ollama.names()
                break
            assert server.poll() is None, (folder / "ollama.log").read_text()
            time.sleep(0.1)
        yield ollama
    finally:
        ollama.client.close()
        server.terminate()
        server.wait()
