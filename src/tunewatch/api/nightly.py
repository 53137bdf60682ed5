"""Run the nightly job, report it, and publish the site."""

import contextlib
from collections.abc import Callable
from datetime import date
from pathlib import Path

from tunewatch.api import arguments
from tunewatch.api.exit_codes import ALARM, FINE, NOTHING_MEASURED
from tunewatch.api.measuring import resumable, saved
from tunewatch.api.opening import (
    before_measuring,
    begin,
    limits_of,
    open_executor,
    options_of,
    output_of,
    require_known_metrics,
)
from tunewatch.api.result import Result
from tunewatch.asv.pages import publish_pages
from tunewatch.core.stopping import OutOfTime, limited_to, signal_code
from tunewatch.report.causes import causes_blocks
from tunewatch.report.documents import night_document
from tunewatch.report.site.publish import publish_site
from tunewatch.report.verdicts import night_blocks
from tunewatch.runners.project import Project
from tunewatch.stacks.upstream import Upstreams
from tunewatch.suite.config import ASV_PAGES
from tunewatch.tracking.blame.inquiry import Blame
from tunewatch.tracking.findings import Limits
from tunewatch.tracking.nightly.night import Decision
from tunewatch.tracking.nightly.state import one_night
from tunewatch.tracking.nightly.watch import Watch

# The site may take this much longer than the budget.
_SECONDS_TO_PUBLISH = 3


def nightly(
    announce: Callable[[Result], None],
    *,
    bench: list[str] | None = None,
    param: list[str] | None = None,
    cases: Path | None = None,
    zip: bool = False,
    with_: list[str] | None = None,
    tier: str | None = None,
    device: str | None = None,
    history: Path | None = None,
    threshold: list[str] | None = None,
    budget: str | None = None,
    fail_on: list[str] | None = None,
    time_all: bool = False,
    output: Path | None = None,
    executor: str | None = None,
) -> Result:
    """Run one night. It is stored only once `announce` has returned, so no alarm can be lost."""
    config = begin()
    options = options_of(config, with_, device, tier, history, resume=True)
    overrides, settings = arguments.read_overrides(param, cases, zip), config.settings
    limits, file = limits_of(settings, threshold, budget, fail_on, time_all), output_of(output)
    # A bad address is refused now, and not after the night's work.
    Upstreams().with_settings(settings.repositories, config.root)
    # This names the job's folder in the history, so its form must never change.
    choice = [bench, param, str(cases), zip]
    with (
        open_executor(config, resumable(options, "nightly", choice), executor) as work,
        contextlib.ExitStack() as storing,
    ):
        with before_measuring(limits):
            selection = work.project.select(bench or [], overrides)
            require_known_metrics(limits, selection)
            watch = storing.enter_context(one_night(work, selection, limits, choice))
        blames, stop = _work_through(watch)
        result = _result_of(watch, blames, stop)
        announce(result)
        saved(result, file)
        storing.close()
        if stop is None or isinstance(stop, OutOfTime):
            _publish_in_time(work.project, limits)
    return result


def _work_through(watch: Watch) -> tuple[list[Blame], KeyboardInterrupt | None]:
    """Advise and blame. Return the causes, and what stopped the night if anything did."""
    work, trials, blames = watch.executor, watch.trials, []
    try:
        with limited_to(watch.limits.deadline):
            watch.run()
            alarms = [alarm for own in trials.alarms.values() for alarm in own]
            if work.project.settings.blame_budget and not trials.stop:
                blames = work.blame(alarms, watch.selection, watch.limits)
    except KeyboardInterrupt as stop:
        if not watch.night.advice:
            raise
        return blames, stop
    return blames, trials.stop or work.stop


def _result_of(watch: Watch, blames: list[Blame], stop: KeyboardInterrupt | None) -> Result:
    advice, checks = watch.night.advice, watch.night.checks
    title = f"{date.today()} on {watch.project.run.machine}"
    blocks = [*night_blocks(advice, watch.trials.findings, title, checks)]
    blocks += [block for blame in blames for block in causes_blocks(blame)]
    if stop and not isinstance(stop, OutOfTime):
        code = signal_code(stop)
    elif any(each.announced for each in advice) or any(check.confirmed for check in checks):
        code = ALARM
    elif any(each.decision is Decision.UNKNOWN for each in advice):
        code = NOTHING_MEASURED
    else:
        code = FINE
    return Result(code, night_document(watch, blames), "advice", blocks)


def _publish_in_time(project: Project, limits: Limits) -> None:
    try:
        with limited_to(limits.deadline + _SECONDS_TO_PUBLISH):
            _publish(project)
    except OutOfTime:
        project.run.progress.say(
            "The budget ran out before the site was made: run `tunewatch publish`"
        )


def _publish(project: Project) -> None:
    config, run = project.config, project.run
    outdated = run.records or not (config.site / ASV_PAGES / "index.html").exists()
    if outdated and project.head() and config.result_files():
        publish_pages(config, config.site)
    run.progress.say(f"The site is {publish_site(config, run.history, config.site).site}")
