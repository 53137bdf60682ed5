"""Keep asv from raising alarms on numbers that cannot carry one."""

import math
import re
from collections.abc import Callable, Iterator
from typing import Any

# The host's RSS is mostly imports, and the other two are single readings.
_ADVISORY = r".*\.(peakmem_host|track_first_call_time|track_energy)([(@]|$)"


def exempt_from_regressions_page(conf: Any) -> None:
    conf.regressions_first_commits = {**conf.regressions_first_commits, _ADVISORY: None}


def never_significant(unroll: Callable[..., Iterator[Any]]) -> Callable[..., Iterator[Any]]:
    """Wrap the reader of `asv compare`, which then shows these ratios with "~"."""

    def unroll_result(name: str, params: Any, *columns: Any) -> Iterator[Any]:
        for case, value, stats, samples in unroll(name, params, *columns):
            if re.match(_ADVISORY, name) and value is not None:
                stats = {"ci_99_a": -math.inf, "ci_99_b": math.inf, "q_25": value, "q_75": value}
            yield case, value, stats, samples

    return unroll_result
