"""Runs a GGUF in llama.cpp's own server, on loopback and one thread."""

import json
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PROGRAM = "llama-server"
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass(frozen=True)
class Server:
    port: int

    def ask(self, route: str, **body: Any) -> Any:
        data = json.dumps(body).encode() if body else None
        with _DIRECT.open(f"http://127.0.0.1:{self.port}/{route}", data, timeout=300) as reply:
            return json.load(reply)

    def tokens(self, text: str) -> list[int]:
        return list(self.ask("tokenize", content=text)["tokens"])

    def log_probability(self, before: list[int], token: int) -> float:
        """The bias makes it write that token, and what it reports is from before the bias."""
        options = {"n_predict": 1, "n_probs": 1, "temperature": 0, "logit_bias": [[token, 1000]]}
        [written] = self.ask("completion", prompt=before, **options)["completion_probabilities"]
        return float(written["logprob"])


@contextmanager
def serving(model: Path, *options: str | Path) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        server = Server(free.getsockname()[1])
    command = [PROGRAM, "-m", str(model), "--host", "127.0.0.1", "--port", str(server.port), "--offline", "--jinja"]
    command += ["-t", "1", "-np", "1", "-c", "2048", "--no-warmup", "--fit", "off", *map(str, options)]
    with tempfile.TemporaryFile() as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            while process.poll() is None:
                with suppress(OSError):
                    server.ask("health")
                    break
                time.sleep(0.05)
            else:
                log.seek(0)
                raise RuntimeError(
                    f"{PROGRAM} did not load {model.name}:\n{log.read().decode(errors='replace')[-2000:]}"
                )
            yield server
        finally:
            process.kill()
