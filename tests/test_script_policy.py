"""A script's arguments, secrets, metrics and rounds, on made-up reports."""

from dataclasses import replace
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from tunewatch.analysis.allocations import changed_allocations
from tunewatch.cli.commands import split_at_script
from tunewatch.core.case import Case
from tunewatch.core.change import Change, Verdict
from tunewatch.core.launch import Draw, Launch, Plan
from tunewatch.core.observation import UNSTORED, pack
from tunewatch.core.profile import Allocation
from tunewatch.core.record import Outcome
from tunewatch.core.secrets import masked_words
from tunewatch.core.status import Status
from tunewatch.runners.script.measuring import outcomes_in_turns
from tunewatch.runners.script.outcome import outcome_of
from tunewatch.runners.script.process import Reports
from tunewatch.runners.script.standby import Standby
from tunewatch.suite.selection import Entry
from tunewatch.tracking.findings import Limits
from tunewatch.tracking.script_rounds import ScriptRounds
from tunewatch.tracking.timing.goals import VerdictGoal

CASE, MIB = Case("train.py"), 2**20


@pytest.mark.parametrize(
    ("command", "name", "has_params"),
    [
        ("train.py", "train.py", False),
        ("python3.12 src/train.py", "src/train.py", False),
        ("train.py --lr 1e-4", "train.py", True),
        ("python -m mine.train", "mine.train", True),
        ("torchrun --nproc-per-node 2 train.py -m x", "train.py", True),
        ("/opt/bin/trl sft --config sft.yaml", "trl sft", True),
    ],
)
def test_a_command_is_named_after_its_script(command, name, has_params):
    case = Launch(tuple(command.split()), ".").case
    assert case == Case(name, {"command": command} if has_params else {})


@pytest.mark.parametrize(
    "words",
    [
        ["--hub_token", "s3cret"],
        ["--api-key=s3cret"],
        ["wandb.password=s3cret"],
        ["--secret", "s3cret with spaces"],
        ["--note", "hf_s3cret" + "x" * 30],
        ["--data", "https://me:s3cret@example.invalid/data"],
        ["--extra", '{"token": "s3cret", "n": 1}'],
        ["-c", "python train.py --token s3cret"],
    ],
)
def test_secrets_in_arguments_are_masked(words):
    shown = " ".join(masked_words(["train.py", *words]))
    assert "s3cret" not in shown and "***" in shown


def test_ordinary_arguments_are_not_masked():
    words = [
        "train.py",
        "--max_tokens",
        "512",
        "--eos_token",
        "<|end|>",
        "--use_auth_token",
        "True",
    ]
    assert masked_words(words) == words


@pytest.mark.parametrize(
    ("line", "command"),
    [
        ("compare a b --json -- train.py --json -- x", "train.py --json -- x"),
        ("sweep peft 1 2 -- trl sft", "trl sft"),
        ("run HEAD -- train.py", "train.py"),
        ("run -- train.py", "train.py"),
        ("run -- HEAD~1..HEAD", None),
        ("compare --json -- installed peft==1", None),
        ("accept -- peft==1", None),
    ],
)
def test_what_follows_the_dashes_is_a_command_unless_it_is_the_commands_own(line, command):
    own, found = split_at_script(line.split())
    assert found == (command and command.split())
    assert " ".join(own) == (line.partition(" -- ")[0] if command else line)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run -- missing.py", "there is no missing.py in"),
        ("run -- python missing.py", "there is no missing.py in"),
        ("run --", "the command is empty"),
        ("run --steps 0 -- train.py", "steps must be a whole number from 1 to 1000"),
        ("run --steps 4", "--steps and --timeout are for a script"),
        ("run --timeout 0 -- train.py", "--timeout 0"),
        ("compare installed installed -b LoRA -- train.py", "leave them out for a script"),
    ],
)
def test_bad_arguments_are_refused_with_their_cause(project, line, message):
    assert message in project.tunewatch(*line.split(), code=2).stderr


def reports(steps=8, seconds=0.1, leak=0, flops=100, startup=3.0, update=1.0, ranks=1, **ending):
    def report(number, rank):
        cost = {"seconds": seconds * (1 + rank) * (9 if number in (1, 7, 8) else 1), "tokens": 5}
        cost |= {"traced": number > 6, "startup_time": startup, "host_memory": 500 * MIB}
        cost |= {"live_bytes": number * leak + (number == 4) * 50 * MIB}
        cost |= {"metrics": {"flops": {"value": flops, "unit": "FLOP"}}} if number == 8 else {}
        tensors = [{"name": "w", "shape": [1], "dtype": "float32"}] if number == 1 else []
        observed = {"tensors": tensors, "loss": 1.0, "update": pack({0: [update] * 10})}
        observed |= {"gradients": pack({0: [1] * 10}), "resolved": {"groups": []}}
        return {"cost": cost, "observed": observed, "versions": {}, "rounding_error": 1e-7}

    by_rank = {rank: [report(n + 1, rank) for n in range(steps)] for rank in range(ranks)}
    return Reports(by_rank, ranks=ranks, **{"took_turns": True} | ending)


def outcome(**traits):
    return outcome_of(reports(**traits), 8, 600)


def test_warm_untraced_steps_give_the_time_and_the_slowest_rank_decides():
    found = outcome(leak=MIB, ranks=2)
    assert found.metrics["time"].samples == [0.2] * 5
    assert found.metrics["time"].details["steps"] == [2, 3, 4, 5, 6]
    assert (found.metrics["flops"].value, found.tokens) == (200, 10)
    assert found.metrics["memory_growth"].value == MIB


@pytest.mark.parametrize(
    ("traits", "status", "reason"),
    [
        ({"steps": 2, "exit_code": 0}, "ok", None),
        ({"steps": 2, "exit_code": 1, "output": "bye\n"}, "failed", "code 1 after 2 steps"),
        ({"steps": 2, "exit_code": 137}, "failed", "runs out of memory, after 2 steps"),
        ({"steps": 5, "timed_out": True}, "timeout", "no step for 600 s, after 5 steps"),
        ({"update": float("nan")}, "wrong", "step 1 leaves weights that are not finite"),
    ],
)
def test_how_a_run_ended_gives_its_status(traits, status, reason):
    found = outcome(**traits)
    assert found.status == status and (reason or "") in (found.reason or "")


@pytest.fixture
def rounds(monkeypatch):
    """Judge a first round and the given later ones. Return the verdicts and the rounds used."""

    def judge(*pairs):
        later = iter(pairs[1:])
        monkeypatch.setattr(
            "tunewatch.tracking.script_rounds.rerun_script", lambda *_, **__: next(later)
        )
        quiet = SimpleNamespace(say=lambda _: None, close=lambda: None)
        run = SimpleNamespace(progress=quiet, standby=quiet, device=SimpleNamespace(gpu=None))
        now = datetime.now(UTC)
        records = [SimpleNamespace(outcome=each, started=now, duration=1) for each in pairs[0]]
        targets = [SimpleNamespace(run=run)] * 2
        found = ScriptRounds(
            targets, Entry(CASE, "1", None), records, VerdictGoal(Limits()), None
        ).judge()
        return {row.metric: row.verdict for row in found.changes}, len(pairs) - len([*later])

    return judge


def test_steady_equal_sides_need_three_rounds(rounds):
    verdicts, used = rounds(*[(outcome(), outcome())] * 5)
    assert used == 3 and verdicts["time"] == verdicts["flops"] == verdicts["numerics"] == "same"


@pytest.mark.parametrize(
    ("metric", "worse"),
    [
        ("time", {"seconds": 0.125}),
        ("flops", {"flops": 130}),
        ("memory_growth", {"leak": MIB}),
        ("startup_time", {"startup": 9.0}),
    ],
)
def test_a_regression_must_repeat(rounds, metric, worse):
    bad, fine = (outcome(), outcome(**worse)), (outcome(), outcome())
    verdicts, used = rounds(*[bad] * 5)
    assert (verdicts[metric], used) == ("regressed", 3)
    assert rounds(bad, *[fine] * 20)[0][metric] in ("same", "inconclusive")


@pytest.mark.parametrize(
    ("trial", "starts"), [({"passes": []}, [True]), ({"failure": "no memory"}, [True, False])]
)
def test_trials_that_fail_side_by_side_are_repeated_in_turn(rounds, monkeypatch, trial, starts):
    tried, asked = outcome(), []
    tried.observation["ranks"][0][0][UNSTORED] = {"trials": [trial]}

    def judge_script(case, _, rerun):
        def rerun_script(*_, choices, **__):
            asked.append(choices[0]["starts_together"])
            return [tried, tried]

        monkeypatch.setattr("tunewatch.tracking.script_rounds.rerun_script", rerun_script)
        rerun(0, choices=[{"trials": [{}], "equalised": [Draw.DROPOUT]}] * 2)
        return Change(case, "numerics", Verdict.CHANGED, reason="it is made up")

    monkeypatch.setattr("tunewatch.tracking.script_rounds.judge_script", judge_script)
    monkeypatch.setattr(ScriptRounds, "_fit_on_gpu_together", lambda _: True)
    rounds((outcome(), outcome()))
    assert asked == starts


def test_changed_numerics_end_the_timing(rounds, monkeypatch):
    changed = Change(CASE, "numerics", Verdict.CHANGED, reason="it is made up")
    monkeypatch.setattr("tunewatch.tracking.script_rounds.judge_script", lambda *_: changed)
    assert rounds(*[(outcome(), outcome())] * 20)[1] == 1


def test_a_later_run_that_fails_leaves_the_time_open(rounds):
    fine = outcome(), outcome()
    verdicts, used = rounds(fine, (outcome(), Outcome(Status.FAILED, "it crashed")), *[fine] * 5)
    assert (verdicts["time"], used) == ("inconclusive", 2)


def test_later_steps_are_turns_unless_the_cores_were_crowded():
    later = {9: 5.0, 10: 0.2, 11: 0.3}
    details = outcome(later_steps=later, first_fair_step=6).metrics["time"].details
    assert details["steps"][details["unfair_steps"] :] == [6, 10, 11]


def test_sides_that_get_in_each_others_way_both_run_alone_from_then_on(monkeypatch):
    sizes = []

    def run(parts, *_):
        sizes.append(len(parts))
        return [reports(), reports(steps=0, exit_code=1)][: len(parts)]

    monkeypatch.setattr("tunewatch.runners.script.measuring.run_in_turns", run)
    parts, standby = [(None, Launch(("train.py",), "."), Plan(8))] * 2, Standby()
    for _ in range(2):
        assert [each.status for each in outcomes_in_turns(parts, 1, standby)] == ["ok", "ok"]
    assert sizes == [2, 1, 1, 1, 1]


@pytest.fixture
def take(monkeypatch):
    """Return a standby on 16 cores, and a function that says how many runs a round has started."""
    started, standby = [], Standby()

    def start(*part_and_timeout):
        run = SimpleNamespace(part=part_and_timeout[:3], is_over=False, advance=lambda _: None)
        run.change_plan = lambda plan: setattr(run, "part", (*run.part[:2], plan))
        started.append(run)
        return run

    def take(*plans):
        before, runs = len(started), []
        standby.take([(side, None, plan) for side, plan in enumerate(plans)], 1, runs)
        assert [run.part[2] for run in runs] == [*plans]
        return len(started) - before

    monkeypatch.setattr("tunewatch.runners.script.standby.ScriptProcess", start)
    monkeypatch.setattr("tunewatch.runners.script.standby.usable_cores", lambda: range(16))
    return standby, take


def test_a_run_that_has_imported_ahead_serves_only_a_plan_that_starts_alike(take):
    standby, take = take
    standby.expected_rounds = 3
    plain, equal = Plan(8), Plan(8, equalised=[Draw.DROPOUT])
    plans = [plain, equal, replace(equal, nudge=0.1), plain, Plan(8, trainer_settings={"seed": 1})]
    assert [take(plan, plan) for plan in plans] == [8, 4, 0, 0, 8]


def test_variants_of_the_trainers_settings_share_one_wait_for_imports(take):
    standby, take = take
    assert take(Plan(8)) == 1
    standby.expected_variants = 6
    plans = [Plan(8, trainer_settings={"seed": n}, longest_samples=n == 3) for n in range(8)]
    assert [*map(take, plans)] == [7, 0, 0, 0, 0, 0, 0, 7]


def test_a_start_up_that_is_slower_in_only_some_rounds_is_no_regression(rounds):
    def pair(old, new):
        return outcome(startup=old), outcome(startup=new, flops=130)

    assert rounds(pair(9, 9), *[pair(3, 9)] * 2)[0]["startup_time"] == "inconclusive"


def test_a_failure_beside_the_other_side_was_already_repeated_alone(rounds):
    failed = Outcome(Status.FAILED, "it crashed")
    assert rounds((outcome(), failed)) == (dict.fromkeys(outcome().metrics, "broken"), 1)
    flaky = replace(failed, status=Status.INCOMPATIBLE)
    assert rounds((outcome(), flaky), (outcome(), outcome()))[0]["status"] == "inconclusive"


def test_allocations_are_matched_by_their_code_and_sorted_by_their_growth():
    def held(line, cast, weights):
        return [
            Allocation("aten::mm", f"a.py:{line}", "x @ y", MIB, 1),
            Allocation("aten::_to_copy", f"a.py:{line + 1}", "x.float()", cast, 2),
            Allocation("experts.*.weight", None, None, weights, 1, older=True),
        ]

    def names(metric):
        change = Change(CASE, metric, Verdict.REGRESSED, "bytes", 0, 9 * MIB)
        rows = changed_allocations(held(10, 0, 0), held(20, 4 * MIB, 5 * MIB), change)
        return [(row.name, row.source) for row in rows]

    assert names("peak_memory") == [("aten::_to_copy", "a.py:21")]
    assert names("total_memory") == [("experts.*.weight", None), ("aten::_to_copy", "a.py:21")]
