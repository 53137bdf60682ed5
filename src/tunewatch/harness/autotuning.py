"""Control how Triton and torch.compile choose their kernels' configurations on a shared GPU."""

import contextlib
import fcntl
import functools
import hashlib
import importlib
import json
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from tunewatch.core.atomic import write_atomically
from tunewatch.core.machine import usable_cores
from tunewatch.harness.watching.patches import Function, wrap_on_import

_TRITON_AUTOTUNER = "triton.runtime.autotuner:Autotuner"
_INDUCTOR_BENCHMARKS = (
    "torch._inductor.runtime.benchmarking:TritonBenchmarker.benchmark_gpu",
    "torch._inductor.runtime.benchmarking:InductorBenchmarker.benchmark_gpu",
)


def stop_autotuning() -> None:
    """Have torch.compile and Triton take each kernel's first configuration.

    On a shared GPU, autotuning would choose by chance, and two equal sides would seem to differ.
    """
    settings: Any = importlib.import_module("torch._inductor.config")
    settings.triton.autotune_pointwise = False
    settings.dynamic_scale_rblock = False
    with contextlib.suppress(ImportError):
        stop_triton_autotuning()


def stop_triton_autotuning() -> None:
    from triton.runtime.autotuner import Autotuner

    prune = Autotuner.prune_configs
    Autotuner.prune_configs = lambda self, arguments: prune(self, arguments)[:1]
    Autotuner._bench = lambda self, *arguments, **options: [0.0, 0.0, 0.0]


def autotune_in_turns(own_caches: Path, other_caches: Path) -> None:
    """Let one job at a time benchmark a configuration, and share Triton's timings between sides.

    The two folders belong to this side and the other side, and have a common parent.
    """
    # The job keeps one descriptor, so that a benchmark that calls another does not wait for itself.
    lock = os.open(own_caches.parent / "autotuning.lock", os.O_RDWR | os.O_CREAT, 0o600)
    for name in _INDUCTOR_BENCHMARKS:
        wrap_on_import(name, functools.partial(_holding, lock))
    timings = _TritonTimings(own_caches / "autotuning", other_caches / "autotuning")
    wrap_on_import(f"{_TRITON_AUTOTUNER}.prune_configs", timings.noting_candidates)
    wrap_on_import(f"{_TRITON_AUTOTUNER}._bench", lambda own: _holding(lock, timings.sharing(own)))


def _holding(lock: int, function: Function) -> Function:
    def call_with_lock(*arguments: Any, **options: Any) -> Any:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            return function(*arguments, **options)
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)

    return call_with_lock


class _TritonTimings:
    """The timings of Triton's configurations. A side reuses only those of the other side.

    So a kernel that both sides have is tuned once, and runs alike on both. A kernel that differs is
    tuned again in every pair, so that the luck of its tuning counts as noise and not as a change.
    """

    def __init__(self, own: Path, other: Path) -> None:
        self._own, self._other = own, other
        self._uncompiled: Sequence[Any] = ()

    def noting_candidates(self, prune: Function) -> Function:
        def prune_and_note(*arguments: Any, **options: Any) -> Any:
            self._uncompiled = prune(*arguments, **options)
            return self._uncompiled

        return prune_and_note

    def sharing(self, bench: Function) -> Function:
        def read_or_bench(autotuner: Any, *arguments: Any, config: Any, **options: Any) -> Any:
            name = _name_of_timing(autotuner, config, arguments, options)
            if (self._other / name).exists():
                timing = json.loads((self._other / name).read_bytes())
            else:
                _compile_on_all_cores(autotuner.fn, self._uncompiled, arguments, options)
                self._uncompiled = ()
                timing = bench(autotuner, *arguments, config=config, **options)
            write_atomically(self._own / name, json.dumps(timing).encode())
            return timing

        return read_or_bench


def _name_of_timing(
    autotuner: Any, config: Any, arguments: Sequence[Any], options: Mapping[str, Any]
) -> str:
    """Return a digest of the kernel's source, its configuration and the sizes of its inputs."""
    kernel = autotuner.fn
    while not hasattr(kernel, "cache_key"):
        kernel = kernel.fn
    inputs = [
        (each.shape, getattr(each, "dtype", None)) if hasattr(each, "shape") else each
        for each in (*arguments, *(value for name, value in options.items() if name != "grid"))
    ]
    return hashlib.sha256(repr([kernel.cache_key, str(config), inputs]).encode()).hexdigest()


def _compile_on_all_cores(
    kernel: Any, configs: Sequence[Any], arguments: Sequence[Any], options: Mapping[str, Any]
) -> None:
    """Compile a kernel's candidates at once. One after the other, they can take many minutes."""
    import triton

    # The autotuner compiles whatever is not compiled here, which before Triton 3.6 is everything.
    with (
        contextlib.suppress(Exception),
        ThreadPoolExecutor(len(usable_cores())) as pool,
        triton.AsyncCompileMode(pool, ignore_errors=True),
    ):
        # A candidate's hook may change the arguments that it is compiled for.
        for config in (config for config in configs if not config.pre_hook):
            kernel.run(*arguments, **{**options, **config.all_kwargs(), "warmup": True})
