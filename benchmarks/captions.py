"""Times the captioning of real photos, from the start of the command to its end, and prints what the model wrote.

python -m benchmarks.captions FOLDER [--count 20] [ARGUMENTS OF THE COMMAND caption]

It takes the folder's first JPEGs. Run it twice if the model has yet to be downloaded.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--count", type=int, default=20)
    given, passed_on = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        (photos := Path(scratch, "photos")).mkdir()
        for photo in sorted(given.folder.glob("*.jpg"))[: given.count]:
            shutil.copy(photo, photos)
        command = [sys.executable, "app.py", "caption", str(photos), "--out", f"{scratch}/out", "--json", *passed_on]
        start = time.perf_counter()
        done = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        seconds = time.perf_counter() - start
    for name, caption in done["captions"].items():
        print(f"{name}: {caption}")
    count, different = len(done["captions"]), len(set(done["captions"].values()))
    print(f"{done['model']} wrote {count} captions, {different} of them different, in {seconds:.0f} s.")


if __name__ == "__main__":
    main()
