"""The geometry of a photo that is finished only in some regions."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import combinations, pairwise

from studio.data.objects.model import Box, Instance, around


def grown(box: Box, by: float) -> Box:
    return box[0] - by, box[1] - by, box[2] + by, box[3] + by


def shared_area(a: Box, b: Box) -> float:
    return max(0, min(a[2], b[2]) - max(a[0], b[0])) * max(0, min(a[3], b[3]) - max(a[1], b[1]))


def outside_of(regions: Sequence[Box], size: tuple[int, int]) -> list[Box]:
    """The rest of the photo, as boxes that do not overlap."""
    boxes: list[Box] = []
    for top, bottom in pairwise(sorted({0, size[1], *(y for region in regions for y in region[1::2])})):
        reached = 0.0
        spans = sorted((region[0], region[2]) for region in regions if region[1] <= top and bottom <= region[3])
        for left, right in [*spans, (size[0], size[0])]:
            if left > reached:
                boxes.append((reached, top, left, bottom))
            reached = max(reached, right)
    return boxes


def merged(regions: Sequence[Box]) -> list[Box]:
    """Regions that touch are looked at together, or the objects on their seam would be cut."""
    for one, other in combinations(regions, 2):
        if shared_area(grown(one, 1), other):
            return merged([*(box for box in regions if box not in (one, other)), around([one, other])])
    return list(regions)


def reach_of(photos: Iterable[tuple[Sequence[Instance], Sequence[int]]]) -> float:
    """How far an object may reach over a region's edge, as a share of a photo's longest side.

    It is the length that nine in ten of the largest class stay within, so that one stray box does not decide it.
    """
    lengths = defaultdict(list)
    for instances, size in photos:
        for one in instances:
            if not one.crowd:
                lengths[one.label].append(max(one.box[2] - one.box[0], one.box[3] - one.box[1]) / max(size))
    return max((sorted(each)[len(each) * 9 // 10] for each in lengths.values()), default=0)


def is_narrow(region: Box, size: Sequence[int], reach: float) -> bool:
    """Whether less than an object fits between the ignored strips. Along the photo's own border there is none."""
    length = reach * max(size)
    for start, end, side in zip(region[:2], region[2:], size, strict=True):
        if (strips := (start > 0) + (end < side)) and end - start < (1 + strips) * length:
            return True
    return False
