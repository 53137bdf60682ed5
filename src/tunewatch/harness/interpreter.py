"""Run Triton kernels on a CPU, mending where Triton's interpreter differs from a GPU."""

import functools
import importlib.util
import os
import sys
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy
from numpy.typing import NDArray

from tunewatch.core.status import Skip
from tunewatch.harness.autotuning import stop_triton_autotuning


@functools.cache
def interpret_triton() -> bool:
    """Turn Triton's interpreter on, unless Triton is imported already. Say whether it is on."""
    if "triton" not in sys.modules:
        os.environ["TRITON_INTERPRET"] = "1"
    if os.environ.get("TRITON_INTERPRET") != "1" or importlib.util.find_spec("triton") is None:
        return False
    from triton.runtime import interpreter

    _work_in_place(interpreter)
    _patch_once_a_launch(interpreter)
    _pass_floats_as_scalars(interpreter)
    _allow_scalars_as_bounds(interpreter)
    _stand_in_for_libdevice(interpreter)
    _compute_bfloat16(interpreter)
    _skip_beside_new_numpy(interpreter)
    _define_tuned_kernels_without_driver(interpreter)
    stop_triton_autotuning()
    _sort_quickly(interpreter)
    # Overflow is only reported in debug mode, and looking for it takes a third of the time.
    builder = interpreter.interpreter_builder
    if hasattr(builder.options, "sanitize_overflow"):
        builder.options = replace(builder.options, sanitize_overflow=False)
    return True


def _skip_beside_new_numpy(interpreter: Any) -> None:
    """Skip every launch in Triton before 3.2 with numpy 2, where each load gives garbage."""
    version = interpreter.triton.__version__

    def refuse(*_: object, **__: object) -> None:
        raise Skip(f"on a CPU, Triton {version} reads wrong numbers with numpy 2: pin numpy<2")

    if version.startswith(("3.0.", "3.1.")) and not numpy.__version__.startswith("1."):
        interpreter.GridExecutor.__call__ = refuse


def _define_tuned_kernels_without_driver(interpreter: Any) -> None:
    """Triton 3.2 and 3.3 ask the GPU's driver for a timer as soon as a tuned kernel is defined."""
    if interpreter.triton.__version__.startswith(("3.2.", "3.3.")):
        autotuner: Any = importlib.import_module("triton.runtime.autotuner")
        autotuner.driver = SimpleNamespace(active=SimpleNamespace(get_benchmarker=lambda: None))


def _sort_quickly(interpreter: Any) -> None:
    """Have numpy do the XOR reductions of `tl.sort`, which take seconds element by element."""
    reduce = interpreter.ReduceOps.generic_reduce

    def reduce_xor_at_once(self: Any, inputs: Any) -> Any:
        if self.combine_fn.fn.__name__ != "_xor_combine":
            return reduce(self, inputs)
        data = numpy.bitwise_xor.reduce(inputs[0].handle.data, self.axis, keepdims=self.keep_dims)
        return [self.to_tensor(data, inputs[0].dtype)]

    interpreter.ReduceOps.generic_reduce = reduce_xor_at_once


def _work_in_place(interpreter: Any) -> None:
    """Skip the interpreter's copies to the host, which keep tensors alive in reference cycles."""
    interpreter.GridExecutor._init_args_hst = lambda self, args, kwargs: (args, kwargs)
    interpreter.GridExecutor._restore_args_dev = lambda self, *arguments: None


def _patch_once_a_launch(interpreter: Any) -> None:
    """Patch Triton's language once for each launch, instead of at every call of a helper."""
    launch, call = interpreter.GridExecutor.__call__, interpreter.InterpretedFunction.__call__
    patched_for: set[object] = set()

    def launch_afresh(self: Any, *args: object, **kwargs: object) -> object:
        patched_for.clear()
        return launch(self, *args, **kwargs)

    def call_helper(self: Any, *args: object, **kwargs: object) -> object:
        if self in patched_for:
            # Before 3.2, Triton ran a function as it was written.
            function = self.rewrite() if hasattr(self, "rewrite") else self.fn
            return function(*args, **kwargs)
        patched_for.add(self)
        return call(self, *args, **kwargs)

    interpreter.GridExecutor.__call__ = launch_afresh
    interpreter.InterpretedFunction.__call__ = call_helper


def _pass_floats_as_scalars(interpreter: Any) -> None:
    """Pass a float as an fp32 scalar with methods such as `to`, as a compiled kernel gets it."""
    tl, convert = interpreter.tl, interpreter._implicit_cvt

    def convert_floats_too(argument: object) -> object:
        if isinstance(argument, float):
            data = numpy.array([argument], dtype=numpy.float32)
            return tl.tensor(interpreter.TensorHandle(data, tl.float32), tl.float32)
        return convert(argument)

    interpreter._implicit_cvt = convert_floats_too


def _allow_scalars_as_bounds(interpreter: Any) -> None:
    """Allow a scalar as a loop's bound. Triton calls `int` on an array, which numpy 2.4 refuses."""
    patch_tensor = interpreter._patch_lang_tensor

    def patch_index_too(tensor: Any, *scope: Any) -> None:
        patch_tensor(tensor, *scope)
        # Since 3.6, Triton notes its patches in a scope, to undo them later.
        assign = scope[0].set_attr if scope else setattr
        assign(tensor, "__index__", lambda self: int(self.handle.data.item()))

    interpreter._patch_lang_tensor = patch_index_too


def _stand_in_for_libdevice(interpreter: Any) -> None:
    from triton.language.extra import libdevice

    def elementwise(function: Any) -> Any:
        def apply(x: Any) -> Any:
            handle = interpreter.interpreter_builder.unary_op(x.handle, function)
            return interpreter.tl.tensor(handle, x.type)

        return apply

    libdevice.rsqrt = elementwise(lambda x: 1 / numpy.sqrt(x))
    libdevice.tanh = elementwise(numpy.tanh)


def _compute_bfloat16(interpreter: Any) -> None:
    """Compute bf16 as a GPU does. The interpreter adds the raw bit patterns and truncates casts."""
    tl, handle, builder = interpreter.tl, interpreter.TensorHandle, interpreter.InterpreterBuilder
    cast, binary, unary = builder.cast_impl, builder.binary_op, builder.unary_op
    dot, total = builder.create_dot, interpreter.ReduceOps.sum

    def is_bf16(value: Any) -> bool:
        return bool(value.dtype.scalar.is_bf16())

    def widen(value: Any) -> Any:
        return handle(_from_bfloat16(value.data), tl.float32) if is_bf16(value) else value

    def narrow(result: Any, like: Any) -> Any:
        # Comparisons give booleans, which stay as they are.
        if is_bf16(like) and result.data.dtype != numpy.bool_:
            return handle(_to_bfloat16(result.data), tl.bfloat16)
        return result

    def cast_impl(self: Any, source: Any, target: Any) -> Any:
        if target.scalar.is_bf16():
            return handle(_to_bfloat16(widen(source).data), tl.bfloat16)
        return cast(self, widen(source), target)

    def sum_up(self: Any, values: Any) -> Any:
        if not is_bf16(values):
            return total(self, values)
        wide = values.to(tl.float32)
        return total(self, wide).to(tl.bfloat16)

    builder.cast_impl = cast_impl
    builder.binary_op = lambda self, a, b, op: narrow(binary(self, widen(a), widen(b), op), a)
    builder.unary_op = lambda self, a, op: narrow(unary(self, widen(a), op), a)
    builder.create_dot = lambda self, a, b, *rest: dot(self, widen(a), widen(b), *rest)
    builder.get_bf16 = lambda self, value: handle(_to_bfloat16(numpy.array([value])), tl.bfloat16)
    interpreter.ReduceOps.sum = sum_up


def _from_bfloat16(bits: NDArray[numpy.uint16]) -> NDArray[numpy.float32]:
    return numpy.asarray(bits.astype(numpy.uint32) << 16).view(numpy.float32)


def _to_bfloat16(values: NDArray[Any]) -> NDArray[numpy.uint16]:
    """Round to nearest, ties to even."""
    bits = values.astype(numpy.float32).view(numpy.uint32)
    rounded = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    return numpy.where(numpy.isnan(values), 0x7FC0, rounded).astype(numpy.uint16)
