"""An observation: what one run computed, reduced to sketches that can be compared.

A tensor's sketch, also called its row, has its norm, its sum, and buckets: sums of its elements
under fixed random signs. The distance of two sketches estimates that of the tensors, so no weight
is ever copied. Sketches are stored together: `of` has the tensors' numbers, and `rows` has their
rows as 32-bit floats in base64.

An observation is plain JSON, with these keys:

    rounding_error: that of the least precise type in use.
    routes: whether a step routes by a top-k choice, as a mixture of experts does.
    packages: the import names of the packages that the script uses.
    ranks: a list of the watched steps for each rank.
    ending: what came after those steps, if the run went on.

A script's step has these keys:

    tensors: the `name`, `shape` and `dtype` of each parameter that is new in this step. Parameters
        are numbered in this order, from 0.
    start, gradients, update: sketches of whole tensors, even where a rank holds only a shard. A
        later rank omits a key whose sketches equal the first rank's.
    data: a digest of each of the model's inputs, by name.
    samples: a digest of the samples without their padding. The ranks' digests add up to the step's.
    loss, losses: the rank's loss, and its part from each backward pass.
    logged: the figures that the rank logged or printed. Printed ones, NaN and infinities are text.
    resolved: the settings in force. Each of the optimizers' `groups` has its settings, and its
        parameters' numbers in `of`. `labels` has their `count` and `digest`, and `max_grad_norm`
        and `max_grad_value` any clipping. `trainer`, `model`, `dropout`, `training_mode`,
        `parallelism`, `planned_steps` and `schedule` are there only in the step where they change.
    settings: the groups' distinct values, which earlier releases stored in place of `resolved`.

A benchmark's `Step` has one rank with one step, whose keys are `tensors`, the sketches of its
`output`, and its `figures`.

An ending has these keys:

    steps: the number of steps that were taken.
    is_whole, is_cut: whether the training ended by itself, and whether it was shortened.
    fitting_steps: the most steps that a training could have had and still run whole.
    loop: the `epochs` and `samples` of a plain loop over a DataLoader.
    processes: an entry for the program that trained, and then for each other program of the
        command. It has sketches of all models at the `start`, as they have `moved` and as they were
        `loaded`. Its `later_steps` and `evaluations` cover all ranks. Its last `figures` are the
        first rank's, beside the `figures_of_other_ranks`.
    files: for each name, its `bytes`, and the sketches of its `contents` if it was read. This is
        null if the end was not reached.

While a command runs, each step and process also has an `unstored` part with users' data. The
history drops it. A recorded run keeps only its digests of samples, shuffles and generators, its
sketches, and the shapes of the inputs.
"""

import array
import base64
import hashlib
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

Observation = dict[str, Any]
# A row holds a tensor's norm, its sum, and then its buckets.
NORM, SUM, FIRST_BUCKET = 0, 1, 2
# The rows that are stored together have about this many buckets in all, which keeps a record small.
_STORED_BUCKETS = 2048
# A stored row has at least this many buckets.
FEWEST_BUCKETS = 8
# A stored row has at most this many buckets.
MOST_BUCKETS = 64
# A rank reports rows under this key if they are of shards, which must be added to other ranks'.
SHARDS = "shards"
# These keys hold rows. A later rank omits a key whose rows equal the first rank's.
_SHARED = ("start", "gradients", "update")
# This key of a step or an ending holds users' data. It is removed before anything is stored.
UNSTORED = "unstored"
# These parts of the unstored data are only digests, shapes and sketches, and may be recorded.
_RECORDABLE = ("digests", "rows", "shapes", "drawn", "states", "model_draws", "shuffles")
# An evaluation keeps this many samples: those with the smallest keys, whatever their order.
KEPT_SAMPLES = 64
# This stands for the length of a shuffled stream, which is not known.
STREAM = "stream"
# This names predictions whose padding cannot be told from their real positions.
WITH_PADDING = "padded rows"
IGNORED_LABEL = -100
# These inputs of a model make up its samples, or say where each of them lies in a batch.
OF_SAMPLES = (
    *("input 1", "input_ids", "labels", "shift_labels"),
    *("attention_mask", "position_ids", "seq_idx", "cu_seq_lens_q", "cu_seq_lens_k"),
)


class Point(NamedTuple):
    """A tensor that enters or leaves a module. If `direction` is backward, it is the gradient.

    place: `INPUT`, `OUTPUT`, `CHOICE` for a router's scores, or the name of a weight.
    number: the point's position among the points that agree in all other fields.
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


def stored_buckets(rows: int, fewest: int = FEWEST_BUCKETS) -> int:
    """Return how many buckets each row keeps. The more rows there are, the fewer."""
    buckets = MOST_BUCKETS
    while buckets > fewest and buckets * rows > _STORED_BUCKETS:
        buckets //= 2
    return buckets


def added_digests(digests: Iterable[str]) -> str:
    """Combine the digests of a step's parts. They are added, so order and split do not matter."""
    return f"{sum(int(each, 16) for each in digests) % 16**12:012x}"


def mean_loss(by_rank: Iterable[float | str | None]) -> float | str | None:
    """Return the mean of the ranks' losses. A loss that is not finite is text, for JSON's sake."""
    if not (losses := [float(each) for each in by_rank if each is not None]):
        return None
    mean = sum(losses) / len(losses)
    return mean if math.isfinite(mean) else str(mean)


def recordable_part(observation: Observation) -> Observation:
    """Reduce the unstored parts to digests, shapes and sketches, which reveal no user's data."""

    def reduced(part: Mapping[str, Any]) -> dict[str, Any]:
        own = part[UNSTORED]
        sampled = [hashlib.sha256(repr(each).encode()).hexdigest()[:12] for each in own["sampled"]]
        kept = {key: own[key] for key in _RECORDABLE if key in own}
        return {**part, UNSTORED: kept | {"samples": [], "spelling": {}, "sampled": sampled}}

    found = observation | {"ranks": [[*map(reduced, own)] for own in observation["ranks"]]}
    if ending := observation.get("ending"):
        found["ending"] = ending | {"processes": [*map(reduced, ending["processes"])]}
    return found


def pack(rows: Mapping[int, Sequence[float]]) -> dict[str, Any]:
    """Store a row for each tensor's number, as 32-bit floats."""
    values = array.array("f", [value for row in rows.values() for value in row])
    return {"of": list(rows), "rows": base64.b64encode(values.tobytes()).decode()}


def packed(rows: Mapping[int, Any], fewest_buckets: int = FEWEST_BUCKETS) -> dict[str, Any]:
    """Add up the buckets of NumPy rows until few enough are left, and `pack` the rows."""
    buckets = stored_buckets(len(rows), fewest_buckets)
    return pack(
        {
            number: [row[NORM], row[SUM], *row[FIRST_BUCKET:].reshape(-1, buckets).sum(0)]
            for number, row in sorted(rows.items())
        }
    )


def unpack(stored: Mapping[str, Any]) -> dict[int, Sequence[float]]:
    values = array.array("f", base64.b64decode(stored["rows"]))
    width = len(values) // max(1, len(stored["of"]))
    return {number: values[n * width : (n + 1) * width] for n, number in enumerate(stored["of"])}


def without_repeats(step: dict[str, Any], of_first_rank: Mapping[str, Any]) -> dict[str, Any]:
    """Drop the rows that equal the first rank's, as all do under data parallelism."""
    return {
        key: value
        for key, value in step.items()
        if key not in _SHARED or value != of_first_rank.get(key)
    }


def with_repeats(step: dict[str, Any], of_first_rank: Mapping[str, Any]) -> dict[str, Any]:
    """Put back the rows that `without_repeats` has dropped."""
    return {key: of_first_rank[key] for key in _SHARED if key in of_first_rank} | step
