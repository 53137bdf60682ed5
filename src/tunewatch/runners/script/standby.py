"""Start a script's next rounds early, so that they import while the current round does."""

from collections.abc import Sequence
from dataclasses import replace

from tunewatch.core.launch import BEFORE_THE_MODEL
from tunewatch.core.machine import usable_cores
from tunewatch.runners.script.process import Part, ScriptProcess, close_all


class Standby:
    """The runs that wait before building their models, and what earlier runs have shown."""

    def __init__(self) -> None:
        self._runs: list[ScriptProcess] = []
        # This many rounds of the same sides, or runs with other Trainer settings, may follow.
        self.expected_rounds = self.expected_variants = 0
        # Once the cores were crowded, later rounds use sleeping threads from their first step on.
        self.is_crowded = False
        # These cases' sides failed when run together, as on a fixed port, and now run in turn.
        self.kept_apart: set[str] = set()
        # These cases failed when an early evaluation was shortened, and now evaluate in full.
        self.evaluated_whole: set[str] = set()
        # All runs of a case are shortened at the same step, so that their endings can be compared.
        self.fitting_steps: dict[str, int] = {}

    def take(self, parts: Sequence[Part], timeout: float, runs: list[ScriptProcess]) -> None:
        """Add a run of each part to `runs`, and wait until all have imported."""
        waiting = len(self._runs)
        runs.extend(self._run_of(part, timeout) for part in parts)
        # Imports would disturb timed steps, so they happen only while this round waits for its own.
        if len(self._runs) == waiting:
            self._runs.extend(ScriptProcess(*part, timeout) for part in self._expected(parts))
        for run in [*runs, *self._runs]:
            run.advance(BEFORE_THE_MODEL)

    def close(self) -> None:
        close_all(self._runs)
        self._runs, self.is_crowded = [], False
        self.expected_rounds = self.expected_variants = 0

    def _expected(self, parts: Sequence[Part]) -> list[Part]:
        """List the later runs that the cores can import beside these parts."""
        # An import keeps about two cores busy.
        room = len(usable_cores()) // (2 * len(parts)) - 1
        setting, launch, plan = parts[0]
        if len(parts) == 1:
            variant = setting, launch, replace(plan, trainer_settings=None)
            return [variant] * min(room, self.expected_variants)
        # A round with equal draws is followed by just one more, for the noise floor.
        return [*parts] * min(room, self.expected_rounds, 1 if plan.equalised else room)

    def _run_of(self, part: Part, timeout: float) -> ScriptProcess:
        for run in self._runs:
            if run.part[:2] == part[:2] and run.part[2].can_become(part[2]) and not run.is_over:
                self._runs.remove(run)
                run.change_plan(part[2])
                return run
        return ScriptProcess(*part, timeout)
