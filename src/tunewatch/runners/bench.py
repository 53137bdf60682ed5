"""A bench: one commit on one stack, on which cases become records."""

import platform
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path

from packaging.requirements import Requirement

from tunewatch.core.case import Case
from tunewatch.core.record import Outcome, Record, Source
from tunewatch.core.release import VERSION
from tunewatch.core.settings import Effort
from tunewatch.core.status import Status
from tunewatch.runners.run import Run
from tunewatch.runners.worker import Worker
from tunewatch.stacks.pins import find_mismatch, labels


@dataclass(frozen=True)
class Bench:
    run: Run
    worker: Worker
    suite: Path
    source: Source
    pins: list[Requirement]
    variables: dict[str, str]

    @property
    def packages(self) -> list[str]:
        """Those whose imported versions matter, beyond the ones that are always tracked."""
        return [pin.name for pin in self.pins]

    def measure(
        self, case: Case, version: str, effort: Effort, timeout: float
    ) -> tuple[Outcome, str]:
        """Measure a case in a fresh process and keep its record. Also gives what it printed."""
        arguments = {
            "suite": str(self.suite),
            "benchmark": case.benchmark,
            "params": case.params,
            "device": self.run.device.kind,
            "effort": asdict(effort),
            "packages": self.packages,
        }
        started = datetime.now(UTC)
        ending = self.worker.run("measure_case", arguments, timeout)
        return self.keep(case, version, started, ending.outcome()), ending.output

    def keep(self, case: Case, version: str, started: datetime, outcome: Outcome) -> Outcome:
        """Store the outcome, unless its label would be a lie: then store that instead."""
        if mismatch := find_mismatch(self.pins, outcome.versions):
            outcome = Outcome(Status.FAILED, mismatch, versions=outcome.versions)
        self.run.keep(
            Record(
                case=case,
                benchmark_version=version,
                tier=self.run.tier,
                source=self.source,
                machine=self.run.machine,
                pins=labels(self.pins),
                variables=self.variables,
                started=started.isoformat(timespec="microseconds"),
                duration=round((datetime.now(UTC) - started).total_seconds(), 3),
                python=platform.python_version(),
                tunewatch=VERSION,
                outcome=outcome,
            )
        )
        return outcome

    def try_building(self, benchmark: str, cases: list[Case], timeout: float) -> list[Outcome]:
        arguments = {
            "suite": str(self.suite),
            "benchmark": benchmark,
            "cases": [case.params for case in cases],
            "device": self.run.device.kind,
        }
        ending = self.worker.run("build_cases", arguments, timeout)
        if ending.result is not None:
            return [Outcome.from_json(each) for each in ending.result["outcomes"]]
        if len(cases) == 1:
            return [ending.outcome()]
        # One of them took the process down.
        return [self.try_building(benchmark, [case], timeout)[0] for case in cases]
