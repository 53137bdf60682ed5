"""How large a change must be to matter."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from tunewatch.core.errors import UsageError, suggest
from tunewatch.core.metric import METRICS

FALSE_DISCOVERY_RATE = 0.05
_DEFAULTS = {name: metric.threshold for name, metric in METRICS.items() if metric.threshold}
# Turns on one card resolve far less than a history that spans days and cards.
_IN_PAIRS = {"device_time": 0.0075}


@dataclass(frozen=True)
class Thresholds:
    """Shares by metric, as 0.05 for 5%. A step's own timings have that of `time`."""

    chosen: Mapping[str, float] = field(default_factory=dict)
    false_discovery_rate: float = FALSE_DISCOVERY_RATE

    @classmethod
    def checked(cls, chosen: Mapping[str, float]) -> Self:
        for metric in chosen.keys() - _DEFAULTS.keys():
            raise UsageError(f"there is no threshold for {metric!r}: {suggest(metric, _DEFAULTS)}")
        return cls(chosen)

    def of(self, metric: str) -> float:
        known = _DEFAULTS | dict(self.chosen)
        return known.get(metric, known["time"])

    def in_pairs(self, metric: str) -> float:
        """Where both sides are measured together."""
        return (_IN_PAIRS | dict(self.chosen)).get(metric) or self.of(metric)
