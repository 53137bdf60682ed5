"""A target: one commit on one stack, on which cases are measured and become records."""

import functools
import os
import pkgutil
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from tunewatch.core.case import Case, Value
from tunewatch.core.device import Device
from tunewatch.core.errors import UsageError
from tunewatch.core.metric import NOT_SELECTED
from tunewatch.core.parameter import Parameter
from tunewatch.core.profile import Profile
from tunewatch.core.record import Outcome, Record, Source
from tunewatch.core.scratch import scratch_folder
from tunewatch.core.secrets import masked_variables
from tunewatch.core.settings import Effort
from tunewatch.core.status import TRANSIENT, Status
from tunewatch.core.subject import Subject
from tunewatch.core.version import VERSION
from tunewatch.runners.fork_server import ForkServer
from tunewatch.runners.installation import Installation
from tunewatch.runners.job import LiveJob, StartedJob
from tunewatch.runners.neighbours import programs_on
from tunewatch.runners.run import Run
from tunewatch.runners.stack import Stack
from tunewatch.stacks.commit_files import Files, files_of_commit
from tunewatch.stacks.folders import content_key
from tunewatch.stacks.pins import labels
from tunewatch.stacks.repository import Repository
from tunewatch.stacks.sides import Side
from tunewatch.suite.config import Config
from tunewatch.suite.matrix import Cell
from tunewatch.suite.overrides import Signatures
from tunewatch.suite.selection import Entry, Selection

_PEAK_TIMEOUT = 60


@dataclass(frozen=True)
class Target:
    run: Run
    server: ForkServer
    source: Source
    stack: Stack
    cell: Cell
    python: Path
    variables: Mapping[str, str]
    # This is None for the working tree.
    commit: str | None
    spare: Device | None = None
    subject: Subject = field(default_factory=Subject)
    # These are the side's settings, variables and environment.
    set_up: Side = field(default_factory=Side)

    @classmethod
    def of(cls, run: Run, installation: Installation, commit: str | None, role: str = "") -> Self:
        """Install a commit, or else the working tree. Each `role` gets a server of its own."""
        installation.install(commit)
        overlay, cell, subject = installation.overlay, installation.cell, installation.subject
        key = (role, overlay.folder, repr(cell.variables))
        variables = installation.variables(os.environ)
        server = run.server_for(key, overlay.python, variables)
        server.switch_to(subject, installation.asv_variables())
        source = describe_source(run.config, commit, subject)
        where = Stack.of(installation), cell, overlay.python, variables, commit
        return cls(run, server, source, *where, subject=subject, set_up=installation.side.set_up)

    @property
    def suite(self) -> str:
        return str(self.run.config.folder("benchmark_dir"))

    @property
    def packages(self) -> list[str]:
        """The packages whose imported versions are recorded, besides the tracked packages."""
        return [pin.name for pin in (*self.stack.label, *self.stack.moved)]

    @functools.cached_property
    def own_modules(self) -> set[str]:
        """The import names of the project and of all that the overlay replaces."""
        folders = [str(self.stack.site_packages)] if self.stack.site_packages else []
        bare = (path.name for folder in folders for path in Path(folder).glob("*/"))
        modules = {*(module.name for module in pkgutil.iter_modules(folders)), *bare}
        return {name for name in modules if name.isidentifier()} | {*self.subject.packages}

    @functools.cached_property
    def files_of_commit(self) -> Files:
        """The tracked files in which the commit differs from the disk.

        The benchmarks, the history and asv's results stay as they are on the disk.
        """
        config = self.run.config
        if self.commit is None or not config.folder("repo").is_dir():
            return {}
        kept = [folder.resolve() for folder in config.kept_folders]
        files = files_of_commit(config.repository, self.commit, self.run.scratch)
        return {
            path: new
            for path, new in files.items()
            if not any(map(Path(path).is_relative_to, kept))
        }

    @property
    def is_identified(self) -> bool:
        """Whether `conditions` would show a change of the stack or of the project's code."""
        return bool(self.stack.digest and (self.source.commit or not self.subject.packages))

    @property
    def conditions(self) -> object:
        """Everything that must be equal for another target's measurement to be reused here."""
        labelled = labels(self.stack.label), self.shown_variables, self.series_options
        return self.source, self.stack.digest, VERSION, *labelled, self.set_up.settings

    @property
    def series_options(self) -> dict[str, Value]:
        """The choices that start a separate series, such as a side's Python or Trainer settings."""
        shown = {n: v for n, v in self.set_up.shown_values.items() if n in self.set_up.of_trainer}
        return self.run.series_options | self.set_up.places | shown

    @property
    def shown_variables(self) -> dict[str, str]:
        own = {n: v for n, v in self.set_up.shown_values.items() if n in self.set_up.variables}
        return masked_variables(self.cell.variables) | own

    def on(self, device: Device) -> Self:
        """Return the same target on one of the run's spare devices."""
        return replace(self, server=self.server.on(device), spare=device)

    def own(self, entry: Entry) -> Entry:
        """Return the entry with this side's settings filled in."""
        return entry.filled(self.set_up.settings)

    def servers_of(self, entries: Iterable[Entry]) -> list[ForkServer]:
        """Return the fork server in a list, or no server if all entries are scripts."""
        return [] if all(entry.is_script for entry in entries) else [self.server]

    def earlier_record(self, entry: Entry) -> Record | None:
        """Return a record that was measured under exactly these conditions, if the run resumes."""
        return next(self.earlier_records(entry), None)

    def earlier_records(self, entry: Entry) -> Iterator[Record]:
        """Yield the reusable records of an entry, newest first, until one cannot be reused."""
        run, attempt = self.run, self.run.attempt
        # A script's record is never reused, as nothing tells whether its data has changed.
        if entry.is_script:
            return
        if not (self.is_identified and (run.options.resume or (attempt and attempt.goes_on))):
            return
        now = _conditions(self._record(entry, datetime.now(UTC), Outcome(Status.OK)))
        for record in run.history.newest_first(run.machine, self.own(entry).case):
            if _conditions(record) == now and not record.outcome.is_only_counted:
                usable = run.options.resume or (
                    attempt and attempt.covers(record.started) and record not in run.records
                )
                if not (usable and _is_final(record.outcome, entry.leave_out)):
                    return
                yield record

    def servers_with_work(self, selection: Selection) -> list[ForkServer]:
        """List the servers of the entries that have no earlier record."""
        return self.servers_of(each for each in selection.entries if not self.earlier_record(each))

    def measure(self, entry: Entry, effort: Effort, timeout: float) -> tuple[Record, str]:
        """Measure a case in a fresh process. Return its record and what it printed."""
        arguments = self._arguments(entry) | {
            "effort": asdict(replace(effort, leave_out=entry.leave_out)),
            "print_model": self.run.options.print_model,
        }
        gpu = (self.spare or self.run.device).gpu
        with self.run.holding(self.spare):
            started, before = datetime.now(UTC), programs_on(gpu) if gpu else 0
            ending = self.server.run("measure_case", arguments, timeout)
            others = max(before, programs_on(gpu)) if gpu else 0
        self.run.progress.note_model((ending.result or {}).get("model"))
        outcome = replace(ending.outcome(), gpu_shared_with=others)
        return self.keep(entry, started, outcome), ending.output

    def start_counting(self, entry: Entry, moved: Collection[str]) -> StartedJob:
        """Start to count and survey a case. The caller holds the device."""
        effort = asdict(replace(self.run.effort, leave_out=entry.leave_out))
        arguments = self._arguments(entry) | {
            "effort": effort,
            "moved": sorted(moved),
        }
        return self.server.start("count_case", arguments, self.run.timeout(entry))

    def start_counting_growth(self, entry: Entry) -> StartedJob:
        return self.server.start("count_growth", self._arguments(entry), self.run.timeout(entry))

    def start_observing(self, entry: Entry, nudge: float, after: int) -> StartedJob:
        """Start a job that observes what a case computes, once it has made `after` calls."""
        arguments = self._arguments(entry) | {"nudge": nudge, "after": after}
        return self.server.start("observe_case", arguments, self.run.timeout(entry))

    def profile(
        self, entry: Entry, trace: Path | None, with_allocations: bool = False
    ) -> tuple[Outcome, Profile | None]:
        """Profile a case, and write its Chrome `trace`. Profiling is slow, so no record is kept."""
        with scratch_folder(self.run.scratch) as scratch, self.run.holding():
            draft = Path(scratch, "trace.json")
            arguments = {"trace": str(draft), "with_allocations": with_allocations}
            timeout = self.run.timeout(entry)
            ending = self.server.run("profile_case", self._arguments(entry) | arguments, timeout)
            if trace and draft.exists():
                trace.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(draft, trace)
        found = (ending.result or {}).get("profile")
        return ending.outcome(), Profile.from_json(found) if found else None

    def executed_lines(self, entry: Entry, files: Sequence[str]) -> dict[str, list[int]]:
        """Build and call a case, and return the lines that this executes in `files`."""
        with self.run.holding():
            arguments = self._arguments(entry) | {"files": [*files]}
            ending = self.server.run("follow_case", arguments, self.run.timeout(entry))
        return dict((ending.result or {}).get("executed", {}))

    def go_live(
        self, entry: Entry, timeout: float, one_queue: bool, other_side: Self
    ) -> AbstractContextManager[LiveJob]:
        """Start a fresh process that builds the case, and then times calls when it is asked."""
        arguments = self._arguments(entry) | {
            "effort": asdict(replace(self.run.effort, leave_out=entry.leave_out)),
            "one_queue": one_queue,
            "other_caches": other_side._caches,
        }
        return self.server.converse("take_turns", arguments, timeout)

    def signatures(self, cases: Sequence[Case]) -> Signatures:
        """Find out what values these cases' parameters take, without importing the stack."""
        names = {case.benchmark: list(case.params) for case in cases}
        arguments = {"suite": self.suite, "benchmarks": list(names)}
        ending = self.server.without_imports().run("list_parameters", arguments, self.run.timeout())
        if ending.result is None:
            raise UsageError(
                f"the benchmarks' parameters cannot be read: {ending.outcome().reason}"
            )
        return {
            benchmark: dict(zip(names[benchmark], map(Parameter.from_json, found), strict=True))
            for benchmark, found in ending.result.items()
        }

    def keep(self, entry: Entry, started: datetime, outcome: Outcome) -> Record:
        """Check the outcome, and store it as a record."""
        outcome = self.stack.checked(outcome)
        record, flops = self._record(entry, started, outcome), outcome.metrics.get("flops")
        if flops and flops.value and "time" in outcome.metrics and not entry.is_script:
            record = replace(record, peak_flops=self._peak_flops())
        self.run.keep(record, with_log=not entry.is_script)
        return record

    def try_building(self, benchmark: str, cases: list[Case]) -> list[Outcome]:
        arguments = {
            "suite": self.suite,
            "benchmark": benchmark,
            "cases": [case.params for case in cases],
            "device": self.run.device.kind,
            "caches": self._caches,
        }
        ending = self.server.run("build_cases", arguments, self.run.timeout())
        if ending.result is not None:
            return [Outcome.from_json(outcome) for outcome in ending.result["outcomes"]]
        if len(cases) == 1:
            return [ending.outcome()]
        # One of the cases crashed the process, so each is built separately.
        return [self.try_building(benchmark, [case])[0] for case in cases]

    def _record(self, entry: Entry, started: datetime, outcome: Outcome) -> Record:
        return Record(
            case=self.own(entry).case,
            benchmark_version=self.own(entry).version,
            tier=self.run.tier,
            source=self.source,
            machine=self.run.machine,
            pins=labels(self.stack.label),
            variables=self.shown_variables,
            started=started.isoformat(timespec="microseconds"),
            duration=round((datetime.now(UTC) - started).total_seconds(), 3),
            python=self.stack.base.version,
            tunewatch=VERSION,
            outcome=outcome,
            options=self.series_options,
            stack=self.stack.digest,
            method=entry.method,
        )

    def _peak_flops(self) -> dict[str, float]:
        """Measure the device's best rate, once in each command."""
        if self.run.peak_flops is None:
            arguments = {"device": self.run.device.kind}
            with self.run.holding(self.spare):
                ending = self.server.run("probe_peak", arguments, _PEAK_TIMEOUT)
            self.run.peak_flops = ending.result or {}
        return self.run.peak_flops

    def job_arguments(self, case: Case) -> dict[str, object]:
        return {
            "suite": self.suite,
            "benchmark": case.benchmark,
            "params": case.params,
            "device": self.run.device.kind,
            "packages": self.packages,
            "caches": self._caches,
        }

    def _arguments(self, entry: Entry) -> dict[str, object]:
        return self.job_arguments(self.own(entry).case) | {"preloads": entry.preloads}

    @property
    def _caches(self) -> str:
        """The folder for what this target's jobs share. It lasts as long as the run."""
        return str(self.run.scratch / content_key(repr([self.python, self.source, self.cell])))


def describe_source(config: Config, commit: str | None, subject: Subject) -> Source:
    if commit:
        return replace(config.repository.describe_commit(commit), commit=commit)
    root = config.working_tree
    return Repository(root).describe_working_tree(subject) if root else Source()


def _conditions(record: Record) -> object:
    code = (record.benchmark_version, record.method, record.source, record.stack, record.tunewatch)
    return code, record.pins, record.variables, record.options


def _is_final(outcome: Outcome, leave_out: Sequence[str]) -> bool:
    """Say whether measuring again would add nothing."""
    left_out = {name for name, reason in outcome.absent.items() if reason == NOT_SELECTED}
    return outcome.status not in TRANSIENT and left_out <= set(leave_out)
