"""Arithmetic on ranges of offsets."""

from collections.abc import Iterable


def subtract_ranges(ranges: Iterable[range], holes: Iterable[range]) -> list[range]:
    """The offsets of `ranges` that are in no hole, as sorted ranges that do not touch."""
    steps: dict[int, list[int]] = {}
    for side, group in enumerate((ranges, holes)):
        for offsets in filter(None, group):
            steps.setdefault(offsets.start, [0, 0])[side] += 1
            steps.setdefault(offsets.stop, [0, 0])[side] -= 1
    kept: list[range] = []
    inside, hidden, first = 0, 0, None
    for offset in sorted(steps):
        inside, hidden = inside + steps[offset][0], hidden + steps[offset][1]
        if inside and not hidden:
            first = offset if first is None else first
        elif first is not None:
            kept.append(range(first, offset))
            first = None
    return kept
