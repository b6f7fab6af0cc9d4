"""Enough of the Hugging Face Hub, on loopback, to download one repository from."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

REPOSITORY, COMMIT = "owner/tiny", "c" * 40


class Hub(ThreadingHTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"http://127.0.0.1:{self.server_port}"
        self.files = {p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
        self.sent, self.tokens = [], set()
        self.gated = self.truncating = self.ignores_ranges = False
        self.starts = []
        """The first byte that each request for weights asked for."""
        self.spoil = lambda name, content: content
        self.breaks_at = None
        """The connection is lost whenever a file gets to this byte."""


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def _answer(self, status, body=b"", sent=None, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[:sent])

    def do_GET(self):
        hub, path = self.server, self.path.partition("?")[0]
        hub.tokens.add(self.headers.get("Authorization"))
        if path == f"/api/models/{REPOSITORY}":
            siblings = [{"rfilename": name, "size": len(content)} for name, content in hub.files.items()]
            return self._answer(200, json.dumps({"id": REPOSITORY, "sha": COMMIT, "siblings": siblings}).encode())
        if path.startswith(f"/api/models/{REPOSITORY}/tree/"):  # transformers looks for further chat templates
            return self._answer(404, X_Error_Code="EntryNotFound")
        if not path.startswith(f"/{REPOSITORY}/resolve/"):
            return self._answer(404, X_Error_Code="RepoNotFound")
        if hub.gated:
            return self._answer(403, X_Error_Code="GatedRepo")
        if (content := hub.files.get(name := path.split("/", 5)[5])) is None:
            return self._answer(404, X_Error_Code="EntryNotFound", X_Repo_Commit=COMMIT)
        tag = f'"{hashlib.sha256(content).hexdigest()}"'
        start, sent = 0, None
        if self.command == "GET":
            hub.sent.append(name)
        if self.command == "GET" and name.endswith(".safetensors"):
            hub.starts.append(start := int(self.headers.get("Range", "bytes=0-")[6:].partition("-")[0]))
            start = 0 if hub.ignores_ranges else start
            content = hub.spoil(name, content[:-9] if hub.truncating else content)
            sent = hub.breaks_at and max(0, hub.breaks_at - start)
        part = {"Content_Range": f"bytes {start}-{len(content) - 1}/{len(content)}"} if start else {}
        return self._answer(206 if start else 200, content[start:], sent, ETag=tag, X_Repo_Commit=COMMIT, **part)

    do_HEAD = do_GET  # noqa: N815


@contextmanager
def serving(folder, cache, monkeypatch):
    """The hub's client asks this one, on loopback, and keeps what it fetches in `cache`."""
    from huggingface_hub import constants

    with Hub(folder) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        template = server.address + "/{repo_id}/resolve/{revision}/{filename}"
        changes = {"ENDPOINT": server.address, "HUGGINGFACE_CO_URL_TEMPLATE": template, "HF_HUB_OFFLINE": False}
        for name, value in (changes | {"HF_HUB_CACHE": str(cache)}).items():
            monkeypatch.setattr(constants, name, value)
        yield server
        server.shutdown()
