"""Work out what each parameter takes, from `build`'s annotations or else from its values."""

import inspect
import types
import typing
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from tunewatch.core.case import stored_value
from tunewatch.core.parameter import KINDS, Parameter, Within
from tunewatch.harness.benchmark import Benchmark
from tunewatch.harness.script import Script


def declared_values(benchmark: Benchmark) -> list[list[object]]:
    """Return a list of values for each parameter. asv also allows one bare list."""
    declared = list(getattr(benchmark, "params", []))
    return [declared] if declared and not isinstance(declared[0], list | tuple) else declared


def describe_parameters(benchmark: Benchmark) -> list[Parameter]:
    """Describe each parameter, in the order of `param_names`."""
    hints = _hints(benchmark)
    # The value of `setup_cache` comes before the parameters.
    if hasattr(benchmark, "setup_cache") and len(hints) > len(declared_values(benchmark)):
        hints = hints[1:]
    tiers = getattr(benchmark, "tiers", {}).values()
    described = []
    for index, values in enumerate(declared_values(benchmark)):
        elsewhere = [each for tier in tiers for each in tier[benchmark.param_names[index]]]
        parts = list(_parts(hints[index])) if index < len(hints) else []
        literals = [each for part in parts if isinstance(part, tuple) for each in part]
        kinds = _kinds(part for part in parts if isinstance(part, type))
        if not kinds and not literals:
            kinds = _kinds(type(each) for each in [*values, *elsewhere])
        # An object such as a dtype can only be named by its text.
        objects = [each for each in values if type(each).__name__ not in KINDS]
        choices = [stored_value(repr(each)) for each in [*literals, *objects]]
        bounds = next((part for part in parts if isinstance(part, Within)), Within())
        described.append(Parameter(kinds, choices, bounds))
    return described


def _hints(benchmark: Benchmark) -> list[object]:
    try:
        taking = benchmark.command if isinstance(benchmark, Script) else benchmark.build
        signature = inspect.signature(taking, eval_str=True)
    except NameError:
        # An annotation may name what is imported for type checkers alone.
        return []
    named = signature.parameters.values()
    return [each.annotation for each in named if each.kind is not each.VAR_POSITIONAL]


def _parts(hint: Any) -> Iterator[object]:
    """Yield an annotation's types, its bounds, and a tuple of values for each `Literal`."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Literal:
        yield arguments
    elif origin in (Annotated, typing.Union, types.UnionType):
        for argument in arguments:
            yield from _parts(argument)
    else:
        yield hint


def _kinds(found: Iterator[type]) -> list[str]:
    names = {each.__name__ for each in found}
    return [kind for kind in KINDS if kind in names]
