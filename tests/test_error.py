import functools
import math

import pytest
import torch

from tunewatch import Step
from tunewatch.core.settings import Effort
from tunewatch.core.status import Status
from tunewatch.harness.built_case import BuiltCase
from tunewatch.meters.call import Call

X = torch.linspace(-3, 3, 101)
BRIEF = Effort(min_samples=1, max_samples=1, warmup=0)


def check(run, reference, **options):
    return BuiltCase(Step(run, reference=reference, **options), "cpu").measure(BRIEF)


def test_a_wrong_kernel_ends_wrong_with_its_error():
    outcome = check(lambda: X * torch.sigmoid(1.702 * X), lambda: torch.nn.functional.silu(X))
    assert outcome.status is Status.WRONG
    assert "over the tolerance of 0.0001" in outcome.reason
    assert outcome.metrics["error"].value > 0.1


def test_the_error_is_the_worst_of_the_outputs_and_names_it():
    outcome = check(lambda: {"y": X, "grad": 1.25e-6 * X}, lambda: {"y": X, "grad": 1e-6 * X})
    assert outcome.metrics["error"].value == pytest.approx(0.25)
    assert outcome.reason.startswith("grad is off by 0.25")


@pytest.mark.parametrize(
    ("run", "reason"),
    [
        (lambda: (X / 0, X), "output[0] is not finite"),
        (lambda: (X, X * math.nan), "output[1] is not finite"),
        (lambda: (X, X[:, None]), "has shape [101, 1], not [101]"),
        (lambda: (X, None), "only the reference returns output[1]"),
    ],
)
def test_faults_that_no_number_expresses(run, reason):
    outcome = check(run, lambda: (X, X))
    assert outcome.status is Status.WRONG
    assert reason in outcome.reason
    assert "error" not in outcome.metrics


def test_the_tolerance_follows_the_dtype_unless_given():
    assert check(lambda: X.bfloat16(), lambda: X).status is Status.OK
    assert check(lambda: X.bfloat16().float(), lambda: X).status is Status.WRONG
    assert check(lambda: X.bfloat16().float(), lambda: X, tolerance=0.01).status is Status.OK
    whole = torch.arange(100_000)
    assert check(lambda: whole.clamp(max=99_998), lambda: whole).status is Status.WRONG


def test_a_zero_reference_and_shared_infinities():
    masked = X.masked_fill(X < 0, -math.inf)
    assert check(lambda: (X * 0, masked), lambda: (X * 0, masked)).metrics["error"].value == 0
    assert check(lambda: X, lambda: X * 0).status is Status.WRONG


def test_a_buffer_that_both_sides_write_is_not_compared_with_itself():
    buffer = torch.empty_like(X)
    outcome = check(lambda: torch.mul(X, 3, out=buffer), lambda: torch.mul(X, 2, out=buffer))
    assert outcome.metrics["error"].value == pytest.approx(0.5)


def test_both_sides_draw_the_same_random_numbers():
    def dropout():
        return torch.nn.functional.dropout(X)

    assert check(dropout, dropout).metrics["error"].value == 0


def test_a_reference_that_returns_nothing_is_refused():
    with pytest.raises(ValueError, match="nothing to compare"):
        check(lambda: None, lambda: None)


def test_a_reference_that_does_not_fit_on_a_shared_gpu_ends_the_count(monkeypatch):
    monkeypatch.setattr(Call, "synchronize", lambda _: None)
    huge = functools.partial(torch.empty, 1 << 60, dtype=torch.uint8)
    built = BuiltCase(Step(lambda: X, reference=huge, only_checked=True), "cuda")
    assert built.measure(BRIEF).absent["error"] == "the reference does not fit in memory"
    with pytest.raises(RuntimeError, match="can't allocate memory"):
        built.measure(Effort(timed=False))


def test_a_reference_that_does_not_fit_costs_only_the_error():
    outcome = check(lambda: X, lambda: torch.empty(1 << 60, dtype=torch.uint8))
    assert (outcome.status, outcome.absent["error"]) == (
        Status.OK,
        "the reference does not fit in memory",
    )
