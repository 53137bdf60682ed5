"""Run the nightly job, report it, and publish the site."""

from collections.abc import Callable
from datetime import date
from pathlib import Path

from tunewatch.api import arguments
from tunewatch.api.exit_codes import ALARM, FINE, NOTHING_MEASURED
from tunewatch.api.measuring import resumable, saved
from tunewatch.api.opening import begin, limits_of, open_executor, options_of, output_of
from tunewatch.api.result import Result
from tunewatch.asv.pages import publish_pages
from tunewatch.report.causes import causes_blocks
from tunewatch.report.documents import night_document
from tunewatch.report.site.publish import publish_site
from tunewatch.report.verdicts import night_blocks
from tunewatch.runners.project import Project
from tunewatch.stacks.upstream import Upstreams
from tunewatch.suite.config import ASV_PAGES
from tunewatch.tracking.blame.inquiry import Blame
from tunewatch.tracking.nightly.night import Decision
from tunewatch.tracking.nightly.state import one_night
from tunewatch.tracking.nightly.watch import Watch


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
    output: Path | None = None,
    executor: str | None = None,
) -> Result:
    """Run one night. It is stored only once `announce` has returned, so no alarm can be lost."""
    config, options = begin(), options_of(with_, device, tier, history, resume=True)
    overrides, settings = arguments.read_overrides(param, cases, zip), config.settings
    limits, file = limits_of(settings, threshold, budget), output_of(output)
    # A bad address is refused now, and not after the night's work.
    Upstreams().with_settings(settings.repositories, config.root)
    # This names the job's folder in the history, so its form must never change.
    choice = [bench, param, str(cases), zip]
    with open_executor(config, resumable(options, "nightly", choice, limits), executor) as work:
        selection = work.project.select(bench or [], overrides)
        with one_night(work, selection, limits, choice) as watch:
            blames = work.blame(watch.alarms if settings.blame_budget else [], selection, limits)
            result = _result_of(watch, blames)
            announce(result)
            saved(result, file)
        _publish(work.project)
    return result


def _result_of(watch: Watch, blames: list[Blame]) -> Result:
    advice, checks = watch.night.advice, watch.night.checks
    title = f"{date.today()} on {watch.project.run.machine}"
    blocks = [*night_blocks(advice, watch.findings, title, checks)]
    blocks += [block for blame in blames for block in causes_blocks(blame)]
    if any(each.announced for each in advice) or any(check.confirmed for check in checks):
        code = ALARM
    elif any(each.decision is Decision.UNKNOWN for each in advice):
        code = NOTHING_MEASURED
    else:
        code = FINE
    return Result(code, night_document(watch, blames), "advice", blocks)


def _publish(project: Project) -> None:
    config, run = project.config, project.run
    outdated = run.records or not (config.site / ASV_PAGES / "index.html").exists()
    if outdated and project.head() and config.result_files():
        publish_pages(config, config.site)
    run.progress.say(f"The site is {publish_site(config, run.history, config.site).site}")
