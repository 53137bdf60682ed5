"""Measure how far apart two runs' gradients, updates or outputs are, and how far they may be."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy

from tunewatch.analysis.numerics.course import Course, Row, Rows, gap
from tunewatch.core.observation import NORM, SUM

# A difference is allowed up to this many times the floor. The margin is wide while that stays
# below `_SMALL`, since tiny floors vary most and real faults are far above them.
_MARGIN, _SIZE_MARGIN, _WIDE_MARGIN, _SMALL = 2.0, 3.0, 10.0, 0.01
# One tensor's distance is known less well than that of all, and there are many chances to err.
_MARGIN_OF_ONE = 3.0
# A tensor counts as at least this share of a typical one, as its direction may be all noise.
_NEGLIGIBLE = 1e-3
# Random errors change a tensor's size far less than its direction.
_SIZE_PER_DISTANCE = 1 / 32
# Optimizers differ by this much in how they round their constants, and a weight's last bit.
_LEAST_UPDATE_FLOOR, _FP32_ERROR = 1e-5, 2.0**-24
# The norm of an update is an estimate, which is this good for tensors that have no partner.
_ESTIMATE = 0.05
# If fewer signs than this are expected to flip, both the sides and their twins all but never do.
_RARE_FLIPS = 0.1
# Rounding seldom moves the first step's gradients by more than so many nudges, or by this share.
_MOST_NUDGES, _MOST_AT_FIRST, _MOST_LATER = 300, 0.08, 0.25


@dataclass(frozen=True)
class Gap:
    """The relative distance of all tensors and of `each`, and the log ratio of their sizes.

    spread: the typical log ratio of one tensor's size.
    unpaired: the log ratio of sizes for the tensors that have no partner, such as fused ones.
    invalid: the tensors that are finite on only one side.
    """

    distance: float = 0.0
    size: float = 0.0
    spread: float = 0.0
    each: dict[str, float] = field(default_factory=dict)
    unpaired: float = 0.0
    invalid: list[str] = field(default_factory=list)

    @property
    def is_none(self) -> bool:
        return not (self.distance or self.spread or self.unpaired or self.invalid)

    @classmethod
    def between(cls, old: Course, new: Course, step: int, key: str) -> Self:
        """Compare the sketches of a step, counted from 0. A missing tensor counts as zeros."""
        before: Rows = old.steps[step][key]
        after: Rows = new.steps[step][key]
        bad = [
            {n for n, row in rows.items() if not numpy.isfinite(row).all()}
            for rows in (before, after)
        ]
        shared = old.tensors.keys() & new.tensors.keys()
        names = [name for name in before | after if name in shared and name not in bad[0] | bad[1]]
        pairs = {
            name: (before[name], after.get(name, 0 * before[name]))
            if name in before
            else (0 * after[name], after[name])
            for name in names
        }
        norms = numpy.array([[a[NORM], b[NORM]] for a, b in pairs.values()]).reshape(-1, 2)
        gaps = numpy.array([gap(a, b) for a, b in pairs.values()])
        sizes = numpy.array([old.tensors[name].size for name in names])
        whole = float(numpy.linalg.norm(norms, axis=0).max()) or 1.0
        typical = whole * numpy.sqrt(sizes / max(1, sizes.sum()))
        scales = numpy.maximum(norms.max(axis=1), _NEGLIGIBLE * typical)
        alone = [
            math.hypot(*(row[NORM] for name, row in rows.items() if name not in shared | faulty))
            for rows, faulty in zip((before, after), bad, strict=True)
        ]
        unpaired = log_ratio(*alone)
        if key == "output":
            # Outputs are never fused, so one without a partner has changed unless it is blank.
            blanks = _blanks(old, before, shared), _blanks(new, after, shared)
            unpaired = 0.0 if blanks[0] is not None and blanks[0] == blanks[1] else math.inf
        return cls(
            float(numpy.linalg.norm(gaps)) / whole,
            log_ratio(*numpy.linalg.norm(norms, axis=0)),
            float(numpy.linalg.norm(norms[:, 1] - norms[:, 0])) / whole,
            {
                name: float(g / s) if s else 0.0
                for name, g, s in zip(names, gaps, scales, strict=True)
            },
            unpaired,
            sorted(bad[0] ^ bad[1]),
        )


@dataclass(frozen=True)
class Allowance:
    """The largest gap that rounding explains. `floor` is the distance that a nudge made."""

    floor: float
    distance: float
    size: float
    unpaired: float
    each: dict[str, float]
    least_of_each: float = 0.0

    @classmethod
    def of(cls, floors: Sequence[Gap], least: float, rounding_error: float, key: str) -> Self:
        """Derive it from gaps between runs and their nudged twins. No floor is below `least`."""
        floor = max(least, *(each.distance for each in floors))
        spread = max(floor * _SIZE_PER_DISTANCE, rounding_error / 4, *(f.spread for f in floors))
        size = allowed(spread, _SIZE_MARGIN)
        each = {
            name: allowed(_MARGIN_OF_ONE * max(floor, *(f.each.get(name, 0) for f in floors)))
            for name in {name for one in floors for name in one.each}
        }
        unpaired = max(size, allowed(floor)) + (_ESTIMATE if key == "update" else 0)
        return cls(floor, allowed(floor), size, unpaired, each)

    def beyond(self, found: Gap) -> list[str]:
        """List the tensors that are too far apart by themselves, the farthest first."""
        usual = allowed(_MARGIN_OF_ONE * self.floor)
        names = [
            name
            for name, each in found.each.items()
            if each > max(self.each.get(name, usual), self.least_of_each)
        ]
        return sorted(names, key=found.each.__getitem__, reverse=True)

    def is_exceeded_by(self, found: Gap, again: Gap) -> bool:
        """Judge a gap. A single tensor counts only if it is too far `again`, in another pair."""
        return bool(
            found.invalid
            or found.distance > self.distance
            or abs(found.size) > self.size
            or abs(found.unpaired) > self.unpaired
            or {*self.beyond(found)} & {*self.beyond(again)}
        )


def allowed(floor: float, margin: float = _MARGIN) -> float:
    return max(margin * floor, min(_WIDE_MARGIN * floor, _SMALL))


def most_of_rounding(nudge: float, step: int = 0) -> float:
    """Return the distance beyond which two runs differ by more than rounding usually does."""
    return _MOST_LATER if step else min(_MOST_NUDGES * nudge, _MOST_AT_FIRST)


def least_floor(course: Course, step: int, key: str, rounding_error: float) -> float:
    """Return the noise that is there even if a nudge happened to show none."""
    if key != "update":
        return rounding_error / 2
    update: Rows = course.steps[step][key]
    weights = math.hypot(*(course.start[name][NORM] for name in update if name in course.start))
    moved = math.hypot(*(row[NORM] for row in update.values()))
    last_bits = _FP32_ERROR * weights / moved if moved > 0 else 0
    return max(rounding_error / 2, _LEAST_UPDATE_FLOOR, last_bits)


def floor_of_flips(course: Course, step: int, gradient_floor: float) -> float:
    """Return how far rounding moves an update by Adam, which a twin may miss by chance.

    Adam turns a gradient near zero into a whole step, and rounding decides in which direction.
    """
    trained = course.steps[step]["optimizer"]
    size = sum(course.tensors[name].size for name in trained if "betas" in trained[name])
    flipped = gradient_floor / math.pi
    return 2 * math.sqrt(flipped) if flipped * size > _RARE_FLIPS else 0.0


def widest_of_weights(old: Course, new: Course) -> Iterator[float]:
    """Yield for each step the largest distance between two runs' matrices that started at zero.

    Such a matrix, as in LoRA, consists of its updates, and so has all of their flips.
    """
    names = [n for n in old.start if len(old.tensors[n].shape) > 1 and not old.start[n][NORM]]
    weights: dict[str, list[Row]] = {}
    for steps in zip(old.steps, new.steps, strict=False):
        yield max((gap(a, b) / (gap(a, 0 * a) or math.inf) for a, b in weights.values()), default=0)
        for name in (name for name in names if all(name in each["update"] for each in steps)):
            moves = [each["update"][name] for each in steps]
            before = weights.get(name, [0 * move for move in moves])
            weights[name] = [*map(numpy.add, before, moves)]


def log_ratio(old: float, new: float) -> float:
    if old == new:
        return 0.0
    return math.log(new / old) if old and new else math.copysign(math.inf, new - old)


def _blanks(course: Course, rows: Rows, paired: set[str]) -> set[float] | None:
    """Return the values that fill the unpaired tensors, or None if any holds more than one.

    A buffer of zeros or ones says nothing by its size.
    """
    values = set()
    for name, row in rows.items():
        if name not in paired and (size := course.tensors[name].size):
            if not math.isclose(row[NORM] * math.sqrt(size), abs(row[SUM]), rel_tol=1e-6):
                return None
            values.add(float(f"{row[SUM] / size:.5g}"))
    return values
