"""Leave to chance which side goes first, and how long a pair is."""

import random

# The generator that the `random` module shares belongs to the caller of the API.
_CHANCE = random.Random()


def either_order(count: int = 2) -> list[int]:
    return _CHANCE.sample(range(count), count)


def between(least: int, most: int) -> int:
    return _CHANCE.randint(least, most)
