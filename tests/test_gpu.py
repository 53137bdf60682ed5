"""What only a GPU can show."""

import subprocess
import time

import pytest
import torch
from projects import ROOT, Project

from tunewatch.core.device import choose_device
from tunewatch.core.metric import METRICS, OF_COMPILER, OF_SCRIPTS
from tunewatch.core.settings import DEFAULT_PRELOAD, Effort
from tunewatch.harness.built_case import BuiltCase
from tunewatch.harness.step import Step
from tunewatch.harness.turn_timer import TurnTimer
from tunewatch.meters import device_clocks, device_time, energy
from tunewatch.meters.call import Call, Unavailable
from tunewatch.meters.gpu_trace import NothingTraced
from tunewatch.meters.wall_time import Load, measure_time

pytestmark = pytest.mark.gpu

EFFORT = Effort(budget=0.3)
CYCLES = 10_000_000


def call(run, reset=lambda: None):
    run()
    return Call(run, reset, on_gpu=True)


def spin():
    torch.cuda._sleep(CYCLES)


def on_device(run, effort=EFFORT):
    return device_time.measure_device_time(call(run), effort)


def test_the_probe_finds_the_card_that_torch_uses():
    gpu, properties = choose_device("cuda").gpu, torch.cuda.get_device_properties(0)
    assert (gpu.name, gpu.uuid) == (properties.name, f"GPU-{properties.uuid}")
    assert gpu.capability == [properties.major, properties.minor]


def test_device_time_of_a_known_number_of_cycles():
    measurement = on_device(spin)
    low, high = measurement.details["sm_clock_mhz"]
    assert 0.98 * low <= CYCLES / measurement.value / 1e6 <= 1.02 * high
    assert isinstance(measurement.details["throttle_reasons"], list)


def test_time_waits_for_the_gpu():
    assert measure_time(call(spin), EFFORT).value >= 0.98 * on_device(spin).value


def test_device_time_leaves_out_the_gaps_of_the_host():
    def with_gap():
        spin()
        time.sleep(0.03)
        spin()

    assert on_device(with_gap).value == pytest.approx(2 * on_device(spin).value, rel=0.03)


def test_a_turn_on_the_device_agrees_with_the_meter_and_resets_before_each_call():
    events = []

    def run():
        events.append("run")
        spin()

    timer = TurnTimer(BuiltCase(Step(run, lambda: events.append("reset")), "cuda"), EFFORT)
    timer.turn("time", 1, None)
    timer.start_profiler()
    found = timer.turn("kernel_sum", 1, None)["reading"]["device_time"]
    assert found == pytest.approx(on_device(spin).value, rel=0.03)
    assert events == ["reset", "run"] * (len(events) // 2)


@pytest.fixture
def without_profiler(monkeypatch):
    def blind(*_):
        raise NothingTraced

    monkeypatch.setattr(device_clocks, "trace_gpu", blind)


@pytest.mark.parametrize("obstacle", ["synchronises", "overfills the queue"])
def test_a_call_that_cannot_be_held_needs_the_profiler(obstacle, request):
    x = torch.ones(1, device="cuda")

    def run():
        for _ in range(10):
            spin()
        if obstacle == "synchronises":
            x.item()
            time.sleep(0.03)
        else:
            for _ in range(5000):
                x.add_(1)

    summed = on_device(run)
    assert summed.details["method"] == "kernel_sum"
    assert 0.98 <= summed.value / (10 * on_device(spin).value) <= 1.3
    request.getfixturevalue("without_profiler")
    with pytest.raises(Unavailable, match="does not wait"):
        on_device(run)


def test_without_the_profiler_events_give_the_same_time(request):
    summed = on_device(spin)
    request.getfixturevalue("without_profiler")
    by_events = on_device(spin)
    assert by_events.details["method"] == "held_stream"
    assert by_events.value == pytest.approx(summed.value, rel=0.02)


def test_a_call_without_gpu_work_has_no_device_time():
    with pytest.raises(Unavailable, match="no work"):
        on_device(lambda: None)


def test_the_l2_cache_is_cold_unless_the_flush_is_off():
    x = torch.randn(torch.cuda.get_device_properties(0).L2_cache_size // 16, device="cuda")
    warm = on_device(x.sum, Effort(budget=0.3, flush_l2=False))
    assert on_device(x.sum).value > 1.1 * warm.value


def measure_energy(call, effort):
    with energy.metering(Load(call), effort) as read_energy:
        return read_energy()


def test_energy_is_power_times_time_and_leaves_out_the_reset():
    a = torch.randn(4096, 4096, device="cuda", dtype=torch.bfloat16)

    def products():
        for _ in range(25):
            a @ a

    query = ["nvidia-smi", "--query-gpu=power.limit", "--format=csv,noheader,nounits"]
    limit = float(subprocess.check_output([*query, f"--id={choose_device('cuda').gpu.uuid}"]))
    busy = measure_energy(call(products), EFFORT)
    seconds = measure_time(call(products), EFFORT).value
    # The limit holds for the mean over about a second; the first half of one runs above it.
    assert 0.4 * limit < busy.details["mean_watts"] < 1.25 * limit
    assert busy.value == pytest.approx(busy.details["mean_watts"] * seconds, rel=0.2)
    assert measure_energy(call(products, reset=products), EFFORT).value == pytest.approx(
        busy.value, rel=0.25
    )
    assert measure_energy(call(spin), EFFORT).details["mean_watts"] < busy.details["mean_watts"] / 2


def test_forks_work_on_cuda_even_if_a_preloaded_module_starts_it(tmp_path):
    project = Project(tmp_path, device="auto")
    project.write("src/eager_cuda.py", "import torch\ntorch.zeros(1, device='cuda')")
    project.write("benchmarks/kernels.py", (ROOT / "benchmarks/kernels.py").read_text())
    project.write(
        "benchmarks/hungry.py",
        """
        import tunewatch

        class Hungry(tunewatch.Benchmark):
            def build(self):
                import torch
                return tunewatch.Step(lambda: torch.empty(1 << 42, device=self.device))
        """,
    )
    project.configure({"preload": ["eager_cuda", *DEFAULT_PRELOAD]})
    hungry, swiglu = project.results("-b", "Hungry", "-b", "SwiGLU.*'liger', 'full'", code=1)
    assert hungry["status"] == "out_of_memory"
    assert (swiglu["status"], swiglu["tier"]) == ("ok", "standard")
    assert set(swiglu["metrics"]) == METRICS.keys() - {*OF_SCRIPTS, *OF_COMPILER}
    assert swiglu["metrics"]["flops"] == 3 * 3 * 2 * 4096 * 4096 * 11008
    assert swiglu["partial"] == ["flops"]
    assert swiglu["machine"]["gpu"] == torch.cuda.get_device_name()
