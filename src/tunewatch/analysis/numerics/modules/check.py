"""Plan the trials of a script's modules, and add what they show to the verdict on numerics.

A trial is one forward and backward pass before the first step. Judging each module separately finds
a fault that is far below the noise of the whole model.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from tunewatch.analysis.numerics.course import Course
from tunewatch.analysis.numerics.modules import code
from tunewatch.analysis.numerics.modules.departures import (
    Departure,
    cuts_for,
    departures_of,
    first_beyond_floor,
    first_on_real_inputs,
)
from tunewatch.analysis.numerics.modules.trials import Json, Trial, paired
from tunewatch.analysis.numerics.samples import first_other_row, has_other_data, samples_in
from tunewatch.analysis.numerics.sentences import capital, share, start_difference, times
from tunewatch.analysis.numerics.whole_run import Runs
from tunewatch.core.change import Change, Verdict
from tunewatch.core.observation import CHOICE, INPUT, OF_SAMPLES, OUTPUT, UNSTORED
from tunewatch.core.record import Outcome

# A trial takes whole samples of the first batch, up to about this many tokens.
_MOST_TOKENS = 2048
# The chart of distances by module shows at most this many modules in each direction.
_MOST_IN_CHART = 120


class _DepartingModule(NamedTuple):
    sides: Sequence[Trial]
    module: str
    direction: str
    clause: str
    departures: Sequence[Departure]


class ModuleCheck:
    """Two trials of each side's model: the first on its real inputs, the second on equal inputs.

    An order for a trial names the `rows` or `samples` of the batch to use. For the second trial it
    adds the `nudge`, and the `cuts`: the tensors between modules that seeded noise replaces.
    """

    def __init__(self, first: Runs) -> None:
        self._nudge = first.nudge
        # If the sides distribute samples to ranks differently, only their first ranks share any.
        ranks_differ = first.splits.differ_in_ranks
        pairs = first.ranks[:1] if ranks_differ else first.ranks
        self._batches = [_common_batch(*sides, ranks_differ) for sides in pairs]
        # Each item has a rank, the number of a model, and both sides' first trials of that model.
        self._trials: list[tuple[int, int, tuple[Trial, Trial]]] = []
        self._second_runs: Runs | None = None
        self._has_taken_second = False
        self._failure: str | None = None

    def orders(self) -> list[dict[str, Any]]:
        """Return the fields of each side's `Plan` that order the next trial."""
        cuts: list[list[dict[str, list[float]]]] = [[{} for _ in self._batches] for _ in range(2)]
        for rank, _, sides in self._trials:
            for side, own in enumerate(cuts_for(*sides)):
                cuts[side][rank] |= own
        return [
            {
                "trials": [
                    batch | {"cuts": own, "nudge": self._nudge if self._trials else 0}
                    for batch, own in zip(self._batches, by_rank, strict=True)
                ]
            }
            for by_rank in cuts
        ]

    def take_first(self, runs: Runs) -> None:
        """Store the first trials of `runs`, unless the sides' weights or data differ."""
        if any(has_other_data(*sides, 0) or start_difference(*sides) for sides in runs.ranks):
            return
        for rank, batch in enumerate(self._batches):
            (old, new), names = runs.ranks[rank], runs.names[rank]
            place = first_other_row(old, new)
            if not batch["samples"] and place is not None and place < batch["rows"]:
                self._failure = "the sides' first batches begin with other samples"
            reports = [*zip(*map(self._reports, (old, new)), strict=False)]
            self._trials += (
                (rank, number, paired(before, after, old.tensors, names))
                for number, (before, after) in enumerate(reports)
                if not self._failure
            )

    @property
    def needs_second(self) -> bool:
        return bool(self._trials) and not self._has_taken_second

    @property
    def differ_on_real_inputs(self) -> bool:
        return any(old.report["passes"] != new.report["passes"] for *_, (old, new) in self._trials)

    def take_second(self, outcomes: Sequence[Outcome]) -> None:
        self._has_taken_second = True
        if all(each.observation for each in outcomes):
            self._second_runs = Runs(outcomes)
        else:
            self._failure = "a further run gave no result"

    def added_to(self, row: Change) -> Change:
        """Name the first module that departs. That is a change even if the whole run shows none."""
        if row.numerics is None or row.numerics.what in ("start", "data"):
            return row
        is_suspect = row.numerics.step == 1 and row.numerics.what in ("loss", "gradients")
        found = next(self._departing_modules(is_suspect), None)
        told = [*code.differing_kernels(self._trials[0][2])] if self._trials else []
        if self._failure and row.verdict is Verdict.SAME:
            told.append(f"its modules could not be judged one by one, as {self._failure}")
        if found:
            row = _with_module(row, found)
        if not told or row.verdict is Verdict.INCONCLUSIVE:
            return row
        return replace(row, reason=f"{row.reason or ''} {capital('; '.join(told))}.".strip())

    def _departing_modules(self, is_suspect: bool) -> Iterator[_DepartingModule]:
        for rank, number, sides in self._trials if self._second_runs else ():
            assert self._second_runs is not None
            cut = [
                self._reports(course)[number : number + 1]
                for course in self._second_runs.ranks[rank]
            ]
            if self._failure or not all(cut):
                return
            where = f"on rank {rank}, " if rank else ""
            departures = departures_of(sides, [own[0] for own in cut], self._nudge)
            first = first_beyond_floor(departures)
            if (not first or first.point.direction == "backward") and (one := _overwriting(sides)):
                yield _DepartingModule(sides, one[0], "backward", where + one[1], departures)
            elif first:
                clause = f"{where}on equal inputs, {_subject(first)} {_how(first)}"
                yield _DepartingModule(
                    sides, first.owner, first.point.direction, clause, departures
                )
            elif is_suspect and (first := first_on_real_inputs(departures)):
                clause = (
                    f"{where}on its real inputs, {_subject(first)} is off by {share(first.real)}"
                )
                yield _DepartingModule(
                    sides, first.owner, first.point.direction, clause, departures
                )

    def _reports(self, course: Course) -> list[Json]:
        reports: list[Json] = course.steps[0][UNSTORED]["trials"]
        failures = [each["failure"] for each in reports if "failure" in each]
        if failures or not reports:
            self._failure = next(iter(failures), "no call of a model was seen")
        return reports


def has_failed_trial(outcome: Outcome) -> bool:
    ranks = outcome.observation["ranks"] if outcome.observation else ()
    return any("failure" in each for own in ranks for each in own[0][UNSTORED]["trials"])


def _common_batch(old: Course, new: Course, ranks_differ: bool) -> dict[str, Any]:
    """Choose a batch that is equal on both sides.

    That is the first rows of the model's first call. If those rows differ, as by padding, both
    sides get the old side's first samples.
    """
    before, after = (course.steps[0][UNSTORED]["shapes"] for course in (old, new))
    rows = min((shape[0] for own in (before, after) for shape in own.values()), default=1)
    samples = samples_in(old, 0)
    if samples:
        rows = min(rows, max(1, _MOST_TOKENS // max(len(each["tokens"]) for each in samples)))
    layouts = [{name: shape[1:] for name, shape in own.items()} for own in (before, after)]
    is_only_text = "input_ids" in before and all(name in OF_SAMPLES for name in before)
    is_by_token = all(len(each["labels"]) in (0, len(each["tokens"])) for each in samples)
    # If a draw gave different data, it is not known yet how many rows will match on equal draws.
    place = (
        (1 if ranks_differ else None) if has_other_data(old, new, 0) else first_other_row(old, new)
    )
    if (layouts[0] != layouts[1] or place is not None) and is_only_text and is_by_token and samples:
        return {"rows": rows, "samples": samples[:rows]}
    return {"rows": rows if place is None else max(1, min(rows, place)), "samples": []}


def _overwriting(sides: Sequence[Trial]) -> tuple[str, str] | None:
    """Find the last module that overwrites a shared gradient on only one side.

    Return its name and a clause that describes the fault.
    """
    old, new = ([n for n, facts in side.modules.items() if "overwrites" in facts] for side in sides)
    for own, other, words in ((new, old, "overwrites"), (old, new, "no longer overwrites")):
        if names := [name for name in reversed(own) if name not in other]:
            others = (
                f"do {names[1]} and {len(names) - 2} more" if names[2:] else f"does {names[-1]}"
            )
            more = f", as {others}" if names[1:] else ""
            return names[0], f"it {words} a gradient that another branch still needs{more}"
    return None


def _subject(found: Departure) -> str:
    direction, module, place = found.point[:3]
    part = module.removeprefix(f"{found.owner}.")
    if place == CHOICE:
        return "the score by which it chooses"
    if place not in (INPUT, OUTPUT):
        return f"the gradient of its {place if module == found.owner else f'{part}.{place}'}"
    if module == found.owner:
        return "its output" if direction == "forward" else "the gradient of its input"
    return f"{'what' if direction == 'forward' else 'the gradient that'} it passes to {part}"


def _how(found: Departure) -> str:
    if math.isinf(found.distance):
        return "is finite on only one side"
    if abs(found.size) > max(found.allowed_size, found.distance / 2):
        return f"is {times(math.exp(found.size))} as large"
    return f"is off by {share(found.distance)}, where rounding explains {share(found.floor)}"


def _with_module(row: Change, found: _DepartingModule) -> Change:
    assert row.numerics is not None
    old, new = (side.modules[found.module] for side in found.sides)
    names = {name: own for own, name in found.sides[1].names.items()}
    name = names[found.module] or new["class"]
    before, after = (
        ", ".join(filter(None, [each["class"], each["source"]])) for each in (old, new)
    )
    clauses = [found.clause, *code.differing_attributes(found.sides, found.module)]
    told = (
        f"The first module that departs is {name} ({after}"
        f"{f'; before {before}' if before != after else ''}): {', and '.join(clauses)}."
    )
    numerics = replace(
        row.numerics,
        module=name,
        direction=found.direction,
        source=new["source"],
        old_source=old["source"],
        code=code.differing_lines(found.sides, found.module, found.direction),
        by_module=_by_module(found.departures),
    )
    if row.verdict is Verdict.CHANGED:
        return replace(row, reason=f"{row.reason} {told}", numerics=numerics)
    what = "output" if found.direction == "forward" else "gradients"
    numerics = replace(numerics, level="changed", step=1, what=what)
    return replace(row, verdict=Verdict.CHANGED, reason=told, numerics=numerics)


def _by_module(departures: Sequence[Departure]) -> dict[str, dict[str, list[Any]]]:
    """Return the chart's curves for each direction.

    Of many neighbours, the worst module is kept.
    """
    found = {}
    for direction in ("forward", "backward"):
        worst: dict[str, Departure] = {}
        for each in (each for each in departures if each.point.direction == direction):
            worst[each.owner] = max(worst.get(each.owner, each), each, key=lambda e: e.excess)
        every = [each for each in departures if each is worst.get(each.owner)]
        width = math.ceil(len(every) / _MOST_IN_CHART) or 1
        groups = (every[start : start + width] for start in range(0, len(every), width))
        if shown := [max(group, key=lambda each: each.excess) for group in groups]:
            distances = [min(each.distance, 2.0) for each in shown]
            # If a module departs by its norm, the limit is lowered so that the chart shows the
            # excess.
            limits = [
                min(each.allowed, apart / each.excess) if each.excess > 1 else each.allowed
                for each, apart in zip(shown, distances, strict=True)
            ]
            curves = {"distance": distances, "floor": [e.floor for e in shown], "allowed": limits}
            found[direction] = {"modules": [each.owner or "the model" for each in shown]} | {
                name: [float(f"{value:.3g}") for value in own] for name, own in curves.items()
            }
    return found
