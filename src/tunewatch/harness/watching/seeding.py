"""Seed a script's random generators. Any seed that it sets itself comes later, and wins."""

import itertools
import os
import random
from collections.abc import Callable
from typing import Any

from tunewatch.harness.watching.patches import after_import, wrap_on_import


def seed_everything() -> None:
    # Unseeded ranks draw different numbers, and so must these.
    rank = os.environ.get("RANK", "")
    seed = int(rank) if rank.isdigit() else 0
    random.seed(seed)
    after_import("numpy.random", lambda generators: generators.seed(seed))
    after_import("torch", lambda torch: torch.default_generator.manual_seed(seed))
    after_import("torch", lambda torch: torch.cuda.manual_seed_all(seed))
    seeds = itertools.count(seed << 32)

    def seeded(make: Callable[..., Any]) -> Callable[..., Any]:
        return lambda seed=None: make(next(seeds) if seed is None else seed)

    wrap_on_import("numpy.random:default_rng", seeded)
