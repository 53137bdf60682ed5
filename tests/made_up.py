"""A made-up stack, on which the real commands run without starting an interpreter.

Only the overlay and the fork server are stand-ins. Each release and commit has traits, and a
case's figures follow from them. Selection, resuming, pairs, verdicts, blame and the history are the
real ones, and so are git and the index.
"""

import contextlib
import itertools
import json
import random
import statistics
from collections import Counter
from dataclasses import asdict, replace
from pathlib import Path
from types import SimpleNamespace

import tunewatch
from tunewatch.core.device import Device, Gpu
from tunewatch.core.footprint import Footprint, Survey
from tunewatch.core.metric import METRICS, NOT_SELECTED, NOT_TIMED, Measurement
from tunewatch.core.record import Outcome
from tunewatch.core.status import Status
from tunewatch.core.subject import Subject
from tunewatch.harness.failures import explain_script
from tunewatch.runners.job import Ending, StartedJob
from tunewatch.stacks.sides import pinned_version
from tunewatch.suite.pinning import files_at

OWN_FILE = "traits.json"
USUAL_ON_GPU = {"seconds": 0.004, "device_time": 0.002, "reserved_memory": 1 << 30}


class World:
    """The packages that exist. The case `cases.Uses` uses all of them, and the project too.

    A release or commit may add `size` bytes, `seconds` or any metric by its name, be `unused`,
    `skip` the case, make a call in `slow_every` five times slower, bring other releases, or have a
    `fault` `unless` certain others are there.
    """

    def __init__(self, project, index, monkeypatch):
        self.project, self.index = project, index
        self.traits, self.installed = {}, {}
        # A test may set this to a function of the versions that gives more bytes.
        self.extra_size = lambda versions: 0
        # Likewise, this is a function of a case's parameters and its side's variables.
        self.size_of_job = lambda given: 0
        # These are the versions and the effort of each measurement so far.
        self.jobs = []
        self.chance, self.spread_of_processes = random.Random(0), 0
        # If these are given, each case's processes of release 1.1 have them in turn.
        self.speeds_of_new, self.pairs_of_new = (), {}
        self.speeds = {}
        # A test may set this to a function of the versions that gives the speed of an import.
        self.speed_of_import = lambda versions: 1
        # This counts the imports that pairs have come from.
        self.imports = 0
        # These are called for each process of a pair, and each untimed job.
        self.on_pair = lambda params: None
        self.on_job = lambda function: None
        # If this is true of a request, the process ends.
        self.ends_at = lambda request: False
        # A slow call takes this much longer, and comes after so many more calls.
        self.slow_factor, self.slow_phase = 5, 0
        # These are the processes of pairs: those alive now, and the most that ever were at once.
        self.live, self.most_live = [], 0
        self.requests = Counter()
        self.builds_alone, self.autotunes, self.most_that_fit = False, False, 100
        # This says of each process of a pair whether it had one queue to the GPU.
        self.had_one_queue = []
        # With these, there is one case for each.
        self.kinds = []
        # These are further classes with their packages, and why some classes are always wrong.
        self.wide_for, self.wrong, self.status_of_wrong = {}, {}, Status.WRONG
        # These wide classes say that they are only checked, and `error` is then all they have.
        self.only_checked = set()
        # A test may set this to a function of a case's parameters that gives a count's failure.
        self.failure_in_counting = lambda params: None
        self.error_in_counting = RuntimeError("it is made up")
        self.configure()
        self.commit()
        stand_ins = {
            "runners.project.Installation": lambda *given: _Installation(self, *given),
            "runners.project.Project.discover": lambda *_, **__: _methods(
                self.kinds, self.wide_for, self.only_checked
            ),
            "runners.run.ForkServer": lambda *_: _Server(self),
            "tracking.timing.steps.close_together": lambda servers: [
                each.close() for each in servers
            ],
            "api.opening.write_results": None,
        }
        for name, stand_in in stand_ins.items():
            monkeypatch.setattr(f"tunewatch.{name}", stand_in)

    def configure(self, **settings):
        usual = {"budget": 0.0001, "track": ["fastlib"], "blame_budget": 0}
        self.project.configure(usual | settings)

    def plug_in_gpu(self, monkeypatch, free_bytes=80 << 30):
        stand_ins = {
            "runners.run.choose_device": lambda _: Device(Gpu("Card", "GPU-made-up", "1", [9, 0])),
            "runners.run.spare_devices": lambda *_: [],
            "runners.lanes.usable_cores": lambda: range(16),
            "runners.pairs.usable_cores": lambda: range(16),
            "runners.target.programs_on": lambda _: 0,
            "tracking.timing.steps.free_memory_on": lambda _: free_bytes,
        }
        for name, stand_in in stand_ins.items():
            monkeypatch.setattr(f"tunewatch.{name}", stand_in)

    def release(self, name, version, **traits):
        self.index.release(name, version)
        self.traits[name, version] = traits

    def install(self, name, version, **traits):
        self.index.install(name, version)
        self.traits[name, version], self.installed[name] = traits, version

    def commit(self, **traits):
        return self.project.commit({OWN_FILE: json.dumps(traits)})

    def parts(self, versions, own):
        parts = {name: self.traits[name, version] for name, version in versions.items()}
        return parts | {"the project": own}

    def outcome(self, versions, own):
        parts = self.parts(versions, own)
        for name, traits in parts.items():
            if "fault" in traits and not versions.items() >= traits.get("unless", {"": ""}).items():
                reason = f"{name} does not import: ModuleNotFoundError: {traits['fault']}"
                return Outcome(
                    Status.INCOMPATIBLE, reason, versions=versions, exception="ModuleNotFoundError"
                )
            if "skip" in traits:
                return Outcome(Status.SKIPPED, traits["skip"], versions=versions)
        size = sum(traits.get("size", 0) for traits in parts.values()) + self.extra_size(versions)
        metrics = {"peak_memory": Measurement(size, "bytes"), "flops": Measurement(0, "FLOP")}
        for name in METRICS.keys() | {"seconds"}:
            if total := sum(traits.get(name, 0) for traits in parts.values()):
                metric = "time" if name == "seconds" else name
                details = {"method": "kernel_sum"} if name == "device_time" else {}
                if name == "launches":
                    details = {"streams": max(t.get("streams", 1) for t in parts.values())}
                    details["by_name"] = {"kernel": total}
                if name == "energy":
                    details = {
                        "mean_watts": total / sum(t.get("seconds", 0) for t in parts.values())
                    }
                metrics[metric] = Measurement(total, METRICS[metric].unit, details=details)
        has_result = any(traits.get("has_result") for traits in parts.values())
        return Outcome(Status.OK, metrics=metrics, versions=versions, has_result=has_result)

    def survey(self, versions, own):
        used = {
            name: each for name, each in self.parts(versions, own).items() if "unused" not in each
        }
        values = {name: repr(traits) for name, traits in used.items()}
        seconds = sum(traits.get("seconds", 0) for traits in used.values())
        footprint = Footprint(values=values, seconds=seconds)
        return Survey(
            footprint,
            [*used.keys() & versions.keys()],
            builds_alone=self.builds_alone,
            autotunes=self.autotunes,
        )


def compare_on_gpu(
    world, monkeypatch, old=(), new=(), free_bytes=80 << 30, kinds=("first", "second")
):
    """Compare two releases with these traits, and return the verdicts on their times."""
    world.plug_in_gpu(monkeypatch, free_bytes)
    world.kinds = list(kinds)
    world.install("fastlib", "1.0", **USUAL_ON_GPU | dict(old))
    world.release("fastlib", "1.1", **USUAL_ON_GPU | dict(old) | dict(new), edited=True)
    with world.project.entered():
        rows = tunewatch.compare("installed", "fastlib==1.1", project=world.project.folder).rows
    return {(row["metric"], row["verdict"]) for row in rows if "time" in row["metric"]}


def stored_turns(world, metric):
    (file,) = world.project.folder.rglob("journal/turns/**/*.json")
    timings = json.loads(file.read_text())["timings"]
    return [pair for each in timings if each["metric"] == metric for pair in each["turns"]]


def stored_rows(world):
    (comparison,) = tunewatch.load_history(project=world.project.folder).comparisons
    return comparison["changes"]


def _methods(kinds, wide_for, only_checked):
    shown = {"time_step": "time", "track_peak_memory": "peak_memory", "track_flops": "flops"}
    common = {"params": [], "param_names": [], "version": "1"}
    if kinds:
        common |= {"params": [[*map(repr, kinds)]], "param_names": ["kind"]}
    owners = {"Uses": {}} | {name: {"tunewatch_wide_for": own} for name, own in wide_for.items()}
    for name in only_checked:
        owners[name]["tunewatch_only_checked"] = True
    methods = (
        common | told | {"name": f"cases.{owner}.{name}", "tunewatch_quantity": metric}
        for owner, told in owners.items()
        for name, metric in shown.items()
    )
    return {method["name"]: method for method in methods}


class _Installation:
    def __init__(self, world, config, cell, side):
        variables = {("nobuild", name): value for name, value in side.variables.items()}
        cell = replace(cell, tagged_variables=cell.tagged_variables | variables)
        self.cell, self.subject, self._config, self.side = cell, Subject(), config, side
        self._world, self.pins, self.has_own_pins = world, list(side.pins.values()), True
        self.take_pins(None)

    def take_pins(self, commit):
        world, path = self._world, self._config.settings.requirements
        lines = (path and files_at(self._config, commit).read(path)) or b""
        pinned = dict(line.split("==") for line in lines.decode().split())
        pinned |= {pin.name: pinned_version(pin) for pin in self.pins}
        brought = {}
        for release in pinned.items():
            brought |= world.traits[release].get("brings", {})
        self._versions = world.installed | brought | pinned
        moved = [
            "==".join(each) for each in sorted(self._versions.items() - world.installed.items())
        ]
        self.overlay = SimpleNamespace(
            folder=str(moved),
            python=Path("python"),
            installed=moved,
            digest=str(sorted(self._versions.items())),
            problem=None,
            site_packages=None,
            base=SimpleNamespace(version="3.11.0", paths=[], version_of=world.installed.get),
            version_of=self._versions.get,
        )

    def install(self, commit):
        self.take_pins(commit)
        self._own = json.loads(files_at(self._config, commit).read(OWN_FILE))

    def variables(self, base):
        return {}

    def asv_variables(self):
        return {"versions": self._versions, "own": self._own | {"given": self.side.variables}}


class _Server:
    def __init__(self, world):
        self._world, self._twins, self._speed = world, {}, None

    def switch_to(self, subject, variables):
        self._stack = variables

    def run(self, function, arguments, timeout):
        if function == "probe_peak":
            return Ending({}, "")
        if function == "profile_case":
            return Ending(asdict(Outcome(Status.SKIPPED, "it is made up")), "")
        return Ending(asdict(self._measure(arguments)), "")

    def start(self, function, arguments, timeout):
        self._world.on_job(function)
        if failure := self._world.failure_in_counting(arguments["params"]):
            outcome = explain_script(self._world.error_in_counting)
            ending = Ending(None, "", replace(outcome, status=failure))
            return StartedJob(None, lambda: ending)
        outcome = self._measure(arguments)
        if fault := self._world.wrong.get(arguments["benchmark"]):
            outcome = replace(
                outcome,
                status=self._world.status_of_wrong,
                reason=fault,
                exception=fault.partition(":")[0],
            )
        if arguments["benchmark"].removeprefix("cases.") in self._world.only_checked:
            outcome = replace(outcome, metrics={"error": Measurement(1e-6, "relative")})
        for clock in outcome.metrics.keys() & {"time", "device_time", "energy"}:
            del outcome.metrics[clock]
            outcome.absent[clock] = NOT_TIMED
        result = asdict(outcome) | {"survey": asdict(self._world.survey(**self._stack))}
        return StartedJob(None, lambda: Ending(result, ""))

    def _measure(self, arguments):
        effort, own = arguments.get("effort", {"leave_out": []}), self._stack["own"]
        self._world.jobs.append((self._stack["versions"], effort))
        size = own.get("size", 0) + self._world.size_of_job(arguments["params"] | own["given"])
        outcome = self._world.outcome(self._stack["versions"], own | {"size": size})
        if "flops" in effort["leave_out"] and outcome.metrics.pop("flops", None):
            outcome.absent["flops"] = NOT_SELECTED
        return outcome

    @contextlib.contextmanager
    def converse(self, function, arguments, timeout):
        world = self._world
        metrics = world.outcome(**self._stack).metrics
        # Each stack draws its own speeds, so they do not depend on which side starts first.
        stack = repr(self._stack)
        speeds = world.speeds.setdefault(stack, random.Random(stack))
        speed = speeds.lognormvariate(0, world.spread_of_processes)
        if world.speeds_of_new and "'1.1'" in stack:
            turn = world.pairs_of_new.setdefault(
                repr(arguments), itertools.cycle(world.speeds_of_new)
            )
            speed = next(turn)
        if self._speed is None:
            self._speed = world.speed_of_import(self._stack["versions"])
            world.imports += 1
        speed *= self._speed
        world.on_pair(arguments["params"])
        world.had_one_queue.append(arguments["one_queue"])

        slow_every = max(own.get("slow_every", 0) for own in world.parts(**self._stack).values())
        job = _LiveJob(world, metrics, speed, slow_every)
        world.live.append(job)
        world.most_live = max(world.most_live, len(world.live))
        try:
            yield job
        finally:
            world.live.remove(job)

    def on(self, device, lane=0):
        twin = self._twins.setdefault(lane, _Server(self._world))
        twin._stack = self._stack
        return twin

    def close(self):
        self._speed = None

    def begin_importing(self, *_):
        pass

    import_stack = wait_for_branches = begin_importing

    def _with_twins(self):
        return []


class _LiveJob:
    def __init__(self, world, metrics, speed, slow_every):
        self._world, self._metrics, self._speed = world, metrics, speed
        self._fits, self._slow_every = len(world.live) < world.most_that_fit, slow_every
        self._question, self._calls = None, world.slow_phase

    def ready(self):
        # No process has the number 0, so the scheduler has nothing to tell of it.
        return 0 if self._fits else None

    def ending(self):
        return Ending(None, "", Outcome(Status.OUT_OF_MEMORY, "it is made up"))

    def freeze(self):
        pass

    def ask(self, question):
        self.send(question)
        return self.answer()

    def send(self, question):
        self._question = question

    def answer(self):
        world, question, self._question = self._world, self._question, None
        request = question["request"]
        world.requests[request] += 1
        self._fits &= not world.ends_at(request)
        if not self._fits:
            return None
        if names := {"alone": {"time", "energy"}, "device_so_far": {"device_time"}}.get(request):
            own = {name: self._metrics[name] for name in names & self._metrics.keys()}
            return asdict(Outcome(Status.OK, metrics=own))
        if request != "turn":
            self._calls += question.get("calls", 0)
            return {}
        assert not any(job._question for job in world.live), "a turn needs the device to itself"
        if question["clock"] != "time":
            noise = world.chance.lognormvariate(0, 0.0002)
            seconds = self._metrics["device_time"].value * self._speed * noise
            return {"reading": {"device_time": seconds}, "seconds": 4 * seconds, "core": 0}
        seconds = [self._call() for _ in range(question["calls"])]
        return {"reading": {"time": statistics.fmean(seconds)}, "seconds": sum(seconds), "core": 0}

    def _call(self):
        world, self._calls = self._world, self._calls + 1
        seconds = self._metrics["time"].value * self._speed * world.chance.lognormvariate(0, 0.002)
        is_slow = self._slow_every and not self._calls % self._slow_every
        return seconds * (world.slow_factor if is_slow else 1)
