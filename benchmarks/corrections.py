"""How much labelling Propose saves: a simulated user corrects the least sure photo, again and again.

    python -m benchmarks.corrections                 # 20 sample trays
    python -m benchmarks.corrections PATH/TO/BCCD    # 20 photos of any labelled dataset

The studio gets the photos alone. The user draws the first one's boxes, and presses Propose after 1, 2, 4 and 8 photos.
Drawing, deleting, moving or renaming a box is one correction each. A proposal that is right stays as the model drew it.
"""

import argparse
import json
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from random import Random

import numpy as np
from scipy.optimize import linear_sum_assignment

from studio.data.library import Dataset
from studio.data.objects.model import Instance, overlaps
from studio.data.objects.report import ObjectReport
from studio.data.objects.sample import tray
from studio.progress import Progress
from studio.recipes.registry import get_recipe
from studio.service import Studio

PROPOSE_AFTER = (1, 2, 4, 8)
RIGHT, TIGHT, NEAR = 0.5, 0.7, 0.2  # overlaps: what mAP50 accepts, a fussier user, and a box worth moving
DETECT = get_recipe("detect")


def corrected(
    proposals: Sequence[Instance], truth: Sequence[Instance], least: float = RIGHT
) -> tuple[list[Instance], Counter[str]]:
    """The labels that the user is left with, and the corrections of each kind."""
    shares = overlaps([one.box for one in proposals], [one.box for one in truth])
    pairs = zip(*linear_sum_assignment(np.where(shares < NEAR, 0, -shares)), strict=True)
    matched = {true: proposed for proposed, true in pairs if shares[proposed, true] >= NEAR}
    labels, work = [], Counter(deleted=len(proposals) - len(matched), drawn=len(truth) - len(matched))
    for index, true in enumerate(truth):
        box = true.box
        if index in matched:
            proposal, fits = proposals[matched[index]], bool(shares[matched[index], index] >= least)
            work.update(moved=int(not fits), renamed=int(proposal.label != true.label))
            box = proposal.box if fits else box
        labels.append(Instance(true.label, box))
    return labels, work


def _photos(studio: Studio, data: Path | None, count: int, seed: int, folder: Path) -> dict[str, list[Instance]]:
    """Writes the photos without their labels, and returns those by file name."""
    truth = {}
    if data:
        with studio.datasets.open(data, DETECT, DETECT.settings(), Progress()) as (_, report):
            assert isinstance(report, ObjectReport)
            for number, photo in enumerate(Random(seed).sample(report.training, count)):
                photo.picture.load().save(folder / (name := f"{number:02d}.png"))
                truth[name] = photo.objects
    else:
        for number in range(count):
            image, truth[name := f"{number:02d}.jpg"] = tray(1000 * (seed + 1) + number)
            image.save(folder / name, quality=92)
    return truth


def _report(studio: Studio, dataset: Dataset) -> ObjectReport:
    report = studio.datasets.report(dataset, DETECT, DETECT.settings(), Progress())
    assert isinstance(report, ObjectReport)
    return report


def simulate(studio: Studio, folder: Path, truth: dict[str, list[Instance]]) -> dict[str, object]:
    dataset = studio.datasets.create("photos", "detect", [(name, folder / name) for name in truth])
    work, fussy = Counter[str](), 0
    for done in range(len(truth)):
        if done in PROPOSE_AFTER:
            print(studio.propose(dataset).result().sentence, flush=True)
        photo = _report(studio, dataset).waiting[0]
        labels, own = corrected(photo.proposals, truth[photo.key])
        fussy += corrected(photo.proposals, truth[photo.key], TIGHT)[1].total()
        work += own
        print(f"{photo.key}: {len(labels)} objects, corrections {dict(+own)}", flush=True)
        boxes = [{"label": one.label, "box": list(one.box)} for one in labels]
        studio.datasets.edit(dataset, {"op": "boxes", "key": photo.key, "add": boxes, "finished": True})
    objects = sum(map(len, truth.values()))
    shares = {"share": round(work.total() / objects, 3), f"share at an overlap of {TIGHT}": round(fussy / objects, 3)}
    return {"objects": objects, "corrections": work.total(), **work, **shares}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, nargs="?", help="a labelled dataset; without one, sample trays")
    parser.add_argument("--photos", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, Studio(Path(scratch) / "workspace") as studio:
        (folder := Path(scratch) / "photos").mkdir()
        print(json.dumps(simulate(studio, folder, _photos(studio, given.data, given.photos, given.seed, folder))))


if __name__ == "__main__":
    main()
