"""Seed the global random generators, digest their state, and make draws independent of it."""

import contextlib
import functools
import importlib
import itertools
import os
import pickle
import random
import sys
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from tunewatch.harness.watching.patches import Function, after_import, wrap_on_import

Seeding = Callable[[int], contextlib.AbstractContextManager[None]]

# These methods of a tensor draw a layer's starting values.
_IN_PLACE_DRAWS = ("uniform_", "normal_")
# These functions draw data, in torch, Python's `random` and `numpy.random`.
_TORCH_DRAWS = ("rand", "randn", "randint", "normal", "bernoulli")
_TORCH_LIKE_DRAWS = ("rand_like", "randn_like", "randint_like")
_PYTHON_DRAWS = (
    "random",
    "randint",
    "randrange",
    "choice",
    "choices",
    "sample",
    "uniform",
    "gauss",
)
_NUMPY_DRAWS = ("random", "rand", "randn", "randint", "choice", "normal", "uniform")


def seed_everything() -> None:
    """Seed all generators. Any seed that the script sets itself comes later, and wins."""
    # Unseeded ranks would draw different numbers, so each rank gets its own seed.
    seed = own_rank()
    random.seed(seed)
    after_import("numpy.random", lambda generators: generators.seed(seed))
    after_import("torch", lambda torch: torch.default_generator.manual_seed(seed))
    after_import("torch", lambda torch: torch.cuda.manual_seed_all(seed))
    seeds = itertools.count(seed << 32)

    def seeded(make: Function) -> Function:
        return lambda seed=None: make(next(seeds) if seed is None else seed)

    wrap_on_import("numpy.random:default_rng", seeded)


def own_rank() -> int:
    rank = os.environ.get("RANK", "")
    return int(rank) if rank.isdigit() else 0


def seed_torch(seed: int) -> None:
    for generator in _generators_of_torch():
        generator.manual_seed(seed)


@contextlib.contextmanager
def torch_seeded(seed: int) -> Iterator[None]:
    """Seed torch for a block, and then put its generators back."""
    states = [(each, each.get_state()) for each in _generators_of_torch()]
    seed_torch(seed)
    try:
        yield
    finally:
        for generator, state in states:
            generator.set_state(state)


def state_of_torch() -> str:
    return digest_of(b"".join(each.get_state().numpy() for each in _generators_of_torch()))


def state_of_others() -> str:
    return digest_of(pickle.dumps([random.getstate(), sys.modules["numpy"].random.get_state()]))


def digest_of(data: bytes) -> str:
    return f"{zlib.crc32(data):08x}"


def is_repeated_by_torch() -> bool:
    """Say whether torch is compiling this code, or may be recomputing it in a backward pass."""
    torch = sys.modules.get("torch")
    if torch is None or not hasattr(torch, "compiler"):
        return False
    return bool(torch.compiler.is_compiling() or is_in_backward())


def is_in_backward() -> bool:
    """Say whether a backward pass is running, as it is when checkpointing recomputes a layer."""
    return bool(sys.modules["torch"]._C._current_graph_task_id() != -1)


def wrap_in_torch(name: str, wrapper: Callable[[Function], Function]) -> None:
    """Wrap an operator such as `torch.randperm`, in a way that TorchScript still compiles."""

    def wrap(torch: Any) -> None:
        # torch caches its list of the functions that get the default device. Fill that cache now,
        # while the functions are still the originals.
        importlib.import_module("torch.utils._device")._device_constructors()
        setattr(torch, name, wrapped := wrapper(getattr(torch, name)))
        torch.jit._builtins._register_builtin(wrapped, f"aten::{name}")

    after_import("torch", wrap)


def equalise_starting_values(applies: Callable[[], bool]) -> None:
    for name in _IN_PLACE_DRAWS:
        wrap_on_import(f"torch:Tensor.{name}", _equalising(torch_seeded, applies, by_rank=False))


def equalise_other_draws(applies: Callable[[], bool], by_rank: bool) -> None:
    for name in (*_TORCH_DRAWS, *_TORCH_LIKE_DRAWS):
        wrap_in_torch(name, functools.partial(_drawn_on_cpu, applies))
        wrap_in_torch(name, _equalising(torch_seeded, applies, by_rank))
    for name in _PYTHON_DRAWS:
        wrap_on_import(f"random:{name}", _equalising(_python_seeded, applies, by_rank))
    for name in _NUMPY_DRAWS:
        wrap_on_import(f"numpy.random:{name}", _equalising(_numpy_seeded, applies, by_rank))


def _drawn_on_cpu(applies: Callable[[], bool], draw: Function) -> Function:
    """Give a draw on a GPU the values that it would have on a CPU."""

    @functools.wraps(draw)
    def portable(*arguments: Any, **options: Any) -> Any:
        torch, drawn = sys.modules["torch"], draw(*arguments, **options)
        if not (applies() and drawn.is_cuda) or options.get("generator") or "out" in options:
            return drawn
        moved = [each.cpu() if torch.is_tensor(each) else each for each in arguments]
        named = {
            n: e.cpu() if torch.is_tensor(e) else e for n, e in options.items() if n != "device"
        }
        with torch.device("cpu"):
            drawn.data.copy_(draw(*moved, **named))
        return drawn

    return portable


def _equalising(seeded: Seeding, applies: Callable[[], bool], by_rank: bool) -> Function:
    return functools.partial(_equalised, seeded, applies, by_rank)


def _equalised(
    seeded: Seeding, applies: Callable[[], bool], by_rank: bool, draw: Function
) -> Function:
    """Make a draw depend only on its sizes, and on how many draws of the same kind came before.

    The script's seed and its other draws then have no effect, unless the script passes a generator.
    """
    counts: Counter[str] = Counter()

    @functools.wraps(draw)
    def equalised(*arguments: Any, **options: Any) -> Any:
        if not applies():
            return draw(*arguments, **options)
        shapes = (getattr(each, "shape", each) for each in (*arguments, options.get("size")))
        kind = f"{draw.__name__} {[each for each in shapes if isinstance(each, int | tuple)]}"
        kind += f" {own_rank()}" if by_rank else ""
        counts[kind] += 1
        with seeded(zlib.crc32(f"{kind} {counts[kind]}".encode())):
            return draw(*arguments, **options)

    return equalised


@contextlib.contextmanager
def _python_seeded(seed: int) -> Iterator[None]:
    state = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(state)


@contextlib.contextmanager
def _numpy_seeded(seed: int) -> Iterator[None]:
    generators = sys.modules["numpy.random"]
    state = generators.get_state()
    generators.seed(seed)
    try:
        yield
    finally:
        generators.set_state(state)


def _generators_of_torch() -> list[Any]:
    torch = sys.modules["torch"]
    # `cuda.default_generators` is empty until CUDA has started.
    return [torch.default_generator, *torch.cuda.default_generators]
