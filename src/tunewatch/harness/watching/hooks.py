"""Tell the watcher when torch loads a batch, or runs a model, a backward pass or an optimizer."""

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
    Optimizer,
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)
from torch.utils.data.dataloader import _BaseDataLoaderIter

from tunewatch.harness.watching.draws.generators import is_in_backward
from tunewatch.harness.watching.patches import Function, after_import
from tunewatch.harness.watching.updates import Updates, is_capturing
from tunewatch.harness.watching.watcher import Watcher

# For each clipping function: the keyword of its limit, and the setting's usual name.
_CLIPPERS = {
    "clip_grad_norm_": ("max_norm", "max_grad_norm"),
    "clip_grads_with_norm_": ("max_norm", "max_grad_norm"),
    "clip_grad_value_": ("clip_value", "max_grad_value"),
}


def install_hooks(watcher: Watcher, updates: Updates) -> None:
    register_module_parameter_registration_hook(watcher.on_parameter)
    register_optimizer_step_pre_hook(_uncompiled(updates.before_optimizer))
    register_optimizer_step_post_hook(_uncompiled(updates.after_optimizer))
    _watch_new_optimizers(watcher.by_hand.note_optimizer)
    _watch_outermost_calls(watcher, updates)
    _watch_backward(watcher, updates)
    _watch_loaders(watcher)
    for name in (name for name in _CLIPPERS if hasattr(nn.utils, name)):
        clip = _before_clipping(getattr(nn.utils, name), watcher, *_CLIPPERS[name])
        vars(nn.utils)[name] = vars(nn.utils.clip_grad)[name] = clip
    updates.watch_scaler(torch.amp.grad_scaler.GradScaler)
    after_import(
        "torch.distributed.fsdp.sharded_grad_scaler",
        lambda module: updates.watch_scaler(module.ShardedGradScaler),
    )
    _at_exit(watcher.on_exit)
    os.register_at_fork(after_in_child=watcher.on_fork)


def _uncompiled(function: Function) -> Function:
    """Keep torch.compile out of a function, without importing the compiler now."""
    disabled: Function = _disable_dynamo(lambda *arguments: function(*arguments))
    return disabled


def _watch_new_optimizers(notify: Function) -> None:
    make = Optimizer.__init__

    @functools.wraps(make)
    def watched(optimizer: Optimizer, *arguments: Any, **options: Any) -> None:
        make(optimizer, *arguments, **options)
        notify(optimizer)

    setattr(Optimizer, "__init__", watched)  # noqa: B010


def _watch_outermost_calls(watcher: Watcher, updates: Updates) -> None:
    """Report each outermost call of a module that has parameters.

    The hook removes itself during the call, so the inner modules and torch.compile never see it.
    torch's own global hook would slow every module, and does not get keyword arguments.
    """
    plain = nn.Module._call_impl

    def watched(module: nn.Module, /, *arguments: Any, **options: Any) -> Any:
        if torch.compiler.is_compiling() or is_in_backward() or not watcher.is_on:
            return plain(module, *arguments, **options)
        if id(module) in watcher.passed_through:
            watcher.passed_through.remove(id(module))
            return plain(module, *arguments, **options)
        setattr(nn.Module, "_call_impl", plain)  # noqa: B010
        try:
            updates.forget_failed_step()
            is_model = next(module.parameters(), None) is not None and not is_capturing()
            take_result = watcher.on_forward(module, arguments, options) if is_model else None
            with watcher.draws.within_model():
                result = plain(module, *arguments, **options)
            if take_result:
                take_result(result)
            return result
        finally:
            setattr(nn.Module, "_call_impl", watched)  # noqa: B010

    setattr(nn.Module, "_call_impl", watched)  # noqa: B010


def _watch_backward(watcher: Watcher, updates: Updates) -> None:
    backward = torch.autograd.backward

    @_uncompiled
    def before(roots: object) -> bool:
        if is_watched := watcher.is_on and not (is_in_backward() or is_capturing()):
            updates.forget_failed_step()
            watcher.on_backward(roots)
        return is_watched

    after = _uncompiled(updates.after_backward)

    @functools.wraps(backward)
    def watched(tensors: Any, *arguments: Any, **options: Any) -> None:
        is_watched = before(tensors)
        backward(tensors, *arguments, **options)
        if is_watched:
            after()

    vars(torch.autograd)["backward"] = watched


def _watch_loaders(watcher: Watcher) -> None:
    fetch = _BaseDataLoaderIter.__next__

    @functools.wraps(fetch)
    def watched(loader: Any) -> Any:
        own = watcher.shortening.before_batch(loader, watcher.is_outside_training)
        own.is_exhausted = True
        batch = fetch(loader)
        own.batches, own.is_exhausted = own.batches + 1, False
        return batch

    setattr(_BaseDataLoaderIter, "__next__", watched)  # noqa: B010


def _before_clipping(clip: Function, watcher: Watcher, keyword: str, name: str) -> Function:
    @_uncompiled
    def notify(listed: list[torch.Tensor], limit: float) -> None:
        if watcher.is_on and not is_capturing():
            watcher.on_clipping(listed, name, limit)

    @functools.wraps(clip)
    def watched(parameters: Any, *arguments: Any, **options: Any) -> Any:
        listed = [parameters] if isinstance(parameters, torch.Tensor) else list(parameters)
        notify(listed, arguments[0] if arguments else options.get(keyword, 0))
        return clip(listed, *arguments, **options)

    return watched


def _at_exit(notify: Callable[[], None]) -> None:
    atexit.register(notify)
    leave = os._exit

    # A process that multiprocessing has forked ends through `os._exit`, which skips `atexit`.
    def notify_and_leave(code: int) -> None:
        try:
            notify()
        finally:
            leave(code)

    vars(os)["_exit"] = notify_and_leave
