"""Compare the samples of a step, however they are ordered, batched, padded or packed.

The samples' tokens are users' data. They are shown in the terminal, and never stored.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from tunewatch.analysis.numerics.course import Course
from tunewatch.core.errors import count_of
from tunewatch.core.observation import IGNORED_LABEL, OF_SAMPLES, UNSTORED

Sample = dict[str, list[int]]

# An excerpt has this many tokens before and after the first token that differs.
_AROUND = 4


def samples_in(course: Course, step: int, key: str = "samples") -> list[Any]:
    """List a step's samples or their "digests". A stored run has neither."""
    return [*course.steps[step].get(UNSTORED, {}).get(key, ())]


def differing_inputs(old: Course, new: Course, step: int) -> list[str]:
    """List the inputs that both sides' models get, and that differ."""
    before, after = (course.steps[step].get("data", {}) for course in (old, new))
    return [name for name in before if name in after and before[name] != after[name]]


def has_other_data(old: Course, new: Course, step: int) -> bool:
    before, after = (samples_in(course, step, "digests") for course in (old, new))
    inputs = differing_inputs(old, new, step)
    if before and after:
        one, other = (course.steps[step][UNSTORED].get("unpadded", {}) for course in (old, new))
        equal = {*OF_SAMPLES, *(name for name, _ in one.items() & other.items())}
        return sorted(before) != sorted(after) or not equal.issuperset(inputs)
    return bool(inputs)


def first_other_row(old: Course, new: Course) -> int | None:
    """Return the first row in which two sides' first batches hold different samples, if any."""
    before, after = (course.steps[0][UNSTORED]["rows"] for course in (old, new))
    # An input that differs as a whole may differ only in its layout, as by padding. It is left out.
    equal = before.keys() & after.keys() - {*differing_inputs(old, new, 0)}
    lists = [(before[name], after[name]) for name in equal]
    lists.append((samples_in(old, 0, "digests"), samples_in(new, 0, "digests")))
    places = ((_first_difference(*own), min(map(len, own))) for own in lists)
    return min((place for place, length in places if place < length), default=None)


def sample_difference(old: Course, new: Course, step: int) -> str | None:
    """Say which sample of a step differs and where, without revealing its contents."""
    before, after = (samples_in(course, step, "digests") for course in (old, new))
    if not (before and after) or sorted(before) == sorted(after):
        return None
    if (old_place := _first_unmatched(before, after)) is None or (
        place := _first_unmatched(after, before)
    ) is None:
        return f"a step has {count_of(len(after), 'sample')} in place of {len(before)}"
    seen = [
        sorted(each for n in range(len(course.steps)) for each in samples_in(course, n, "digests"))
        for course in (old, new)
    ]
    if seen[0] == seen[1]:
        return "the model gets the same samples in another order"
    if after[place] in seen[0] and before[old_place] in seen[1]:
        return "the samples come in another order"
    if not (pair := _first_other_samples(old, new, step)):
        return f"sample {place + 1} differs"
    (tokens, new_tokens), (labels, new_labels) = ([each[key] for each in pair] for key in pair[0])
    if tokens != new_tokens:
        lengths = f"{len(new_tokens):,} tokens in place of {len(tokens):,}, and "
        where = f"other tokens from position {_first_difference(tokens, new_tokens) + 1} on"
        return f"sample {place + 1} has {lengths if len(tokens) != len(new_tokens) else ''}{where}"
    where = f"another label at position {_first_difference(labels, new_labels) + 1}"
    counts = [len(own) - own.count(IGNORED_LABEL) for own in (labels, new_labels)]
    told = f" ({counts[1]:,} labels in place of {counts[0]:,})" if counts[0] != counts[1] else ""
    return f"sample {place + 1} has the same tokens and {where}{told}"


def excerpt(sides: Sequence[Course], spelled: Sequence[Course]) -> list[str]:
    """Show the tokens around the first difference. They are users' data, and never stored."""
    old, new = sides
    steps = range(min(len(old.steps), len(new.steps)))
    if not (pair := next(filter(None, (_first_other_samples(old, new, n) for n in steps)), None)):
        return []
    key = "tokens" if pair[0]["tokens"] != pair[1]["tokens"] else "labels"
    place = _first_difference(pair[0][key], pair[1][key])
    start, lines = max(0, place - _AROUND), []
    for role, sample, course in zip(("old", "new"), pair, spelled, strict=True):
        texts = dict(item for step in course.steps for item in step[UNSTORED]["spelling"].items())
        own = sample[key][start : place + _AROUND + 1]
        shown = (
            f"{each}={texts[str(each)]!r}" if str(each) in texts else str(each) for each in own
        )
        lines.append(f"{role} {key} from position {start + 1}: {' '.join(shown)}")
    return lines


def _first_other_samples(old: Course, new: Course, step: int) -> tuple[Sample, Sample] | None:
    before, after = (samples_in(course, step, "digests") for course in (old, new))
    found = []
    for course, own, other in ((old, before, after), (new, after, before)):
        place, samples = _first_unmatched(own, other), samples_in(course, step)
        if place is None or place >= len(samples):
            return None
        found.append(samples[place])
    return found[0], found[1]


def _first_unmatched(own: Sequence[str], other: Sequence[str]) -> int | None:
    """Return the place of the first sample that the other side lacks in this step."""
    left = Counter(other)
    for place, digest in enumerate(own):
        if not left[digest]:
            return place
        left[digest] -= 1
    return None


def _first_difference(one: Sequence[object], other: Sequence[object]) -> int:
    places = (n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(places, min(len(one), len(other)))
