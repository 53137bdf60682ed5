"""Time each side of a live pair by itself, as `run` would, for its record and for its power."""

from collections.abc import Mapping, Sequence

from tunewatch.core.metric import POWER_NOT_READ
from tunewatch.core.record import Outcome
from tunewatch.core.settings import Effort
from tunewatch.core.status import Status
from tunewatch.meters.sampling import estimate_each
from tunewatch.runners.job import LiveJob
from tunewatch.runners.turns import Reading, ask_each

BySide = Mapping[int, LiveJob]


def lacks_power(sides: Sequence[Outcome]) -> bool:
    """Say whether the power was left unread, as both sides launch the same kernels."""
    return any(side.absent.get("energy") == POWER_NOT_READ for side in sides)


class OwnTimes:
    """What the sides of one case have measured by themselves."""

    def __init__(self) -> None:
        self._by_side: dict[int, Outcome] = {}
        self.reread: Sequence[Outcome] = ()

    @property
    def clocked(self) -> Sequence[Outcome]:
        """Both sides' times, or nothing until both have some."""
        return [self._by_side[0], self._by_side[1]] if len(self._by_side) == 2 else ()

    @property
    def seconds(self) -> list[float]:
        return [side.metrics["time"].value for side in self.clocked]

    def note_turns(self, readings: Sequence[Sequence[Reading]], effort: Effort) -> None:
        """Take each side's times from its turns, which give no power."""
        for side, own in enumerate(readings):
            metrics = estimate_each(own, effort)
            self._by_side[side] = Outcome(Status.OK, None, metrics, {"energy": POWER_NOT_READ})

    def time_once(self, jobs: BySide) -> bool:
        """Time these sides unless that has been done, and say whether they were timed now."""
        if is_due := bool(jobs.keys() - self._by_side.keys()):
            self._note(jobs, "alone")
        return is_due

    def note_device(self, jobs: BySide) -> None:
        """Keep what the turns so far have shown of the device's times."""
        self._note(jobs, "device_so_far")

    def read_power(self, jobs: Sequence[LiveJob]) -> None:
        """Read the power for the records if they lack it, and otherwise a second time."""
        if lacks_power(self.clocked):
            self._note(dict(enumerate(jobs)), "alone")
        else:
            self.reread = [*map(Outcome.from_json, ask_each(jobs, "alone"))]

    def _note(self, jobs: BySide, question: str) -> None:
        for side, answer in zip(jobs, ask_each([*jobs.values()], question), strict=True):
            outcome = Outcome.from_json(answer)
            self._by_side[side] = self._by_side.get(side, outcome).with_metrics_of(outcome)
