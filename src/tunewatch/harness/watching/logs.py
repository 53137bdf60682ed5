"""Collect the figures that a script logs: through a logger's API, or as printed text."""

import contextlib
import functools
import logging
import math
import numbers
import re
import sys
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

from tunewatch.harness.watching.patches import wrap_on_import

Function = Callable[..., Any]

# Each takes a mapping of figures, at this place among its arguments or by this keyword.
_LOGGERS = {
    "transformers.trainer_callback:CallbackHandler.on_log": (4, "logs"),
    "accelerate.accelerator:Accelerator.log": (1, "values"),
    "mlflow:log_metrics": (0, "metrics"),
}
_PRINTED = re.compile(
    r"""(?<![\w/.-])([a-z][\w/-]{0,60})['"]?\s{0,3}[:=]?\s{0,8}['"]?(?:tensor\()?"""
    r"(?<![\w/-])(-?\d+\.\d+(?:e[+-]?\d+)?|-?\d+e[+-]?\d+|nan\b|inf\b)"
)
_MOST_TEXTS, _LONGEST_TEXT, _MOST_FIGURES = 500, 2000, 200


class Logs:
    def __init__(self) -> None:
        self._texts: deque[str] = deque(maxlen=_MOST_TEXTS)
        self._figures: dict[str, float | str] = {}

    def listen(self) -> None:
        write, make_record = sys.stdout.write, logging.getLogRecordFactory()

        def write_and_note(text: str) -> int:
            written = write(text)
            # A progress bar redraws itself by the clock, and may show an earlier step's figures.
            if "\r" not in text:
                self._texts.append(text[:_LONGEST_TEXT])
            return written

        def make_and_note(*arguments: Any, **options: Any) -> logging.LogRecord:
            record = make_record(*arguments, **options)
            # logging itself reports a message that does not fit its arguments.
            with contextlib.suppress(TypeError, ValueError, KeyError):
                self._texts.append(f"{record.getMessage()[:_LONGEST_TEXT]}\n")
            return record

        vars(sys.stdout)["write"] = write_and_note
        logging.setLogRecordFactory(make_and_note)
        for name, place in _LOGGERS.items():
            wrap_on_import(name, functools.partial(self._noting_mappings, place=place))
        wrap_on_import("torch.utils.tensorboard.writer:SummaryWriter.add_scalar", self._noting_one)
        wrap_on_import("wandb:init", self._noting_runs)

    def take(self) -> dict[str, float | str]:
        """Return the first value of each figure since the last call. Printed ones stay text."""
        printed = dict(reversed(_PRINTED.findall("".join(self._texts).lower())))
        figures, self._figures = printed | self._figures, {}
        self._texts.clear()
        return dict(list(figures.items())[-_MOST_FIGURES:])

    def _note(self, figures: object) -> None:
        for name, value in figures.items() if isinstance(figures, Mapping) else ():
            if isinstance(value, numbers.Real) or getattr(value, "shape", None) == ():
                number = float(value.item() if hasattr(value, "item") else value)
                self._figures.setdefault(
                    str(name), number if math.isfinite(number) else str(number)
                )

    def _noting_mappings(self, log: Function, place: tuple[int, str]) -> Function:
        position, keyword = place

        @functools.wraps(log)
        def log_and_note(*arguments: Any, **options: Any) -> Any:
            self._note(arguments[position] if position < len(arguments) else options.get(keyword))
            return log(*arguments, **options)

        return log_and_note

    def _noting_one(self, log: Function) -> Function:
        def log_and_note(
            writer: object, tag: str, scalar_value: Any, *more: Any, **named: Any
        ) -> Any:
            self._note({tag: scalar_value})
            return log(writer, tag, scalar_value, *more, **named)

        return log_and_note

    def _noting_runs(self, init: Function) -> Function:
        """Listen to a wandb run, whose `log` exists only once it has started."""

        def init_and_listen(*arguments: Any, **options: Any) -> Any:
            run = init(*arguments, **options)
            run.log = vars(sys.modules["wandb"])["log"] = self._noting_mappings(
                run.log, (0, "data")
            )
            return run

        return init_and_listen
