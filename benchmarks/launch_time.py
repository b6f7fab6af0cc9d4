"""Times a warm launch until the studio's page answers."""

import os
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import suppress

from studio.home import PACKAGE
from studio.ui.server import free_port

LAUNCHES = 5


def launch(home: str) -> float:
    port, began = free_port("127.0.0.1", 17860), time.perf_counter()
    command = [sys.executable, str(PACKAGE.parent / "app.py"), "--no-browser", "--port", str(port)]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen(command, env=os.environ | {"DIPTYCH_HOME": home}, stdout=subprocess.DEVNULL) as studio:
        try:
            while studio.poll() is None:
                with suppress(OSError), direct.open(f"http://127.0.0.1:{port}/") as page:
                    if b"Diptych" in page.read():
                        return time.perf_counter() - began
                time.sleep(0.05)
        finally:
            studio.kill()
    raise SystemExit("The studio ended without answering.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print("Seconds until the page answers:", *(f"{launch(scratch):.1f}" for _ in range(LAUNCHES)))
