"""The functions that the fork server runs as jobs. Each takes and returns plain JSON."""

import contextlib
import importlib
import importlib.util
import os
import runpy
import sys
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from tunewatch.core.case import Value, stored_value
from tunewatch.core.launch import Launch
from tunewatch.core.pipes import answer_questions
from tunewatch.core.record import Outcome
from tunewatch.core.settings import Effort
from tunewatch.core.stack import imported_versions
from tunewatch.core.status import Skip, Status
from tunewatch.core.subject import Subject
from tunewatch.core.working_folder import allow_common_folder, job_folder
from tunewatch.harness import autotuning, sharing
from tunewatch.harness.benchmark import Benchmark
from tunewatch.harness.failures import explain
from tunewatch.harness.parameters import declared_values, describe_parameters
from tunewatch.harness.script import Script
from tunewatch.harness.stages import Stages
from tunewatch.meters.contention import stop_spinning
from tunewatch.meters.executed_lines import ExecutedLines
from tunewatch.meters.python_calls import PythonCalls

Json = dict[str, Any]
Values = tuple[object, ...]


def measure_case(effort: Json, print_model: bool, **case: Any) -> Json:
    """Measure one case, and return its outcome with the versions that it imported."""
    chosen = Effort(**effort)
    _empty_compile_caches(chosen.cold_compile)

    def measure(instance: Benchmark, values: Values) -> Json:
        built = instance.trial(*values)
        shown = print_model and built.step.model is not None
        return asdict(instance.measure(*values, effort=chosen)) | {
            "model": str(built.step.model) if shown else None,
            "prime_compiler": _should_prime(built.compiled, instance.device, chosen),
        }

    return _work_on_case(measure, **case)


def count_case(effort: Json, moved: list[str], **case: Any) -> Json:
    """Count one case without timing it, and return its outcome with its `survey`."""
    chosen = replace(Effort(**effort), timed=False)
    _empty_compile_caches(chosen.cold_compile)

    def count(instance: Benchmark, values: Values) -> Json:
        from tunewatch.harness.survey import Surveyor

        surveyor = Surveyor(instance, Path(case["suite"]).name, moved)
        stages = Stages()
        with _set_up(instance, values):
            built = instance.trial(*values)
            with stages.of("survey"):
                surveyor.look_at(built)
            if surveyor.only_checks:
                # No first call is timed here, so these cases may share Triton's compiled kernels.
                _move_compile_caches(Path(case["caches"], "untimed"), for_torch_compile_too=False)
            measured = instance.measure(*values, effort=chosen)
            with stages.of("survey"):
                outcome, survey = surveyor.finish(measured)
        outcome.stages.update(stages.seconds)
        return asdict(outcome) | {
            "survey": asdict(survey),
            "prime_compiler": _should_prime(built.compiled, instance.device, chosen),
        }

    return _work_on_case(_sharing_gpu(count), **case, set_up=False)


def count_growth(**case: Any) -> Json:
    """Return an outcome with only one case's `memory_growth`."""

    def count(instance: Benchmark, values: Values) -> Json:
        from tunewatch.meters.growth import measure_growth_once_warm

        # Share the cores with the other side, which is counted at the same time. Keep all threads,
        # as a run on one thread would hide a leak in the others.
        if instance.device == "cpu":
            stop_spinning()
        with _set_up(instance, values):
            growth = measure_growth_once_warm(instance.trial(*values).call)
        return asdict(Outcome(Status.OK, metrics={"memory_growth": growth}))

    return _work_on_case(_sharing_gpu(count), **case, set_up=False)


def profile_case(trace: str, with_allocations: bool, **case: Any) -> Json:
    """Return an outcome with one case's `profile`, and write its Chrome trace to `trace`."""

    def profile(instance: Benchmark, values: Values) -> Json:
        found = instance.trial(*values).profile(Path(trace), with_allocations)
        return asdict(Outcome(Status.OK)) | {"profile": asdict(found)}

    return _work_on_case(profile, **case)


def follow_case(files: list[str], **case: Any) -> Json:
    """Return an outcome with the lines of `files` that one case `executed`, even if it fails."""
    executed = ExecutedLines(files)

    def call(instance: Benchmark, values: Values) -> Json:
        built = instance.trial(*values)
        built.call.prepare()
        built.call.run()
        return asdict(Outcome(Status.OK))

    return _work_on_case(call, **case) | {"executed": executed.to_json()}


def observe_case(nudge: float, after: int, **case: Any) -> Json:
    """Return an outcome with what one case computes in one call, made `after` some other calls."""

    def observe(instance: Benchmark, values: Values) -> Json:
        from tunewatch.harness.observed_step import observe_step

        if instance.device == "cuda":
            # A case is observed up to three times and never timed, so its kernels may be cached.
            _move_compile_caches(Path(case["caches"], "untimed"), for_torch_compile_too=True)
        observation = observe_step(instance, values, nudge, after)
        return asdict(Outcome(Status.OK, observation=observation))

    return _work_on_case(_sharing_gpu(observe), **case, set_up=False)


def describe_script(**case: Any) -> Json:
    """Return an outcome with the `launch` that a `Script` class gives for one case."""

    def describe(instance: Benchmark, values: Values) -> Json:
        assert isinstance(instance, Script)
        words = instance.command(*values)
        if isinstance(words, str) or not words:
            raise TypeError('command must return a list of words, such as ["train.py"]')
        launch = Launch(tuple(map(str, words)), str(instance.folder), instance.steps)
        return asdict(Outcome(Status.OK)) | {"launch": asdict(launch)}

    return _work_on_case(describe, **case, set_up=False)


def take_turns(effort: Json, one_queue: bool, other_caches: str, **case: Any) -> Json:
    """Build one case, and time its calls whenever the runner asks."""
    allow_common_folder()
    if one_queue:
        sharing.use_one_queue()
    if case["device"] == "cuda":
        autotuning.autotune_in_turns(Path(case["caches"]), Path(other_caches))

    def serve(instance: Benchmark, values: Values) -> Json:
        from tunewatch.harness.turn_timer import TurnTimer

        with contextlib.ExitStack() as set_up:
            with sharing.one_thread(instance.device):
                set_up.enter_context(_set_up(instance, values))
            built, chosen = instance.trial(*values), Effort(**effort)
            answer_questions(job_folder(), TurnTimer(built, chosen).answer)
        should_prime = _should_prime(built.compiled, instance.device, chosen)
        return asdict(Outcome(Status.OK)) | {"prime_compiler": should_prime}

    return _work_on_case(serve, **case, set_up=False)


def list_parameters(suite: str, benchmarks: list[str]) -> Json:
    return {
        name: [asdict(each) for each in describe_parameters(_instance_of(suite, name))]
        for name in benchmarks
    }


def build_cases(
    suite: str, benchmark: str, cases: list[dict[str, Value]], device: str, caches: str
) -> Json:
    """Build each case without running it, to learn which of them could run."""
    outcomes = []
    for params in cases:
        try:
            from tunewatch.harness.built_case import build_step

            instance, values = _instantiate(suite, benchmark, params, device, caches)
            if isinstance(instance, Script):
                instance.command(*values)
            else:
                build_step(instance, values)
            outcomes.append(Outcome(Status.OK))
        except Exception as error:
            outcomes.append(explain(error, Subject.of_this_process(), Path(suite).name))
    return {"outcomes": [asdict(outcome) for outcome in outcomes]}


def probe_noise(device: str) -> Json:
    from tunewatch.meters.probes import measure_noise

    return measure_noise(device)


def probe_peak(device: str) -> Json:
    from tunewatch.meters.probes import measure_peak_flops

    return measure_peak_flops(device)


def run_script(argv: list[str], suite: str, packages: list[str], surveyed: bool = False) -> Json:
    """Run the Python file through which asv runs a hand-written benchmark.

    With `surveyed`, the result lists the packages that were `used`, and the times mean nothing.
    """
    sys.argv = argv
    outcome, calls = Outcome(Status.OK), PythonCalls()
    try:
        with calls.counting() if surveyed else contextlib.nullcontext():
            runpy.run_path(argv[0], run_name="__main__")
    except SystemExit as stop:
        if stop.code:
            raise
    except Exception as error:
        outcome = explain(error, Subject.of_this_process(), Path(suite).name)
        print(outcome.log, file=sys.stderr)
    own = {Path(suite).name, *Subject.of_this_process().packages}
    used = calls.packages_used(own) if surveyed else []
    return asdict(outcome) | {"versions": imported_versions(packages), "used": used}


def _empty_compile_caches(for_torch_compile_too: bool) -> None:
    """Move the compilers' caches into the job's own folder, which is new and empty."""
    _move_compile_caches(job_folder(), for_torch_compile_too)


def _move_compile_caches(folder: Path, for_torch_compile_too: bool) -> None:
    os.environ["TRITON_CACHE_DIR"] = str(folder / "triton-cache")
    if for_torch_compile_too:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder / "inductor-cache")


def _sharing_gpu(work: Callable[[Benchmark, Values], Json]) -> Callable[[Benchmark, Values], Json]:
    """Wrap untimed `work`, so that it can share a GPU with other jobs."""

    def work_on_shared_gpu(instance: Benchmark, values: Values) -> Json:
        allow_common_folder()
        if instance.device == "cuda":
            sharing.use_one_queue()
            autotuning.stop_autotuning()
            # No timed job may find these untuned kernels in a cache.
            _empty_compile_caches(for_torch_compile_too=True)
        with sharing.one_thread(instance.device):
            return work(instance, values)

    return work_on_shared_gpu


def _work_on_case(
    work: Callable[[Benchmark, Values], Json],
    suite: str,
    benchmark: str,
    params: dict[str, Value],
    device: str,
    packages: list[str],
    caches: str,
    set_up: bool = True,
) -> Json:
    """Build the named case and do `work` on it. An exception becomes the case's outcome."""
    try:
        instance, values = _instantiate(suite, benchmark, params, device, caches)
        with _set_up(instance, values) if set_up else contextlib.nullcontext():
            result = work(instance, values)
    except Exception as error:
        result = asdict(explain(error, Subject.of_this_process(), Path(suite).name))
    return result | {"versions": imported_versions(packages)}


@contextlib.contextmanager
def _set_up(instance: Benchmark, values: Values) -> Iterator[None]:
    """Call `setup` and `teardown`, so that a class may extend them as under stock asv."""
    instance.setup(*values)
    try:
        yield
    finally:
        instance.teardown(*values)


def _should_prime(compiled: bool, device: str, effort: Effort) -> bool:
    """Say whether the server should preload torch's compiler. A cold first call rules it out."""
    return compiled and device == "cpu" and not effort.cold_compile


def _instance_of(suite: str, benchmark: str) -> Benchmark:
    module, _, name = f"{_import_suite(Path(suite))}.{benchmark}".rpartition(".")
    instance: Benchmark = getattr(importlib.import_module(module), name)()
    return instance


def _instantiate(
    suite: str, benchmark: str, params: dict[str, Value], device: str, caches: str
) -> tuple[Benchmark, Values]:
    instance = _instance_of(suite, benchmark)
    instance.device = device
    # A value that JSON cannot carry, such as a dtype, travels as its text.
    values = tuple(
        next((each for each in choices if repr(stored_value(repr(each))) == repr(value)), value)
        for choices, value in zip(declared_values(instance), params.values(), strict=True)
    )
    if values in getattr(instance, "skip_params", ()):
        raise Skip("the class lists this case in skip_params")
    if setup_cache := getattr(instance, "setup_cache", None):
        from tunewatch.harness.setup_cache import with_cache

        method = instance.command if isinstance(instance, Script) else instance.build
        values = with_cache(setup_cache, method, values, Path(caches, setup_cache.__qualname__))
    return instance, values


def _import_suite(folder: Path) -> str:
    """Import the suite by its path, so that no other package of that name is taken for it."""
    spec = importlib.util.spec_from_file_location(folder.name, folder / "__init__.py")
    assert spec is not None and spec.loader is not None
    if folder.name not in sys.modules:
        sys.modules[folder.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[folder.name])
    return folder.name
