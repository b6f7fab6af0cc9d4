"""The public link.

The tunnel is opened here rather than by `launch(share=True)`, which would hold up the local studio,
print the reason for a failure instead of returning it, and load the page's scripts from an outside host.
"""

import secrets
import threading
from pathlib import Path
from urllib.parse import urlsplit

from gradio import networking, tunneling


class Tunnel:
    def __init__(self, host: str, port: int) -> None:
        self.link = self.problem = ""
        self._host, self._port = host, port
        threading.Thread(target=self._open, daemon=True).start()

    def _open(self) -> None:
        try:
            address = networking.setup_tunnel(self._host, self._port, secrets.token_urlsafe(32), None, None)
            self.link = urlsplit(address)._replace(scheme="https").geturl()
        except Exception as error:  # it fails with errors of every kind, and the local studio must go on
            self.problem = f"There is no public link. {_explain(error)} The studio still works on this computer."
        print(self.problem or f"Public link, for up to a week: {self.link}", flush=True)

    def close(self) -> None:
        for tunnel in tunneling.CURRENT_TUNNELS:
            if tunnel.local_port == self._port:
                tunnel.kill()


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and (not error.filename or Path(error.filename).name == tunneling.BINARY_FILENAME):
        return (
            f"The tunnel program, {tunneling.BINARY_FILENAME}, could not be run ({error.strerror or error}). "
            "An antivirus often removes it: allow it there and launch again."
        )
    reason = next(iter(str(error).splitlines()), type(error).__name__)
    return f"Gradio's tunnel service could not be reached ({reason.rstrip('.')}). Check the network or firewall."
