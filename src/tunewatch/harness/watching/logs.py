"""Collect the figures that a script logs: through a logger's API, or as printed text."""

import contextlib
import functools
import logging
import math
import numbers
import re
import sys
from collections import defaultdict, deque
from collections.abc import Mapping
from typing import Any

from tunewatch.harness.watching.patches import Function, wrap_on_import

# Each function takes a mapping of figures, at this position or by this keyword.
_LOGGERS = {
    "transformers.trainer_callback:CallbackHandler.on_log": (4, "logs"),
    "accelerate.accelerator:Accelerator.log": (1, "values"),
    "mlflow:log_metrics": (0, "metrics"),
}
# A name followed by a decimal, as in "loss: 0.25".
_PRINTED = re.compile(
    r"""(?<![\w/.-])([a-z][\w/-]{0,60})['"]?\s{0,3}[:=]?\s{0,8}['"]?(?:tensor\()?"""
    r"(?<![\w/-])(-?\d+\.\d+(?:e[+-]?\d+|%)?|-?\d+e[+-]?\d+|nan\b|inf\b)"
)
# After training, an integer counts too. A number with a unit is a time or a size, and is left out.
_PRINTED_AT_END = re.compile(
    r"""(?<![\w/.-])([a-z][\w/@-]{0,60})['"]?\s{0,30}[:=]?\s{0,30}['"]?(?:tensor\(|np\.\w+\()?"""
    r"(?<![\w/-])(-?\d+(?:\.\d+)?(?:e[+-]?\d+|%)?|nan\b|inf\b)"
    r"(?![\w:-]|\.\d| ?(?:[nµum]?s|sec\w*|min\w*|[kmg]i?b|it/s|\w+/s\w*)\b)"
)
# These limits bound the watcher's memory and reports, however much a script prints.
_MOST_TEXTS = 500  # the latest writes and log records
_LONGEST_TEXT = 2000  # characters of each
_MOST_FIGURES = 200  # names in a report
_MOST_VALUES = 16  # the latest values of each name, after training


class Logs:
    def __init__(self) -> None:
        self._texts: deque[str] = deque(maxlen=_MOST_TEXTS)
        self._figures: dict[str, float | str] = {}
        # The tail is what came after the last update. Each text is marked if the user's code wrote
        # it.
        self._tail: deque[tuple[str, bool]] = deque(maxlen=_MOST_TEXTS)
        self._tail_figures: dict[str, list[float | str]] = defaultdict(list)

    def listen(self) -> None:
        write, make_record = sys.stdout.write, logging.getLogRecordFactory()

        def write_and_note(text: str) -> int:
            written = write(text)
            # A progress bar redraws itself by the clock, and may show an earlier step's figures.
            if "\r" not in text:
                is_own = "/lib/python" not in sys._getframe(1).f_code.co_filename
                self._note_text(text[:_LONGEST_TEXT], is_own)
            return written

        def make_and_note(*arguments: Any, **options: Any) -> logging.LogRecord:
            record = make_record(*arguments, **options)
            # logging itself reports a message that does not fit its arguments.
            with contextlib.suppress(TypeError, ValueError, KeyError):
                is_own = "/lib/python" not in record.pathname
                self._note_text(f"{record.getMessage()[:_LONGEST_TEXT]}\n", is_own)
            return record

        vars(sys.stdout)["write"] = write_and_note
        logging.setLogRecordFactory(make_and_note)
        for name, place in _LOGGERS.items():
            wrap_on_import(name, functools.partial(self._noting_mappings, place=place))
        wrap_on_import(
            "torch.utils.tensorboard.writer:SummaryWriter.add_scalar", self._noting_scalar
        )
        wrap_on_import("wandb:init", self._noting_runs)

    def take(self) -> dict[str, float | str]:
        """Return each figure's first value since the last call. A printed value stays a string."""
        printed = dict(reversed(_PRINTED.findall("".join(self._texts).lower())))
        figures, self._figures = printed | self._figures, {}
        self._texts.clear()
        return dict(list(figures.items())[-_MOST_FIGURES:])

    def begin_tail(self) -> None:
        self._tail.clear()
        self._tail_figures.clear()

    def take_tail(self) -> dict[str, dict[str, list[float | str]]]:
        """Return each figure's values since the last update, by their source.

        The source is "logged" for a logger's API. For text it is "own" if the user's code wrote the
        text, and "other" if a library did.
        """
        found = {"logged": self._tail_figures}
        for source in ("own", "other"):
            found[source] = defaultdict(list)
            texts = (text for text, is_own in self._tail if is_own == (source == "own"))
            for line in "".join(texts).lower().splitlines():
                for name, value in _PRINTED_AT_END.findall(line):
                    found[source][name].append(value)
        return {
            source: {name: own[-_MOST_VALUES:] for name, own in [*named.items()][-_MOST_FIGURES:]}
            for source, named in found.items()
        }

    def _note_text(self, text: str, is_own: bool) -> None:
        self._texts.append(text)
        self._tail.append((text, is_own))

    def _note(self, figures: object) -> None:
        for name, value in figures.items() if isinstance(figures, Mapping) else ():
            if isinstance(value, numbers.Real) or getattr(value, "shape", None) == ():
                number = float(value.item() if hasattr(value, "item") else value)
                figure = number if math.isfinite(number) else str(number)
                self._figures.setdefault(str(name), figure)
                self._tail_figures[str(name)].append(figure)

    def _noting_mappings(self, log: Function, place: tuple[int, str]) -> Function:
        position, keyword = place

        @functools.wraps(log)
        def log_and_note(*arguments: Any, **options: Any) -> Any:
            self._note(arguments[position] if position < len(arguments) else options.get(keyword))
            return log(*arguments, **options)

        return log_and_note

    def _noting_scalar(self, log: Function) -> Function:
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
