"""Turn two ways into a step that is only checked."""

import functools
from collections.abc import Callable

import torch

from tunewatch.harness.step import Step
from tunewatch.workloads.equivalences import ways
from tunewatch.workloads.equivalences.table import PAIRS, Way
from tunewatch.workloads.recipes.data import draw_samples
from tunewatch.workloads.support import DTYPES, pick

TOLERANCES = {torch.float32: 1e-3, torch.bfloat16: 0.05}

Compute = Callable[[], ways.Results]


def pair_step(name: str, model: str, layers: int, dtype: str, seq: int, device: str) -> Step:
    pair, chosen = pick("pair", name, PAIRS), pick("dtype", dtype, DTYPES)
    subject = ways.Subject(model, layers, chosen, device, draw_samples(pair.samples, seq))

    def follow(way: Way) -> Compute:
        return functools.cache(lambda: getattr(ways, way.action)(subject, way.recipe))

    checked = follow(pair.checked)
    if pair.checked.action == "on_two_ranks":
        # The meters start the GPU, after which no fork can use it.
        checked()
    names = pair.checked.name, pair.trusted.name
    return agreement_step(checked, follow(pair.trusted), names, TOLERANCES[chosen])


def agreement_step(
    checked: Compute, trusted: Compute, names: tuple[str, str], tolerance: float
) -> Step:
    """Check one way against another, which goes first. A breach names both."""
    run, reference = (naming_pair(way, *names) for way in (checked, trusted))
    return Step(run, reference=reference, tolerance=tolerance, only_checked=True)


def naming_pair(compute: Compute, checked: str, trusted: str) -> Compute:
    return lambda: {
        f"{what} with {checked}, against {trusted},": tensor for what, tensor in compute().items()
    }
