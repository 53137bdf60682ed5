"""An observation: what one run computed, reduced to sketches that can be compared.

It is plain JSON, and docs/records.md describes its keys.
"""

import array
import base64
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

Observation = dict[str, Any]
# A row holds a tensor's norm, its sum, and then its buckets.
NORM, SUM, FIRST_BUCKET = 0, 1, 2
# These keys hold rows. Another rank leaves them out where they equal the first rank's.
_SHARED = ("start", "gradients", "update")
# A step's or an ending's part of this name serves only the running command. It has users' data.
UNSTORED = "unstored"
# This stands for the length of a shuffled stream.
STREAM = "stream"
IGNORED_LABEL = -100
# These inputs of a model make up its samples.
OF_SAMPLES = ("input 1", "input_ids", "attention_mask", "position_ids", "labels", "shift_labels")


class Point(NamedTuple):
    """A tensor at the border of a module, or with the `direction` backward its gradient.

    `place` is one of the three below, or the name of a weight. `number` counts equal shapes.
    """

    direction: str
    module: str
    place: str
    shape: tuple[int, ...]
    number: int = 1

    @property
    def key(self) -> str:
        return " ".join(map(str, self))


INPUT, OUTPUT, CHOICE = "<input>", "<output>", "<choice>"


def stored_part(observation: Observation) -> Observation:
    def stored(parts: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
        return [{key: value for key, value in each.items() if key != UNSTORED} for each in parts]

    found = observation | {"ranks": [*map(stored, observation["ranks"])]}
    if ending := observation.get("ending"):
        found["ending"] = ending | {"processes": stored(ending["processes"])}
    return found


def pack(rows: Mapping[int, Sequence[float]]) -> dict[str, Any]:
    """Store a row for each tensor's number, as 32-bit floats."""
    values = array.array("f", [value for row in rows.values() for value in row])
    return {"of": list(rows), "rows": base64.b64encode(values.tobytes()).decode()}


def unpack(packed: Mapping[str, Any]) -> dict[int, Sequence[float]]:
    values = array.array("f", base64.b64decode(packed["rows"]))
    width = len(values) // max(1, len(packed["of"]))
    return {number: values[n * width : (n + 1) * width] for n, number in enumerate(packed["of"])}


def without_repeats(step: dict[str, Any], of_first_rank: Mapping[str, Any]) -> dict[str, Any]:
    """Drop the rows that the first rank has too, as it does under data parallelism."""
    return {
        key: value
        for key, value in step.items()
        if key not in _SHARED or value != of_first_rank.get(key)
    }


def with_repeats(step: dict[str, Any], of_first_rank: Mapping[str, Any]) -> dict[str, Any]:
    return {key: of_first_rank[key] for key in _SHARED if key in of_first_rank} | step
