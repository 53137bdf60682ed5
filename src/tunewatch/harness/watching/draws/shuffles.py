"""Note each shuffle by Python, NumPy, torch or datasets. On request, use one common order."""

import functools
import pickle
import random
import sys
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from tunewatch.core.observation import STREAM
from tunewatch.harness.watching.draws.generators import digest_of, wrap_in_torch
from tunewatch.harness.watching.patches import Function, after_import, wrap_on_import

# A process notes at most this many shuffles, which bounds the size of its reports.
_MOST_NOTED = 2000
# The first entries of a permutation are enough to tell it from another.
_COMPARED_ENTRIES = 64
_SHUFFLE = random.Random.shuffle


class Shuffles:
    """A shuffle is identified by its length, and by a digest of what decides its real order."""

    def __init__(self, is_equalised: bool, applies: Callable[[], bool]) -> None:
        self._is_equalised, self._applies = is_equalised, applies
        self.steps_done, self._count = 0, 0
        self._last_caller: object = None
        self._noted: list[tuple[int, int | str, str]] = []
        self._numbers: dict[int, dict[str, int]] = defaultdict(dict)
        wrap_in_torch("randperm", self._wrap_randperm)
        wrap_on_import(
            "datasets.iterable_dataset:IterableDataset.shuffle", self._wrap_stream_shuffle
        )
        after_import("numpy.random", self._watch_numpy)
        shuffle = self._wrap_in_place_shuffle(_SHUFFLE, random.Random.getstate)
        setattr(random.Random, "shuffle", shuffle)  # noqa: B010
        vars(random)["shuffle"] = vars(random)["_inst"].shuffle

    def take(self) -> list[tuple[int, int | str, str]]:
        """List the steps done, the length and the digest of each shuffle since the last call."""
        noted, self._noted = self._noted, []
        return noted

    def _note(self, length: int | str, drawn: object) -> str:
        digest = digest_of(pickle.dumps(drawn))
        if self._count < _MOST_NOTED:
            self._count += 1
            self._noted.append((self.steps_done, length, digest))
        return digest

    def _order(self, length: int, drawn: object, by_sampler: bool = False) -> list[int] | None:
        """Note a shuffle. Return the common order, or None if the real order stands.

        Two shuffles whose real orders differ get different common orders, so a script that shuffles
        its inputs and its labels apart still goes wrong. A DataLoader's sampler always gets the
        first common order, however often the script has peeked at the data.
        """
        digest = self._note(length, drawn)
        if not self._is_equalised:
            return None
        numbers, order = self._numbers[length], [*range(length)]
        number = 0 if by_sampler else numbers.setdefault(digest, len(numbers))
        _SHUFFLE(random.Random(number), order)
        return order

    def _wrap_randperm(self, permute: Function) -> Function:
        @functools.wraps(permute)
        def permute_and_note(*arguments: Any, **options: Any) -> Any:
            drawn = permute(*arguments, **options)
            if drawn.is_meta or not self._applies():
                return drawn
            caller = sys._getframe(1)
            by_sampler = isinstance(caller.f_locals.get("self"), _sampler_class())
            # At the end of an epoch, torch's sampler draws one more order, and uses none of it.
            if by_sampler and caller is self._last_caller:
                return drawn
            self._last_caller = caller if by_sampler else self._last_caller
            order = self._order(len(drawn), drawn[:_COMPARED_ENTRIES].tolist(), by_sampler)
            return drawn if order is None else drawn.copy_(drawn.new_tensor(order))

        return permute_and_note

    def _wrap_in_place_shuffle(self, shuffle: Function, state_of: Function) -> Function:
        @functools.wraps(_SHUFFLE)
        def shuffle_and_note(generator: Any, x: Any, *arguments: Any, **options: Any) -> None:
            is_plain = self._applies() and not any([*arguments, *options.values()])
            if not is_plain or (order := self._order(len(x), state_of(generator))) is None:
                shuffle(generator, x, *arguments, **options)
                return
            # The generator must move on as it would have.
            shuffle(generator, [*order])
            moved = x[order] if hasattr(x, "shape") else [x[place] for place in order]
            for place, item in enumerate(moved):
                x[place] = item

        return shuffle_and_note

    def _watch_numpy(self, generators: Any) -> None:
        base, make, shuffle = generators.Generator, generators.default_rng, generators.shuffle
        # NumPy's own classes cannot be patched. `permutation` calls the `shuffle` of a subclass.
        own = self._wrap_in_place_shuffle(
            base.shuffle, lambda generator: generator.bit_generator.state
        )
        noting = type(base.__name__, (base,), {"shuffle": own})
        generators.default_rng = lambda seed=None: (
            seed if isinstance(seed, base) else noting(make(seed).bit_generator)
        )
        legacy = self._wrap_in_place_shuffle(
            lambda _, x: shuffle(x), lambda _: generators.get_state()
        )

        def permutation(x: Any) -> Any:
            numpy = sys.modules["numpy"]
            items = (
                numpy.arange(x)
                if isinstance(x, int | numpy.integer)
                else numpy.array(x, subok=True)
            )
            legacy(None, items)
            return items

        generators.shuffle, generators.permutation = functools.partial(legacy, None), permutation

    def _wrap_stream_shuffle(self, shuffle: Function) -> Function:
        """Note the shuffle of a streamed dataset. Its common order is the unshuffled order."""

        @functools.wraps(shuffle)
        def shuffle_and_note(stream: Any, *arguments: Any, **options: Any) -> Any:
            if options.get("buffer_size") == 1:
                return shuffle(stream, *arguments, **options)
            self._note(STREAM, None)
            return stream if self._is_equalised else shuffle(stream, *arguments, **options)

        return shuffle_and_note


def _sampler_class() -> type:
    sampler: type = sys.modules["torch"].utils.data.Sampler
    return sampler
