"""Print one line for each case, with an estimate of the time left."""

import statistics
import sys
import time

from tunewatch.core.case import Case
from tunewatch.core.errors import printable
from tunewatch.core.record import Outcome
from tunewatch.core.status import Status


class Progress:
    def __init__(self) -> None:
        self._total = self._done = 0
        self._last = time.monotonic()
        self._between_batches = 0.0
        self._durations: dict[Case, float] = {}
        self._batch: list[Case] = []
        self._left_in_batch: list[Case] = []
        self._later_batches = 0
        self._said: set[str] = set()
        self._model: str | None = None
        self._models_printed: set[str] = set()

    def expect_batches(self, count: int) -> None:
        """Say how many batches are to come. A batch is the selected cases on one target."""
        self._later_batches = count

    def announce(self, batch: str) -> None:
        self.say(f"Measuring {batch}")

    def say(self, line: str) -> None:
        print(printable(line), file=sys.stderr, flush=True)

    def say_once(self, line: str) -> None:
        if line not in self._said:
            self._said.add(line)
            self.say(line)

    def waiting(self) -> None:
        self.say_once("Another run is using the device, so the two take turns.")

    def begin_batch(self, cases: list[Case]) -> None:
        self._later_batches = max(0, self._later_batches - 1)
        self._batch, self._left_in_batch = cases, list(cases)
        self._total = self._done + len(cases) * (1 + self._later_batches)

    def start(self, case: Case) -> None:
        now = time.monotonic()
        # This gap is a commit's build. The first one is left out, as it includes the imports.
        if self._done and len(self._left_in_batch) == len(self._batch):
            self._between_batches = now - self._last
        self._last = now
        position = f"{self._done + 1:>{len(str(self._total))}}/{self._total}"
        print(printable(f"[{position}] {case} ... "), end="", file=sys.stderr, flush=True)

    def note_model(self, text: str | None) -> None:
        """Note a model to print when the case finishes, unless it has been printed before."""
        self._model = text

    def finish(self, case: Case, outcome: Outcome) -> None:
        now = time.monotonic()
        self._durations[case], self._last = now - self._last, now
        self._done += 1
        self._left_in_batch.remove(case)
        words = [str(outcome.status)]
        if outcome.status is not Status.OK:
            words[0] += f" ({outcome.reason})"
        if noisy := [name for name, measurement in outcome.metrics.items() if measurement.noisy]:
            words.append(f"{' and '.join(noisy)} too noisy")
        if outcome.gpu_shared_with:
            words.append("another program had the GPU too")
        if self._done < self._total:
            words.append(f"about {_roughly(self._seconds_left())} left")
        lines = [", ".join(words)]
        if self._model and self._model not in self._models_printed:
            self._models_printed.add(self._model)
            lines += self._model.splitlines()
        print(*map(printable, lines), sep="\n", file=sys.stderr, flush=True)

    def _seconds_left(self) -> float:
        typical = statistics.fmean(self._durations.values())

        def cost(cases: list[Case]) -> float:
            return sum(self._durations.get(case, typical) for case in cases)

        each_later = self._between_batches + cost(self._batch)
        return cost(self._left_in_batch) + self._later_batches * each_later


def _roughly(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, round(seconds))} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
