"""Watch and shorten transformers' Trainer, and so TRL, axolotl and LLaMA-Factory too."""

import contextlib
import functools
from pathlib import Path
from typing import Any

from tunewatch.harness.watching.adapters import GetWatcher, outside_training
from tunewatch.harness.watching.patches import Function, wrap_on_import

# A long run may plan thousands of checkpoints. Only this many, the first and last, get a link.
_MOST_CHECKPOINT_LINKS = 200


def adapt_hugging_face(get_watcher: GetWatcher) -> None:
    events = {
        "on_train_begin": _wrap_train_begin,
        "on_step_end": _wrap_step_end,
        "on_train_end": _wrap_train_end,
    }
    for name, wrapper in events.items():
        handler = f"transformers.trainer_callback:CallbackHandler.{name}"
        wrap_on_import(handler, functools.partial(wrapper, get_watcher))
    wrap_on_import(
        "transformers.trainer:Trainer.predict", functools.partial(_wrap_predict, get_watcher)
    )
    for name in ("evaluate", "predict", "save_model", "_save_checkpoint"):
        wrapper = functools.partial(outside_training, get_watcher, "save" in name)
        wrap_on_import(f"transformers.trainer:Trainer.{name}", wrapper)


def _wrap_train_begin(get_watcher: GetWatcher, handle: Function) -> Function:
    def begin(handler: Any, args: Any, state: Any, *more: Any, **options: Any) -> Any:
        planned = state.max_steps - state.global_step
        get_watcher().begin_training(planned if planned > 0 else None, vars(args))
        return handle(handler, args, state, *more, **options)

    return begin


def _wrap_step_end(get_watcher: GetWatcher, handle: Function) -> Function:
    def end_step(handler: Any, args: Any, state: Any, *more: Any, **options: Any) -> Any:
        last = state.max_steps
        if state.global_step >= last or not get_watcher().shortening.cuts_training_now():
            return handle(handler, args, state, *more, **options)
        # Pretend that this is the last step, so every callback does its end-of-training work.
        state.max_steps = state.global_step
        try:
            control = handle(handler, args, state, *more, **options)
        finally:
            state.max_steps = last
        evaluates = getattr(args, "eval_strategy", None) or args.evaluation_strategy
        is_due = evaluates == "steps" and getattr(state, "eval_steps", args.eval_steps) <= last
        control.should_evaluate |= is_due or (evaluates != "no" and bool(args.eval_delay))
        control.should_save |= args.save_strategy == "steps" and args.save_steps <= last
        control.should_training_stop = True
        return control

    return end_step


def _wrap_train_end(get_watcher: GetWatcher, handle: Function) -> Function:
    def end(handler: Any, args: Any, state: Any, *more: Any, **options: Any) -> Any:
        watcher = get_watcher()
        if watcher.shortening.has_cut_training and state.global_step < state.max_steps:
            _link_unwritten_checkpoints(args, state)
        watcher.end_training()
        return handle(handler, args, state, *more, **options)

    return end


def _link_unwritten_checkpoints(args: Any, state: Any) -> None:
    """Link the full run's checkpoint names to the last checkpoint, as the script may load any."""
    written = Path(args.output_dir or ".", f"checkpoint-{state.global_step}")
    interval = int(getattr(state, "save_steps", args.save_steps))
    if args.save_strategy == "epoch":
        interval = state.max_steps // max(1, state.num_train_epochs)
    steps = [*range(interval, state.max_steps, interval or state.max_steps), state.max_steps]
    for step in (
        {*steps[: _MOST_CHECKPOINT_LINKS // 2], *steps[-_MOST_CHECKPOINT_LINKS // 2 :]}
        if written.is_dir()
        else ()
    ):
        with contextlib.suppress(FileExistsError):
            if step > state.global_step:
                written.with_name(f"checkpoint-{step}").symlink_to(written.name)


def _wrap_predict(get_watcher: GetWatcher, predict: Function) -> Function:
    @functools.wraps(predict)
    def watched(trainer: Any, test_dataset: Any, *arguments: Any, **options: Any) -> Any:
        found, watcher = predict(trainer, test_dataset, *arguments, **options), get_watcher()
        first = found.predictions[0] if isinstance(found.predictions, tuple) else found.predictions
        if hasattr(first, "shape"):
            watcher.ending.note_predictions(first, found.label_ids, watcher.steps_done)
        if not (watcher.shortening.has_cut_evaluation and hasattr(test_dataset, "__len__")):
            return found
        rows = len(test_dataset)
        return found._replace(
            predictions=_repeated(found.predictions, rows),
            label_ids=_repeated(found.label_ids, rows),
        )

    return watched


def _repeated(value: Any, rows: int) -> Any:
    """Repeat a shortened result's rows, as the script expects a row for every sample."""
    if isinstance(value, tuple):
        return tuple(_repeated(each, rows) for each in value)
    if not hasattr(value, "take") or len(value) >= rows:
        return value
    return value.take(range(rows), axis=0, mode="wrap")
