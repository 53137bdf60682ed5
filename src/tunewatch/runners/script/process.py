"""One run of a script. Its processes wait after each step until they are told to go on."""

import contextlib
import itertools
import json
import math
import os
import selectors
import signal
import socket
import subprocess
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from tunewatch.core.launch import (
    BEFORE_THE_MODEL,
    OUTPUT_LIMIT,
    Extent,
    Launch,
    Plan,
    Reply,
    in_any_environment,
)
from tunewatch.core.processes import cpu_seconds, descendants, signal_all, tail_of
from tunewatch.core.scratch import scratch_folder
from tunewatch.harness.guards.trackers import tracker_variables
from tunewatch.harness.watching.channel import socket_address
from tunewatch.isolation.guard import Guard
from tunewatch.runners.script.files import WrittenFiles
from tunewatch.runners.script.masking import Masking
from tunewatch.stacks.commit_files import Files
from tunewatch.stacks.environments import Environment, running_environment

_SECONDS_TO_END = 30
# A run that is only timed may take this long for a step, even if it started more quickly.
_LEAST_PATIENCE_SECONDS = 5
# After its training, a run is idle if it uses less than this share of a core.
_IDLE_SHARE = 0.01
# A run that is idle for this many seconds only waits, as a server does, and is ended.
_IDLE_SECONDS = 30


@dataclass(frozen=True)
class Setting:
    """Where a script runs. `files` maps tracked files to the versions that a commit has."""

    guard: Guard
    python: Path
    variables: Mapping[str, str]
    files: Files = field(default_factory=dict)
    base: Environment = field(default_factory=running_environment)


# This is one side's part in a round: where it runs, what it runs, and what is watched.
Part = tuple[Setting, Launch, Plan]


@dataclass
class Reports:
    """Everything that a run has reported.

    steps: each rank's reports on the watched steps, in order.
    exit_code: None if the run did not end by itself. It then has `timed_out`, or was stopped.
    unreached: why the run was stopped before its last line.
    later_steps: the seconds of each step after the watched steps.
    first_fair_step: the first step whose time counts, if the cores were `crowded`.
    fitting_steps: the number of steps up to which a training runs whole.
    endings: the first rank's final report for each program of the command, the watched one first.
    other_endings: the same for each other rank.
    """

    steps: dict[int, list[dict[str, Any]]] = field(default_factory=lambda: defaultdict(list))
    failures: list[dict[str, Any]] = field(default_factory=list)
    ranks: int = 1
    exit_code: int | None = None
    timed_out: bool = False
    output: str = ""
    blocked: list[str] = field(default_factory=list)
    took_turns: bool = False
    later_steps: dict[int, float] = field(default_factory=dict)
    crowded: bool = False
    first_fair_step: float = 0
    stages: dict[str, float] = field(default_factory=dict)
    extent: Extent = Extent.WATCHED
    planned_steps: int | None = None
    fitting_steps: int | None = None
    is_shortened: bool = False
    has_cut_training: bool = False
    unreached: str | None = None
    endings: list[dict[str, Any]] = field(default_factory=list)
    other_endings: dict[int, list[dict[str, Any]]] = field(default_factory=dict)
    files: dict[str, dict[str, Any]] = field(default_factory=dict)
    executed: dict[str, list[int]] = field(default_factory=dict)

    @property
    def has_ended(self) -> bool:
        """Whether it was followed to its last line."""
        return self.extent == Extent.END and self.exit_code == 0

    @property
    def steps_done(self) -> int:
        """The number of steps that every rank has reported."""
        return min(map(len, self.steps.values())) if len(self.steps) >= self.ranks else 0


class ScriptProcess:
    """A running script. `close` ends all of its processes, and deletes what it wrote."""

    def __init__(self, setting: Setting, launch: Launch, plan: Plan, timeout: float) -> None:
        self.reports, self.has_room, self.is_over = Reports(extent=plan.extent), True, False
        self.has_workers = False
        self.part = setting, launch, plan
        self._launch, self._timeout = launch, timeout
        self._masking = Masking(launch.command, setting.variables)
        self._owners: dict[int, socket.socket] = {}
        self._unread: dict[socket.socket, bytes] = {}
        self._waiting: dict[socket.socket, float] = {}
        self._frozen: list[int] = []
        self._reply = Reply()
        self._last_seconds = 0.0
        with contextlib.ExitStack() as self._resources:
            self._scratch = os.path.realpath(self._resources.enter_context(scratch_folder()))
            self._events = self._resources.enter_context(selectors.DefaultSelector())
            self._listener = self._resources.enter_context(socket.socket(socket.AF_UNIX))
            with socket_address(self._scratch) as address:
                self._listener.bind(address)
            self._listener.listen()
            self._events.register(self._listener, selectors.EVENT_READ)
            self._supervisor = self._start(setting, replace(plan, scratch=self._scratch))
            self._resources = self._resources.pop_all()

    def change_plan(self, plan: Plan) -> None:
        """Replace the plan. The run must not have built its model yet."""
        self.part, self.reports.extent = (*self.part[:2], plan), plan.extent
        if not self.is_over:
            replace(plan, scratch=self._scratch).save()

    @property
    def pids(self) -> list[int]:
        return self._frozen or descendants(self._supervisor.pid)

    @property
    def start_seconds(self) -> float:
        """The seconds from the script's start to the end of its first step, or 0 before that."""
        costs = (own[0]["cost"] for own in self.reports.steps.values())
        return max((cost["startup_time"] + cost["seconds"] for cost in costs), default=0)

    @property
    def step_seconds(self) -> list[float]:
        """The reported steps' seconds, without the first step and profiled steps if possible."""
        costs = [each["cost"] for own in self.reports.steps.values() for each in own]
        warm = [cost for cost in costs if not (cost["traced"] or "startup_time" in cost)]
        return [cost["seconds"] for cost in warm or costs] or [self._last_seconds]

    def stop_spinning(self, first_fair_step: int) -> None:
        self._reply.stops_spinning = True
        self.reports.crowded, self.reports.first_fair_step = True, first_fair_step

    def shorten_to(self, fitting_steps: int) -> None:
        """Tell the run that a training of more than `fitting_steps` steps is to be shortened."""
        self._reply.fitting_steps = self.reports.fitting_steps = fitting_steps

    def release(self, turn: float) -> None:
        """Let the run go on towards `turn`, and return at once."""
        signal_all(self._frozen, signal.SIGCONT)
        self._frozen = []
        for connection in [each for each, at in self._waiting.items() if at < turn]:
            is_later_program = self._waiting.pop(connection) < 0
            shortest = replace(self._reply, fitting_steps=self._launch.steps)
            _send(connection, shortest if is_later_program else self._reply)

    def advance(self, turn: float) -> None:
        """Let the run go on until all of its ranks wait at `turn`, or until it is over."""
        began, seen = time.monotonic(), self._progress
        looked, used = began, -math.inf
        while not self.is_over:
            self.release(turn)
            if len(self._waiting) >= (self.reports.ranks if turn else 1):
                return
            self._listen()
            now = time.monotonic()
            if self._progress > seen:
                began, seen = now, self._progress
            self.reports.timed_out = now > began + self._patience
            if self._has_watched_all and now > max(began, looked) + _IDLE_SECONDS / 2:
                looked, used, before = now, cpu_seconds(self.pids), used
                if abs(used - before) < _IDLE_SHARE * _IDLE_SECONDS / 2:
                    self.reports.unreached = "it only waits after its training, as a server does"
            if self.reports.timed_out or self._is_done():
                self.stop()

    def freeze(self) -> None:
        """Stop every process until the next turn, so that none disturbs the other side's."""
        if not self.is_over:
            self._frozen = descendants(self._supervisor.pid)
            signal_all(self._frozen, signal.SIGSTOP)

    def stop(self) -> None:
        """Have the supervisor end the run's processes, and return at once."""
        if not self.is_over:
            self.is_over, output = True, Path(self._scratch, "output")
            self.reports.output = self._masking.masked(tail_of(output, OUTPUT_LIMIT))
            if self.reports.has_ended:
                self.reports.files = self._written.to_json(self._masking.public)
            assert self._supervisor.stdin is not None
            self._supervisor.stdin.close()

    def close(self) -> None:
        self.stop()
        with self._resources:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._supervisor.wait(timeout=_SECONDS_TO_END)
            self._supervisor.kill()
            # A run may be closed twice, and the second time its sandbox is gone.
            self.reports.blocked = self._sandbox.blocked() or self.reports.blocked
        # Masking is slow. As each report arrived, it would take a core from the next timed step.
        for report in itertools.chain(*self.reports.steps.values()):
            self._masking.mask_step(report["observed"])

    def _start(self, setting: Setting, plan: Plan) -> subprocess.Popen[bytes]:
        scratch, folder = plan.scratch, self._launch.folder
        variables = {
            "PYTHONHASHSEED": "0",
            # torchrun's default port may be taken by the other side.
            "PET_MASTER_PORT": str(_free_port()),
            **setting.variables,
            **setting.guard.variables(),
            **tracker_variables(scratch, setting.variables),
            "PYTHONUNBUFFERED": "1",
            "KINETO_LOG_LEVEL": "6",
        }
        variables.pop("PYTHONDONTWRITEBYTECODE", None)
        in_use = [folder, *(word.rpartition("=")[2] for word in self._launch.command)]
        in_use += (each.path for each in os.scandir(folder) if each.is_symlink())
        self._sandbox = self._resources.enter_context(
            setting.guard.sandbox(variables, [scratch], in_use, setting.files)
        )
        self._written = WrittenFiles(self._sandbox, variables, folder)
        orders = {
            "sandbox": asdict(self._sandbox),
            "plan_file": plan.save(),
            "folder": folder,
            "installed": setting.base.scripts,
            "activation": setting.base.activation_scripts,
            "command": in_any_environment(self._launch.words, folder),
        }
        Path(scratch, "orders.json").write_text(json.dumps(orders), encoding="utf-8")
        with Path(scratch, "output").open("ab") as output:
            return subprocess.Popen(
                [setting.python, "-P", "-m", "tunewatch.harness.watching.supervisor"],
                env=variables,
                cwd=scratch,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    @property
    def _has_watched_all(self) -> bool:
        """Whether the run has finished all of its watched steps."""
        return self.reports.steps_done >= self._launch.steps

    @property
    def _progress(self) -> int:
        return self.reports.steps_done + len(self.reports.later_steps)

    @property
    def _patience(self) -> float:
        """The seconds to wait for a step or the end.

        A run that is only timed gets less, as it may have finished training and be saving.
        """
        if self._has_watched_all and self.reports.extent == Extent.TIMED:
            return min(self._timeout, max(self.start_seconds, _LEAST_PATIENCE_SECONDS))
        return self._timeout

    def _is_done(self) -> bool:
        reports = self.reports
        if self._has_watched_all and reports.extent == Extent.WATCHED:
            return True
        return bool(reports.unreached) or reports.exit_code is not None

    def _listen(self) -> None:
        """Read the messages that have arrived. The exit code counts only once all are read."""
        exit_code = self._supervisor.poll()
        if not (ready := self._events.select(0.05 if exit_code is None else 0)):
            self.reports.exit_code = exit_code
        for key, _ in ready:
            if key.fileobj is self._listener:
                connection = self._resources.enter_context(self._listener.accept()[0])
                self._events.register(connection, selectors.EVENT_READ, connection)
                self._unread[connection] = b""
            else:
                self._read(key.data)

    def _read(self, connection: socket.socket) -> None:
        data = b""
        with contextlib.suppress(ConnectionError):
            data = connection.recv(1 << 20)
        if not data:
            self._events.unregister(connection)
            self._waiting.pop(connection, None)
        *lines, self._unread[connection] = (self._unread[connection] + data).split(b"\n")
        for line in lines:
            self._take(connection, json.loads(line))

    def _take(self, connection: socket.socket, message: dict[str, Any]) -> None:
        event, reports = message["event"], self.reports
        for file, lines in message.get("executed", {}).items():
            reports.executed[file] = sorted({*reports.executed.get(file, ()), *lines})
        if event in ("turn", "step"):
            self._owners.setdefault(message["rank"], connection)
        # If a command trains several times, only the first training is watched.
        is_owner = connection in self._owners.values()
        if event == "failure":
            message["outcome"]["reason"] = self._masking.public(message["outcome"]["reason"])
            message["outcome"]["log"] = self._masking.masked(message["outcome"]["log"])
            reports.failures.append(message)
        elif event == "model":
            self._waiting[connection] = BEFORE_THE_MODEL
        elif event == "turn":
            self._waiting[connection] = message["number"] if is_owner else -1
            reports.ranks = max(reports.ranks, message["ranks"])
            if is_owner and "seconds" in message:
                self._take_turn(message)
        elif event == "step" and is_owner:
            reports.steps[message["rank"]].append(message)
        elif event == "shortened":
            reports.is_shortened = True
            reports.has_cut_training |= message["training"]
        elif event == "files":
            _send(connection, Reply(files=self._written.unread()))
        elif event == "ending":
            self._written.note_contents(message.pop("files"))
            self._take_ending(message, is_owner)
        elif event == "finished" and reports.extent != Extent.END:
            if not is_owner:
                reports.exit_code = 0
            if self._has_watched_all or not is_owner:
                self.stop()

    def _take_ending(self, message: dict[str, Any], is_owner: bool) -> None:
        reports = self.reports
        self._masking.drop_secrets(*message["figures"].values())
        rank = message["rank"]
        own = reports.other_endings.setdefault(rank, []) if rank else reports.endings
        own.insert(0 if is_owner else len(own), message)
        for each in reports.endings:
            if not each["with_all_ranks"] or len(reports.other_endings) + 1 >= each["ranks"]:
                reports.unreached = reports.unreached or each["unreached"]

    def _take_turn(self, message: dict[str, Any]) -> None:
        later, number = self.reports.later_steps, message["number"]
        self.has_room &= message["has_room"]
        self.has_workers |= message["has_workers"]
        self.reports.planned_steps = message["planned_steps"]
        self._last_seconds = message["seconds"]
        if number > self._launch.steps:
            later[number] = max(message["seconds"], later.get(number, 0))


def with_plan(part: Part, **choices: Any) -> Part:
    setting, launch, plan = part
    return setting, launch, replace(plan, **choices)


def close_all(runs: Sequence[ScriptProcess]) -> None:
    for run in runs:
        run.stop()
    for run in runs:
        run.close()


def _send(connection: socket.socket, reply: Reply) -> None:
    with contextlib.suppress(OSError):
        connection.sendall(json.dumps(asdict(reply)).encode() + b"\n")


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
