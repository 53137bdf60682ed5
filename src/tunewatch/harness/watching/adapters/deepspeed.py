"""Watch DeepSpeed's engine. Its inner optimizer steps once for each flattened parameter group."""

import functools
import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tunewatch.harness.watching.adapters import GetWatcher, outside_training
from tunewatch.harness.watching.patches import Function, wrap_on_import

if TYPE_CHECKING:
    from tunewatch.harness.watching.updates import Updates

_ENGINE = "deepspeed.runtime.engine:DeepSpeedEngine"
# Each of DeepSpeed's optimizers keeps the model's parameters in one of these attributes.
_PARAMETER_ATTRIBUTES = ("bit16_groups", "bf16_groups", "fp16_groups")


def adapt_deepspeed(get_watcher: GetWatcher, get_updates: Callable[[], "Updates"]) -> None:
    def noting_scale(backward: Function) -> Function:
        @functools.wraps(backward)
        def watched(engine: Any, *arguments: Any, **options: Any) -> Any:
            if engine.fp16_enabled():
                get_watcher().learning.scale = float(engine.optimizer.cur_scale)
            return backward(engine, *arguments, **options)

        return watched

    def noting_update(take_step: Function) -> Function:
        @functools.wraps(take_step)
        def watched(engine: Any, *arguments: Any, **options: Any) -> None:
            watcher, updates, update = get_watcher(), get_updates(), _update_of(engine)
            watcher.by_hand.is_ruled_out = updates.is_left_to_engine = True
            watcher.before_update(update)
            watcher.take_gradients(update)
            watcher.on_clipping([], "max_grad_norm", engine.gradient_clipping())
            try:
                take_step(engine, *arguments, **options)
            finally:
                updates.is_left_to_engine = False
            watcher.after_update(update)

        return watched

    wrap_on_import(f"{_ENGINE}.backward", noting_scale)
    wrap_on_import(f"{_ENGINE}._take_model_step", noting_update)
    saves = functools.partial(outside_training, get_watcher, True)
    wrap_on_import(f"{_ENGINE}.save_checkpoint", saves)


def _update_of(engine: Any) -> Any:
    from tunewatch.harness.watching.learning import Update

    optimizer = engine.optimizer
    groups = [dict(group) for group in optimizer.param_groups]
    if parts := next(filter(None, (vars(optimizer).get(n) for n in _PARAMETER_ATTRIBUTES)), None):
        owners = getattr(optimizer, "sub_group_to_group_id", range(len(parts)))
        groups = [groups[owners[number]] | {"params": own} for number, own in enumerate(parts)]
    gradient_of = importlib.import_module("deepspeed.utils").safe_get_full_grad
    return Update(optimizer, groups, gradient_of, engine.lr_scheduler)
