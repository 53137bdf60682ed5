"""A course is one rank's view of a training run: its starting weights and its watched steps.

Tensors are keyed by name. Losses and samples cover the whole step over all ranks. Each tensor is
represented by a `Row`, which is the sketch of the whole tensor even if the run shards it.
"""

import difflib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy
from numpy.typing import NDArray

from tunewatch.core.observation import (
    FIRST_BUCKET,
    NORM,
    UNSTORED,
    Observation,
    added_digests,
    mean_loss,
    unpack,
    with_repeats,
)

Row = NDArray[numpy.float64]
Rows = dict[str, Row]

# These keys of a step hold sketches.
SKETCHED = ("gradients", "update", "output")
# Within this relative distance, two tensors have the same starting values, perhaps in another
# dtype.
SAME_START = 0.02
# A new side's tensor gets this suffix if the old side uses its name for a tensor of another shape.
RESIZED = " (new)"


class Tensor(NamedTuple):
    shape: tuple[int, ...]
    dtype: str

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Course:
    """One rank's view of a run. `start` has the sketches of the weights before the first step.

    Each of `steps` is a step of the observation, with its sketches unpacked into `Rows`. Its added
    key `optimizer` has the optimizer's settings for each trained parameter.
    """

    tensors: dict[str, Tensor] = field(default_factory=dict)
    start: Rows = field(default_factory=dict)
    steps: list[dict[str, Any]] = field(default_factory=list)
    rank: int = 0

    def renamed(self, names: Mapping[str, str]) -> "Course":
        def rename(by_name: Mapping[str, Any]) -> dict[str, Any]:
            return {names.get(name, name): value for name, value in by_name.items()}

        keys = (*SKETCHED, "optimizer")
        steps = [step | {key: rename(step[key]) for key in keys} for step in self.steps]
        return replace(self, tensors=rename(self.tensors), start=rename(self.start), steps=steps)


def courses_of(observation: Observation) -> list[Course]:
    ranks = observation["ranks"]
    courses = []
    for rank in range(len(ranks)):
        steps = map(_whole_step, zip(*ranks[rank:], *ranks[:rank], strict=True))
        courses.append(replace(_course([*map(with_repeats, steps, ranks[0])]), rank=rank))
    return courses


def tensors_of(*stored: Mapping[str, Any]) -> Course:
    """Return the tensors of a model, or of a checkpoint's shards, as a course with only a start."""
    parts = [_course([{"tensors": each["tensors"], "start": each["rows"]}]) for each in stored]
    return Course(
        dict(item for part in parts for item in part.tensors.items()),
        dict(item for part in parts for item in part.start.items()),
    )


def new_names(old: Course, new: Course) -> dict[str, str]:
    """Map the new side's tensor names to the old side's.

    A renamed tensor is recognised by its starting values, or else by the end of its name. A tensor
    without a partner keeps its name, with the suffix `RESIZED` if the old side uses that name too.
    """

    def fits(old_name: str, new_name: str) -> bool:
        if old.tensors[old_name].shape != new.tensors[new_name].shape:
            return False
        if not (old_name in old.start and new_name in new.start):
            return old_name == new_name
        return distance(old.start[old_name], new.start[new_name]) < SAME_START

    if _shapes(old) == _shapes(new):
        # Layers that are built in another order draw each other's values, so names are safer here.
        return {name: name for name in new.tensors}
    kept = {name for name in new.tensors if name in old.tensors and fits(name, name)}
    names, free = {name: name for name in kept}, [name for name in old.tensors if name not in kept]
    for name in (name for name in new.tensors if name not in kept):
        if candidates := [other for other in free if fits(other, name)]:
            names[name] = max(candidates, key=lambda other: _likeness(name, other))
            free.remove(names[name])
    for name in (name for name in new.tensors if name not in names):
        same_shape = [
            other for other in free if old.tensors[other].shape == new.tensors[name].shape
        ]
        if alike := [other for other in same_shape if _has_same_ending(name, other)]:
            names[name] = min(alike, key=lambda other: abs(len(other) - len(name)))
            free.remove(names[name])
        elif name in old.tensors:
            names[name] = name + RESIZED
    return names


def gap(one: Row, other: Row) -> float:
    """Estimate the norm of two tensors' difference, from sketches that may differ in length."""
    buckets = min(len(one), len(other)) - FIRST_BUCKET
    with numpy.errstate(invalid="ignore"):
        a, b = (row[FIRST_BUCKET:].reshape(-1, buckets).sum(0) for row in (one, other))
        return float(numpy.linalg.norm(a - b))


def distance(one: Row, other: Row) -> float:
    """Estimate the norm of two tensors' difference, relative to the larger tensor."""
    return gap(one, other) / (max(one[NORM], other[NORM]) or 1)


def _whole_step(ranks: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Return the step `ranks[0]`, with the loss, inputs and labels of all `ranks` merged in."""
    if len(ranks) == 1:
        return ranks[0]
    step: dict[str, Any] = ranks[0] | {
        "loss": mean_loss(own["loss"] for own in ranks),
        "data": _added_by_name([own["data"] for own in ranks]),
    }
    if labels := [*filter(None, (own.get("resolved", {}).get("labels") for own in ranks))]:
        count, digest = sum(e["count"] for e in labels), added_digests(e["digest"] for e in labels)
        step["resolved"] = step["resolved"] | {"labels": {"count": count, "digest": digest}}
    if UNSTORED in step:
        parts = [own[UNSTORED] for own in ranks]
        digests, samples = (
            [e for own in parts for e in own[key]] for key in ("digests", "samples")
        )
        step[UNSTORED] = parts[0] | {
            "digests": digests,
            "unpadded": _added_by_name([own.get("unpadded", {}) for own in parts]),
            # A rank stops reporting its samples once they are too many.
            "samples": samples if len(samples) == len(digests) else parts[0]["samples"],
            "spelling": dict(item for own in parts for item in own["spelling"].items()),
        }
    return step


def _added_by_name(by_rank: Sequence[dict[str, str]]) -> dict[str, str]:
    names = dict.fromkeys(name for own in by_rank for name in own)
    return {name: added_digests(own.get(name, "0") for own in by_rank) for name in names}


def _course(stored: list[dict[str, Any]]) -> Course:
    course = Course()
    described = [tensor for step in stored for tensor in step["tensors"]]
    course.tensors.update({t["name"]: Tensor(tuple(t["shape"]), t["dtype"]) for t in described})

    def rows(packed: dict[str, Any] | None) -> Rows:
        by_number = unpack(packed) if packed else {}
        return {described[n]["name"]: numpy.array(row, float) for n, row in by_number.items()}

    for step in stored:
        course.start.update(rows(step.get("start")))
        groups = step.get("resolved", {}).get("groups", ())
        optimizer = {described[n]["name"]: group for group in groups for n in group["of"]}
        sketches = {key: rows(step.get(key)) for key in SKETCHED}
        course.steps.append(step | sketches | {"optimizer": optimizer})
    return course


def _shapes(course: Course) -> dict[str, tuple[int, ...]]:
    return {name: tensor.shape for name, tensor in course.tensors.items()}


def _likeness(name: str, other: str) -> float:
    return difflib.SequenceMatcher(None, name.split("."), other.split(".")).ratio()


def _has_same_ending(name: str, other: str) -> bool:
    """Say whether two names are equal, apart from a prefix that one of them has."""
    return f".{name}".endswith(f".{other}") or f".{other}".endswith(f".{name}")
