"""Tell the watcher when torch runs a model, a backward pass, a clipping or an optimizer."""

import atexit
import functools
import os
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch._compile import _disable_dynamo
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from tunewatch.harness.watching.watcher import Watcher

Function = Callable[..., Any]

_CLIPPERS = ("clip_grad_norm_", "clip_grad_value_", "clip_grads_with_norm_")


def install_hooks(watcher: Watcher) -> None:
    register_module_parameter_registration_hook(watcher.on_parameter)
    register_optimizer_step_pre_hook(_uncompiled(watcher.before_optimizer))
    register_optimizer_step_post_hook(_uncompiled(watcher.after_optimizer))
    _watch_outermost_calls(watcher.on_forward)
    _watch_backward(watcher.on_backward)
    for name in (name for name in _CLIPPERS if hasattr(nn.utils, name)):
        clip = _before_clipping(getattr(nn.utils, name), _uncompiled(watcher.on_clipping))
        vars(nn.utils)[name] = vars(nn.utils.clip_grad)[name] = clip
    _at_exit(watcher.on_exit)
    os.register_at_fork(after_in_child=watcher.on_fork)


def _uncompiled(function: Function) -> Function:
    """Keep torch.compile out of a function, without importing the compiler now."""
    disabled: Function = _disable_dynamo(lambda *arguments: function(*arguments))
    return disabled


def _watch_outermost_calls(notify: Function) -> None:
    """Report each call of a module that no other module makes.

    The hook takes itself away during the call, so the inner modules and the compiler never see it.
    torch's own global hook would slow every module, and is not shown keyword arguments.
    """
    plain = nn.Module._call_impl

    def watched(module: nn.Module, /, *arguments: Any, **options: Any) -> Any:
        if torch.compiler.is_compiling() or _is_in_backward():
            return plain(module, *arguments, **options)
        setattr(nn.Module, "_call_impl", plain)  # noqa: B010
        try:
            notify(module, arguments, options)
            return plain(module, *arguments, **options)
        finally:
            setattr(nn.Module, "_call_impl", watched)  # noqa: B010

    setattr(nn.Module, "_call_impl", watched)  # noqa: B010


def _is_in_backward() -> bool:
    """Say whether autograd is running, as when a checkpoint repeats a forward pass."""
    return bool(torch._C._current_graph_task_id() != -1)


def _watch_backward(notify: Function) -> None:
    backward = torch.autograd.backward
    notify_of_outermost = _uncompiled(lambda roots: _is_in_backward() or notify(roots))

    @functools.wraps(backward)
    def watched(tensors: Any, *arguments: Any, **options: Any) -> Any:
        notify_of_outermost(tensors)
        return backward(tensors, *arguments, **options)

    vars(torch.autograd)["backward"] = watched


def _before_clipping(clip: Function, notify: Function) -> Function:
    @functools.wraps(clip)
    def watched(parameters: Any, *arguments: Any, **options: Any) -> Any:
        listed = [parameters] if isinstance(parameters, torch.Tensor) else list(parameters)
        notify(listed)
        return clip(listed, *arguments, **options)

    return watched


def _at_exit(notify: Callable[[], None]) -> None:
    atexit.register(notify)
    leave = os._exit

    # A process that multiprocessing has forked ends in this way.
    def notify_and_leave(code: int) -> None:
        try:
            notify()
        finally:
            leave(code)

    vars(os)["_exit"] = notify_and_leave
