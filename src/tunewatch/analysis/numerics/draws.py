"""Find the random draws in which two runs differ, so that both sides can rerun with equal draws.

A lost shuffle, or the same samples or random numbers in every step, is a fault and not a draw.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy

from tunewatch.analysis.numerics.course import SAME_START, Course, distance
from tunewatch.analysis.numerics.gaps import Gap, max_rounding_distance
from tunewatch.analysis.numerics.samples import first_other_row, has_other_data, samples_in
from tunewatch.analysis.numerics.settings import Effect, Setting
from tunewatch.analysis.numerics.whole_run import Runs
from tunewatch.core.launch import Draw, Starts
from tunewatch.core.observation import NORM, STREAM, SUM, UNSTORED, unpack

# The norms of two random draws of n values differ by a share of less than this / sqrt(n).
_SAMPLING_ERRORS = 6
_DRAWN_TYPES = ("float64", "float32", "bfloat16", "float16")
_WORDS = {
    Draw.START: "the starting values",
    Draw.ORDER: "the order of the samples",
    Draw.DATA: "the samples that the script makes up",
    Draw.DROPOUT: "the dropout's masks",
    Draw.TOKENS: "the sampled tokens",
}


class Draws:
    """A comparison of two runs' random draws.

    differ: the kinds of draw that differ, and that could explain every other difference.
    starts: a seed, mean and deviation for each parameter whose starting values differ by chance.
    faults: the ways in which only one side's draws are not random.
    other_data: for each step, whether the sides got different samples.
    """

    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._old, self._new = runs.ranks[0]
        self.starts = _common_starts(self._old, self._new)
        self.faults = [*self._faults()]
        steps = range(min(len(self._old.steps), len(self._new.steps)))
        self.other_data = [any(has_other_data(*own, n) for own in runs.ranks) for n in steps]
        self._is_faulty = bool(self.faults or runs.faults_of_ranks)
        self.differ = [] if self._is_faulty else [*self._differing()]

    @property
    def are_to_be_equalised(self) -> bool:
        """Whether the reruns need forced draws.

        Sampled tokens and routes to experts are forced even if equal, as a nudge would change them.
        """
        return not self._is_faulty and bool(
            self.differ or self._entries(0, "sampled") or self._routes_to_experts
        )

    @property
    def lost_shuffle(self) -> Setting | None:
        """The fault that only one side shuffles. It explains data that differs on equal draws."""
        old, new = (bool(self._reshuffles(side)) for side in (0, 1))
        return _fault("shuffle", old, "the samples are {} shuffled") if old != new else None

    @property
    def words(self) -> str:
        *others, last = (_WORDS[each] for each in self.differ)
        return f"{', '.join(others)} and {last}" if others else last

    def choices(self) -> list[dict[str, Any]]:
        """Return the fields of each side's `Plan` that force equal draws."""
        equalised = [*self.differ]
        if Draw.ORDER in equalised and self._has_other_states:
            equalised.append(Draw.DATA)
        if any(self._models_draw) and {*equalised} - {Draw.TOKENS}:
            equalised.append(Draw.DROPOUT)
        if self._routes_to_experts:
            equalised.append(Draw.ROUTING)
        sampled = [[*_entries(old, "sampled")] for old, _ in self._runs.ranks]
        own_names = {old: new for new, old in self._runs.names[0].items()}
        starts = self.starts, {own_names[name]: each for name, each in self.starts.items()}
        shared = {"equalised": sorted({*equalised}), "sampled": sampled if any(sampled) else []}
        return [
            shared | {"redrawn": own, "draws_by_rank": self._ranks_draw_separately}
            for own in starts
        ]

    def were_drawn(self, again: Runs) -> bool:
        """Say whether the differing starting values came from a random generator, and not a file.

        The runs `again` put the generators in another state. A weight that still got its earlier
        values was therefore loaded.
        """
        for first, later in zip((self._old, self._new), again.ranks[0], strict=True):
            names, rows = [*later.tensors], unpack(later.steps[0][UNSTORED]["drawn"])
            drawn = {names[number]: numpy.array(row) for number, row in rows.items()}
            shared = drawn.keys() & first.start.keys()
            if any(distance(first.start[name], drawn[name]) < SAME_START for name in shared):
                return False
        return True

    def _differing(self) -> Iterator[Draw]:
        old, new = self._old, self._new
        if self.starts:
            yield Draw.START
        other_data, has_other_states = self.other_data, self._has_other_states
        shuffles = [[own[1:] for own in self._entries(side, "shuffles")] for side in (0, 1)]
        is_stream = any(length == STREAM for length, _ in shuffles[0])
        has_other_order = shuffles[0] != shuffles[1] or (is_stream and self._begins_differently)
        has_other_tokens = self._entries(0, "sampled") != self._entries(1, "sampled")
        is_far = Gap.between(old, new, 0, "gradients").distance > max_rounding_distance(
            self._runs.nudge
        )
        is_moved = not other_data[0] and first_other_row(old, new) is not None
        has_effect = any(other_data) or is_moved or self._runs.is_suspect
        if has_other_order and not self.lost_shuffle and has_effect:
            yield Draw.ORDER
        elif has_other_states and any(other_data) and not has_other_tokens:
            yield Draw.DATA
        # A different dropout kernel draws a different mask from the same generator state.
        is_unexplained = is_far and not (other_data[0] or self.starts)
        # A sample's mask also depends on its rank, and on its place in a batch.
        has_other_masks = has_other_states or is_unexplained or is_moved or self._runs.splits.differ
        if all(self._models_draw) and has_other_masks:
            yield Draw.DROPOUT
        if has_other_tokens:
            yield Draw.TOKENS

    def _faults(self) -> Iterator[Setting]:
        """Yield the ways in which one side's draws are not random, while the other side's are."""
        old, new = map(self._reshuffles, (0, 1))
        for length in old.keys() & new.keys() if self._has_as_many_steps else ():
            if old[length] != new[length]:
                yield _fault("reshuffle", old[length], "the samples are {} shuffled for each epoch")
        for key, subject in (("digests", "samples"), ("states", "random numbers")):
            before, after = (_varies(course, key) for course in (self._old, self._new))
            if {before, after} == {True, False} and (key == "digests" or all(self._models_draw)):
                wording = f"the steps {{}} get fresh {subject}"
                yield _fault(f"fresh {subject}", bool(before), wording)

    def _reshuffles(self, side: int) -> dict[int | str, bool]:
        """Say, for each length of shuffled sequence, whether more than one step drew a new order.

        A sequence that is shorter than a batch cannot be the dataset, and is left out.
        """
        shuffles, steps = reversed(self._entries(side, "shuffles")), defaultdict(set)
        for (length, _), step in {(n, digest): step for step, n, digest in shuffles}.items():
            # No training follows an order that is drawn after the last step.
            if step != self._runs.endings[side].get("steps"):
                steps[length].add(step)
        batch = max(2, len(samples_in(self._old, 0, "digests")))
        return {n: len(own) > 1 for n, own in steps.items() if n == STREAM or n >= batch}

    @property
    def _ranks_draw_separately(self) -> bool:
        """Whether each rank gets its own draws, so that ranks generate different synthetic samples.

        If the sides distribute samples to ranks differently, all ranks need the same draws. The
        exception is a script whose first runs show that each rank generates its own samples.
        """
        states = (
            {str(course.steps[0][UNSTORED]["states"][:1]) for course in side}
            for side in zip(*self._runs.ranks, strict=True)
        )
        makes_up_own = self.other_data[0] and Draw.ORDER not in self.differ
        return not self._runs.splits.differ_in_ranks or (
            makes_up_own and any(len(own) > 1 for own in states)
        )

    @property
    def _routes_to_experts(self) -> bool:
        return all((each.observation or {}).get("routes") for each in self._runs.outcomes)

    @property
    def _has_other_states(self) -> bool:
        return self._entries(0, "states") != self._entries(1, "states")

    @property
    def _models_draw(self) -> list[bool]:
        return [each.steps[-1][UNSTORED]["model_draws"] for each in (self._old, self._new)]

    @property
    def _begins_differently(self) -> bool:
        old, new = (samples_in(each, 0, "digests")[:1] for each in (self._old, self._new))
        return old != new or not old

    @property
    def _has_as_many_steps(self) -> bool:
        return len({each.get("steps") for each in self._runs.endings}) == 1

    def _entries(self, side: int, key: str) -> list[Any]:
        """List the entries under `key` that a side's first rank noted over its whole run."""
        processes = self._runs.endings[side].get("processes", [])[:1]
        later = [each for own in processes for each in own[UNSTORED][key]]
        return [*_entries(self._runs.ranks[0][side], key), *later]


def _entries(course: Course, key: str) -> Iterator[Any]:
    return (each for step in course.steps for each in step[UNSTORED][key])


def _fault(name: str, was_so: bool, wording: str) -> Setting:
    clause = wording.format("no longer" if was_so else "now")
    return Setting(name, was_so, not was_so, Effect.ALWAYS, wording=clause, what="data")


def _varies(course: Course, key: str) -> bool | None:
    """Say whether samples or generator states change from step to step. None means unknown."""
    noted = [tuple(step[UNSTORED][key]) for step in course.steps[1:]]
    return len({*noted}) > 1 if len(noted) > 1 and all(noted) else None


def _common_starts(old: Course, new: Course) -> Starts:
    """Return a seed, mean and deviation for each parameter whose starting values differ.

    Return nothing if any such parameter differs in its norm or mean, which chance does not explain.
    """
    starts: Starts = {}
    for seed, name in enumerate(name for name in old.start if name in new.start):
        before, after = old.start[name], new.start[name]
        if distance(before, after) < SAME_START:
            continue
        size, dtype = old.tensors[name].size, old.tensors[name].dtype
        slack = _SAMPLING_ERRORS / math.sqrt(size) + SAME_START
        has_same_mean = abs(before[SUM] - after[SUM]) <= 2 * slack * math.sqrt(size) * before[NORM]
        is_alike = has_same_mean and math.isclose(before[NORM], after[NORM], rel_tol=slack)
        if dtype not in _DRAWN_TYPES or not is_alike:
            return {}
        mean = float(before[SUM] / size)
        starts[name] = seed, mean, math.sqrt(max(0, before[NORM] ** 2 / size - mean**2))
    return starts
