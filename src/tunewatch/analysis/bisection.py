"""Find where a level changes, with few probes: along a line of versions, or among several upgrades.

A probe gives None for what cannot be measured.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

# After this many unmeasurable places, those between them are taken to be so too.
_MOST_IN_VAIN = 6


class Level(NamedTuple):
    """The value that a probe measured. `margin` is half of its interval."""

    value: float
    margin: float = 0.0


@dataclass(frozen=True)
class Scale:
    """The direction of a change, and the least `share` and amount (`least`) that make a step.

    Unless it `is_ordered`, the levels only name kinds, and every move to another kind is a step.
    """

    rising: bool
    share: float
    least: float = 0.0
    is_ordered: bool = True

    def gain(self, old: Level, new: Level) -> float:
        if not self.is_ordered:
            return float(old.value != new.value)
        return new.value - old.value if self.rising else old.value - new.value

    def differs(self, old: Level, new: Level) -> bool:
        noise = max(self.least, math.hypot(old.margin, new.margin))
        return abs(new.value - old.value) > max(noise, self.share * min(old.value, new.value))

    def advances(self, old: Level | None, new: Level | None) -> bool:
        return bool(old and new and self.gain(old, new) > 0 and self.differs(old, new))


class Culprit(NamedTuple):
    """The upgrades behind a change. There are several `factors` if they only run together.

    The change shows only with the `partners` too, and nothing runs without the `prerequisites`.
    """

    factors: list[str]
    partners: list[str]
    prerequisites: list[str]


def find_steps(
    count: int, probe: Callable[[int], Level | None], scale: Scale
) -> list[tuple[int, int]]:
    """Find the lasting steps along `count` places, and return the two ends of each.

    The ends are neighbours, unless what lies between them cannot be measured.
    """
    known = {place: probe(place) for place in (0, count - 1)}
    levels = {place: level for place, level in known.items() if level}

    def between(low: int, high: int) -> Iterator[tuple[int, int]]:
        while (middle := _next_place(low, high, [each for each in known if not known[each]])) > 0:
            known[middle] = level = probe(middle)
            if level:
                levels[middle] = level
                break
        else:
            yield low, high
            return
        halves = [(low, middle), (middle, high)]
        larger = max(halves, key=lambda ends: abs(scale.gain(levels[ends[0]], levels[ends[1]])))
        for start, end in halves:
            if (start, end) == larger or scale.differs(levels[start], levels[end]):
                yield from between(start, end)

    steps = list(between(0, count - 1)) if len(levels) == 2 else []
    return [step for step in steps if _lasts(*step, levels, scale)]


def isolate(
    factors: Sequence[str], probe: Callable[[frozenset[str]], Level | None], scale: Scale
) -> list[Culprit]:
    """Find the factors behind a change. `probe` measures with only the given ones upgraded."""
    level = functools.cache(lambda moved: probe(frozenset(moved)))

    def of(*groups: Sequence[str]) -> Level | None:
        return level(tuple(sorted(name for group in groups for name in group)))

    culprits = [
        _culprit(list(factors[:low]), list(factors[low:high]), of, scale)
        for low, high in find_steps(len(factors) + 1, lambda place: of(factors[:place]), scale)
    ]
    # One cause can hide another, as when both raise the same peak.
    named = {name for each in culprits for name in each.factors}
    rest = [name for name in factors if name not in named]
    if named and rest and scale.advances(of(), of(rest)):
        culprits += isolate(rest, lambda moved: of(sorted(moved)), scale)
    return culprits


def _next_place(low: int, high: int, unmeasurable: list[int]) -> int:
    """Return the middle of the widest stretch that is untried, or 0 if there is none."""
    edges = [low, *sorted(each for each in unmeasurable if low < each < high), high]
    stretches = list(pairwise(edges))
    if len(edges) - 2 >= _MOST_IN_VAIN:
        stretches = [stretches[0], stretches[-1]]
    start, end = max(stretches, key=lambda ends: ends[1] - ends[0])
    return (start + end) // 2 if end - start > 1 else 0


def _lasts(low: int, high: int, levels: dict[int, Level], scale: Scale) -> bool:
    """Say whether a step lasts: no later place undoes it, and it does not undo an earlier one."""
    first, old, new = levels[0], levels[low], levels[high]
    undone = any(
        scale.advances(later, new) and not scale.advances(old, later)
        for place, later in levels.items()
        if place > high
    )
    recovery = scale.advances(old, first) and not scale.advances(first, new)
    return scale.gain(old, new) > 0 and not (undone or recovery)


def _culprit(
    context: list[str], block: list[str], of: Callable[..., Level | None], scale: Scale
) -> Culprit:
    """Find the fewest upgrades of `block` and `context` that still show the step of `block`."""
    while len(block) > 1 and (apart := next((f for f in block if of(context, [f])), None)):
        if _as_large((of(context), of(context, [apart])), (of(context), of(context, block)), scale):
            block = [apart]
        else:
            context, block = [*context, apart], [name for name in block if name != apart]
    whole = of(context), of(context, block)

    def shows(*beneath: Sequence[str]) -> bool:
        return _as_large((of(*beneath), of(*beneath, block)), whole, scale)

    needed: list[str] = []
    while context and not shows(needed):
        low, high = 0, len(context)
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if shows(needed, context[:middle]) else (middle, high)
        needed, context = [context[low], *needed], context[:low]
    partners = [name for name in needed if of([each for each in needed if each != name], block)]
    return Culprit(block, partners, [name for name in needed if name not in partners])


def _as_large(
    step: tuple[Level | None, Level | None], whole: tuple[Level | None, Level | None], scale: Scale
) -> bool:
    """Say whether a step is at least half of the whole change, as an amount or as a factor."""
    (old, new), (start, end) = step, whole
    if not (old and new and start and end and scale.gain(old, new) > 0):
        return False
    if scale.gain(old, new) >= scale.gain(start, end) / 2:
        return True
    return min(old.value, new.value, start.value, end.value) > 0 and (
        abs(math.log(new.value / old.value)) >= abs(math.log(end.value / start.value)) / 2
    )
