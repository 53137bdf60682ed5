"""A target: one commit on one stack, on which cases become records."""

import platform
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path

from packaging.requirements import Requirement

from tunewatch.core.case import Case
from tunewatch.core.device import Device
from tunewatch.core.errors import UsageError
from tunewatch.core.metric import NOT_SELECTED
from tunewatch.core.parameter import Parameter
from tunewatch.core.profile import Profile
from tunewatch.core.record import Outcome, Record, Source
from tunewatch.core.secrets import scrubbed
from tunewatch.core.settings import Effort
from tunewatch.core.status import Status
from tunewatch.core.version import VERSION
from tunewatch.runners.fork_server import ForkServer, LiveJob
from tunewatch.runners.neighbours import programs_on
from tunewatch.runners.run import Run
from tunewatch.stacks.pins import find_mismatch, labels
from tunewatch.suite.overrides import Signatures

# These may not happen again, so a run that resumes tries them anew.
_TRANSIENT = (Status.TIMEOUT, Status.OUT_OF_MEMORY, Status.FAILED)
_PEAK_TIMEOUT = 60


@dataclass(frozen=True)
class Stack:
    """`label` was asked for, `pins` add the project's own, and `installed` is what it took."""

    label: list[Requirement] = field(default_factory=list)
    pins: list[Requirement] = field(default_factory=list)
    installed: list[str] = field(default_factory=list)
    digest: str | None = None
    problem: str | None = None
    site_packages: Path | None = None


@dataclass(frozen=True)
class Target:
    run: Run
    server: ForkServer
    suite: Path
    source: Source
    stack: Stack
    variables: dict[str, str]
    spare: Device | None = None

    @property
    def packages(self) -> list[str]:
        """Those whose imported versions matter, beyond the ones that are always tracked."""
        moved = (Requirement(each).name for each in self.stack.installed if "==" in each)
        return [*(pin.name for pin in self.stack.pins), *moved]

    @property
    def shown_variables(self) -> dict[str, str]:
        return {name: scrubbed(value, self.variables) for name, value in self.variables.items()}

    def on(self, device: Device) -> "Target":
        """On one of the run's spare devices."""
        return replace(self, server=self.server.twin(device), spare=device)

    def earlier_record(
        self, case: Case, version: str, leave_out: Sequence[str] = ()
    ) -> Record | None:
        """If the run resumes, one that was measured under exactly these conditions."""
        run, attempt = self.run, self.run.attempt
        if not (self.stack.digest and (run.options.resume or (attempt and attempt.goes_on))):
            return None
        now = (
            version,
            self.source,
            self.stack.digest,
            labels(self.stack.label),
            self.shown_variables,
        )
        for each in run.history.newest_first(run.machine, case):
            then = (each.benchmark_version, each.source, each.stack, each.pins, each.variables)
            if then == now and (each.options, each.tunewatch, each.method) == (
                run.series_options,
                VERSION,
                None,
            ):
                usable = run.options.resume or (
                    attempt and attempt.covers(each.started) and each not in run.records
                )
                return each if usable and _is_final(each.outcome, leave_out) else None
        return None

    def measure(
        self, case: Case, version: str, effort: Effort, timeout: float
    ) -> tuple[Outcome, str]:
        """Measure a case in a fresh process and keep its record. Also gives what it printed."""
        arguments = {"effort": asdict(effort), "print_model": self.run.options.print_model}
        gpu = (self.spare or self.run.device).gpu
        with self.run.holding(self.spare):
            started, before = datetime.now(UTC), programs_on(gpu) if gpu else 0
            ending = self.server.run("measure_case", self._arguments(case) | arguments, timeout)
            others = max(before, programs_on(gpu)) if gpu else 0
        self.run.progress.note_model((ending.result or {}).get("model"))
        outcome = replace(ending.outcome(), gpu_shared_with=others)
        return self.keep(case, version, started, outcome), ending.output

    def profile(self, case: Case, trace: Path, timeout: float) -> tuple[Outcome, Profile | None]:
        """Keeps no record, as the profiler slows what it watches."""
        arguments = self._arguments(case) | {"trace": str(trace)}
        with self.run.holding():
            ending = self.server.run("profile_case", arguments, timeout)
        found = (ending.result or {}).get("profile")
        return ending.outcome(), Profile.from_json(found) if found else None

    def go_live(
        self, case: Case, timeout: float, one_thread: bool
    ) -> AbstractContextManager[LiveJob]:
        """A fresh process that builds the case, and then times calls as it is asked."""
        arguments = self._arguments(case) | {
            "effort": asdict(self.run.effort),
            "one_thread": one_thread,
        }
        return self.server.converse("take_turns", arguments, timeout)

    def signatures(self, cases: Sequence[Case], timeout: float) -> Signatures:
        """What the parameters of these cases take. It does not wait for the stack's imports."""
        names = {case.benchmark: list(case.params) for case in cases}
        arguments = {"suite": str(self.suite), "benchmarks": list(names)}
        ending = self.server.without_imports().run("list_parameters", arguments, timeout)
        if ending.result is None:
            raise UsageError(
                f"the benchmarks' parameters cannot be read: {ending.outcome().reason}"
            )
        return {
            benchmark: dict(zip(names[benchmark], map(Parameter.from_json, each), strict=True))
            for benchmark, each in ending.result.items()
        }

    def keep(
        self,
        case: Case,
        version: str,
        started: datetime,
        outcome: Outcome,
        method: str | None = None,
    ) -> Outcome:
        """Store the outcome, unless its label would be a lie: then store that instead."""
        if mismatch := find_mismatch(self.stack.pins, outcome.versions):
            outcome = Outcome(Status.FAILED, mismatch, versions=outcome.versions)
        duration = round((datetime.now(UTC) - started).total_seconds(), 3)
        flops = outcome.metrics.get("flops")
        peak_flops = (
            self._peak_flops() if flops and flops.value and "time" in outcome.metrics else {}
        )
        self.run.keep(
            Record(
                case=case,
                benchmark_version=version,
                tier=self.run.tier,
                source=self.source,
                machine=self.run.machine,
                pins=labels(self.stack.label),
                variables=self.shown_variables,
                started=started.isoformat(timespec="microseconds"),
                duration=duration,
                python=platform.python_version(),
                tunewatch=VERSION,
                outcome=outcome,
                options=self.run.series_options,
                stack=self.stack.digest,
                peak_flops=peak_flops,
                method=method,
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
        ending = self.server.run("build_cases", arguments, timeout)
        if ending.result is not None:
            return [Outcome.from_json(each) for each in ending.result["outcomes"]]
        if len(cases) == 1:
            return [ending.outcome()]
        # One of them took the process down.
        return [self.try_building(benchmark, [case], timeout)[0] for case in cases]

    def _peak_flops(self) -> dict[str, float]:
        """Measured once a command."""
        if self.run.peak_flops is None:
            with self.run.holding(self.spare):
                ending = self.server.run(
                    "probe_peak", {"device": self.run.device.kind}, _PEAK_TIMEOUT
                )
            self.run.peak_flops = ending.result or {}
        return self.run.peak_flops

    def _arguments(self, case: Case) -> dict[str, object]:
        return {
            "suite": str(self.suite),
            "benchmark": case.benchmark,
            "params": case.params,
            "device": self.run.device.kind,
            "packages": self.packages,
        }


def _is_final(outcome: Outcome, leave_out: Sequence[str]) -> bool:
    """Whether measuring again would add nothing."""
    left_out = {name for name, reason in outcome.absent.items() if reason == NOT_SELECTED}
    return outcome.status not in _TRANSIENT and left_out <= set(leave_out)
