"""Decide how long a script's training may be, and still run whole."""

import math
import statistics
from collections.abc import Sequence

from tunewatch.runners.script.process import ScriptProcess
from tunewatch.runners.script.standby import Standby

# A training runs whole if it takes no longer than this many seconds, or than its own start-up.
_WHOLE_SECONDS = 10.0
# A training of more steps than this is always shortened.
MOST_WHOLE_STEPS = 1024


def decide(runs: Sequence[ScriptProcess], standby: Standby) -> None:
    """Decide how many steps a training may have and still run whole, and tell the runs.

    The runs are waiting after their last watched step.
    """
    if not (runs := [run for run in runs if not run.is_over]):
        return
    _, launch, plan = runs[0].part
    if plan.case not in standby.fitting_steps:
        seconds = max(_WHOLE_SECONDS, *(run.start_seconds for run in runs))
        step = max(statistics.fmean(run.step_seconds) for run in runs)
        most = max(launch.steps, min(seconds / step, MOST_WHOLE_STEPS))
        # Rounding down to a power of two makes another command likely to choose the same length.
        rounded = launch.steps * 2 ** int(math.log2(most / launch.steps))
        planned = (run.reports.planned_steps or 0 for run in runs)
        standby.fitting_steps[plan.case] = max(
            rounded, *(each * (each <= most) for each in planned)
        )
    for run in runs:
        run.shorten_to(standby.fitting_steps[plan.case])
