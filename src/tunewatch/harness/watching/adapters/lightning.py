"""Watch and shorten Lightning's Trainer, under both of its package's names."""

import contextlib
import functools
import math
from typing import Any

from tunewatch.harness.watching.adapters import GetWatcher, outside_training
from tunewatch.harness.watching.patches import Function, wrap_on_import
from tunewatch.harness.watching.unsupported import SEVERAL_NODES, refuse

_EVALUATIONS = ("on_validation", "on_test", "on_predict")
_SETTINGS = ("precision", "accumulate_grad_batches", "max_epochs", "max_steps")


def adapt_lightning(get_watcher: GetWatcher) -> None:
    for package in ("lightning.pytorch", "pytorch_lightning"):
        trainer = f"{package}.trainer.trainer:Trainer"
        wrap_on_import(f"{trainer}.__init__", _refusing_several_nodes)
        saves = functools.partial(outside_training, get_watcher, True)
        wrap_on_import(f"{trainer}.save_checkpoint", saves)
        events = functools.partial(_following_events, get_watcher)
        wrap_on_import(f"{package}.trainer.call:_call_callback_hooks", events)
        redirection = f"{package}.strategies.ddp:_DDPForwardRedirection.__call__"
        wrap_on_import(redirection, functools.partial(_skipping_ddp_wrappers, get_watcher))


def _refusing_several_nodes(make: Function) -> Function:
    @functools.wraps(make)
    def checked(trainer: Any, *arguments: Any, **options: Any) -> None:
        if options.get("num_nodes", 1) > 1:
            refuse(SEVERAL_NODES)
        make(trainer, *arguments, **options)

    return checked


def _skipping_ddp_wrappers(get_watcher: GetWatcher, redirect: Function) -> Function:
    """Skip DDP's two calls around `training_step`, to see the same calls as on one rank."""

    def watched(own: Any, wrapper: Any, module: Any, *arguments: Any, **options: Any) -> Any:
        (passed := get_watcher().passed_through).update(map(id, (wrapper, module)))
        try:
            return redirect(own, wrapper, module, *arguments, **options)
        finally:
            passed.clear()

    return watched


def _following_events(get_watcher: GetWatcher, call_callbacks: Function) -> Function:
    evaluation = contextlib.ExitStack()

    def watched(trainer: Any, event: str, *arguments: Any, **options: Any) -> None:
        watcher, (stage, _, moment) = get_watcher(), event.rpartition("_")
        if stage in _EVALUATIONS and moment == "start":
            evaluation.enter_context(watcher.outside_training())
        elif event == "on_train_start":
            planned = trainer.estimated_stepping_batches - trainer.global_step
            settings = {name: getattr(trainer, name, None) for name in _SETTINGS}
            watcher.begin_training(int(planned) if 0 < planned < math.inf else None, settings)
        elif event == "on_train_batch_end" and watcher.shortening.cuts_training_now():
            trainer.should_stop = True
            trainer.fit_loop.min_epochs = trainer.fit_loop.epoch_loop.min_steps = None
            trainer.check_val_every_n_epoch = 1
        call_callbacks(trainer, event, *arguments, **options)
        if stage in _EVALUATIONS and moment == "end":
            evaluation.close()
        elif event == "on_train_end":
            watcher.end_training()

    return watched
