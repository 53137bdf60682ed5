"""Give transformers' Trainer a side's settings, as if the script had been edited."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from tunewatch.core.launch import Plan
from tunewatch.harness.watching.channel import Channel
from tunewatch.harness.watching.clock import Clock
from tunewatch.harness.watching.patches import Function, after_import, wrap_on_import

Settings = Callable[[], dict[str, Any]]

# `TrainingArguments` lacks these settings, so they are applied to the Trainer once it is made.
_NOT_IN_ARGUMENTS = ("attn_implementation", "padding_free")
# The ids of the Trainers that the script has made.
_trainer_ids: set[int] = set()


def apply_trainer_settings(plan: Plan, channel: Channel, clock: Clock) -> None:
    def settings() -> dict[str, Any]:
        if plan.trainer_settings is None:
            # This run has imported ahead, before its settings were chosen.
            with clock.stopped():
                channel.wait("model")
                plan.refresh()
        return plan.trainer_settings or {}

    if plan.trainer_settings != {}:
        arguments = "transformers.training_args:TrainingArguments.__post_init__"
        wrap_on_import(arguments, functools.partial(_applying_to_arguments, settings))
        wrap_on_import(
            "transformers.trainer:Trainer.__init__",
            functools.partial(_applying_to_trainer, settings),
        )
        after_import("torch", lambda _: _require_trainer(settings))


def _require_trainer(settings: Settings) -> None:
    """Fail a script that trains without a Trainer, as the settings would have no effect on it."""

    def check(*_: object) -> None:
        if settings() and not _trainer_ids:
            raise RuntimeError(f"the script has no Trainer to give {', '.join(settings())} to")

    sys.modules["torch.optim.optimizer"].register_optimizer_step_pre_hook(check)


def _applying_to_arguments(settings: Settings, check: Function) -> Function:
    @functools.wraps(check)
    def set_and_check(arguments: Any) -> None:
        for name, value in settings().items():
            if hasattr(arguments, name):
                setattr(arguments, name, value)
            elif name not in _NOT_IN_ARGUMENTS:
                raise AttributeError(f"{type(arguments).__name__} has no setting {name!r}")
        check(arguments)

    return set_and_check


def _applying_to_trainer(settings: Settings, make: Function) -> Function:
    @functools.wraps(make)
    def make_and_set(trainer: Any, *arguments: Any, **options: Any) -> None:
        make(trainer, *arguments, **options)
        _trainer_ids.add(id(trainer))
        if name := settings().get("attn_implementation"):
            trainer.model.set_attn_implementation(name)
        # The script may have turned checkpointing on in the model itself.
        if (
            settings().get("gradient_checkpointing") is False
            and trainer.model.is_gradient_checkpointing
        ):
            trainer.model.gradient_checkpointing_disable()
        if settings().get("padding_free") and not hasattr(trainer.args, "padding_free"):
            trainer.data_collator = sys.modules["transformers"].DataCollatorWithFlattening()

    return make_and_set
