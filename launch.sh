#!/bin/sh
# Sets up .venv when needed, then runs Diptych with the given arguments.
set -eu
here=$(CDPATH='' cd -- "$(dirname -- "$(readlink -f -- "$0" 2>/dev/null || printf %s "$0")")" && pwd)
fits='import sys, ensurepip; sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, 14))'

for python in "$here/.venv/bin/python" python3 python3.13 python3.12 python3.11 python3.14 python; do
    if "$python" -c "$fits" 2>/dev/null; then
        exec "$python" "$here/bootstrap.py" "$@"
    fi
done

echo "No Python 3.11 to 3.14 with venv was found, so a private one is being fetched into .tools." >&2
uv=$(command -v uv || printf %s "$here/.tools/uv")
if [ ! -x "$uv" ]; then
    curl -fsSL https://astral.sh/uv/install.sh | UV_UNMANAGED_INSTALL="$here/.tools" sh >&2 || true
fi
if [ ! -x "$uv" ]; then
    echo "That failed. Install Python from https://www.python.org/downloads/ and run this again." | tee -a "$here/launch.log" >&2
    exit 1
fi
export UV_PYTHON_INSTALL_DIR="$here/.tools/python"
exec "$uv" run --no-project --managed-python --python 3.12 python "$here/bootstrap.py" "$@"
