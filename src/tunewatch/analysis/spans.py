"""Decide whether two changes may be the same one."""

import contextlib
from collections.abc import Mapping, Sequence

from packaging.version import InvalidVersion, Version

# This maps each package that moved, or the project, to its two ends as version numbers.
Moves = Mapping[str, Sequence[str]]


def overlap(one: Moves, other: Moves) -> bool:
    for name in one.keys() & other.keys():
        with contextlib.suppress(InvalidVersion):
            (low, high), (start, end) = (sorted(map(Version, each[name])) for each in (one, other))
            if max(low, start) < min(high, end):
                return True
    return False
