"""Try releases together that did not work apart."""

import contextlib
import itertools

from tunewatch.core.errors import Unreachable
from tunewatch.tracking.nightly.night import Night
from tunewatch.tracking.nightly.trials import NothingCompared, Trials, side_of

# The trials of groups are kept under this name, which no package has.
_TARGET = "releases together"


def try_together(trials: Trials, night: Night, stuck: dict[str, str]) -> list[str]:
    """Accept the first group of `stuck` releases that passes, and list its packages.

    All of them are tried, and then each two. A group's faults raise no alarm of their own.
    """
    groups = [tuple(stuck), *itertools.combinations(stuck, 2)] if len(stuck) > 1 else []
    tried, accepted = {}, []
    for group in dict.fromkeys(groups):
        versions = {name: stuck[name] for name in group}
        # A release that no case executes may be what a broken one needs.
        if not any(night.trials[name][version].faults for name, version in versions.items()):
            continue
        side = side_of(versions)
        with contextlib.suppress(Unreachable, NothingCompared):
            tried[str(side)] = result = trials.attempt(_TARGET, str(side), side, group)[0]
            if result.passed:
                for name, version in versions.items():
                    others = " and ".join(f"{n} {v}" for n, v in versions.items() if n != name)
                    night.grounds[name] = [
                        version,
                        f"only together with {others}; {result.summary}",
                    ]
                night.accepted |= versions
                accepted = list(group)
                break
    night.trials[_TARGET] = {name: result for name, result in tried.items() if not result.passed}
    trials.alarms.pop(_TARGET, None)
    return accepted
