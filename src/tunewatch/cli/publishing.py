"""The command `publish`."""

import atexit
import contextlib
import gc
import os
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tunewatch.cli import options
from tunewatch.cli.support import print_json
from tunewatch.core.errors import UsageError, printable

if TYPE_CHECKING:
    from tunewatch.runners.config_file import Places

# asv takes some seconds for this much, and minutes for a long history.
_QUICK_RESULTS = 2 * 2**20


def publish(
    history: options.HistoryFolder = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="DIR", help="The site's folder.")
    ] = None,
    with_asv: Annotated[
        bool | None,
        typer.Option("--asv/--no-asv", help="Make asv's pages too. By default, if that is quick."),
    ] = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Read every record again.")] = False,
    as_json: options.Json = False,
) -> None:
    """Make the site from the history."""
    from tunewatch.runners.config_file import find_places

    # numpy's idle threads would spin for a tenth of the whole time.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Millions of small lists and no cycles: the collector would only take time, at the end too.
    gc.disable()
    atexit.register(gc.freeze)
    places = find_places()
    if history and not history.exists() and history.absolute() != places.history:
        raise UsageError(f"there is no history at {history}: correct --history")
    if with_asv is None and history and history.absolute() != places.history:
        with_asv = False
    site, cases, records = make_site(places, history, output, with_asv, fresh)
    if as_json:
        print_json({"site": str(site / "index.html"), "cases": cases, "records": records})
    else:
        print(
            printable(f"The site is {site / 'index.html'} ({cases:,} cases, {records:,} records)")
        )


def make_site(
    places: "Places", history: Path | None, output: Path | None, with_asv: bool | None, fresh: bool
) -> tuple[Path, int, int]:
    """Gives its folder, and the number of its cases and records."""
    from tunewatch.analysis.thresholds import Thresholds
    from tunewatch.history import History
    from tunewatch.report.site.publish import Site, publish_dashboard
    from tunewatch.runners.site_folder import require_safe

    folder, records = (output or places.site).absolute(), History(history or places.history)
    require_safe(folder, [records.folder, places.history, *places.kept])
    thresholds = Thresholds.checked(places.settings.thresholds)
    if with_asv is not False and places.config:
        _update_asv_pages(places, folder, insist=bool(with_asv))
    site = Site(folder, places.project, places.commit_url, thresholds)
    return folder, *publish_dashboard(records, site, fresh)


def _update_asv_pages(places: "Places", site: Path, insist: bool) -> None:
    """They need git and asv's result files, without which the dashboard is still made."""
    from tunewatch.runners.site_folder import ASV_PAGES

    results = [each.stat() for each in places.results.glob("*/*.json")]
    page = site / ASV_PAGES / "info.json"
    made = page.stat().st_mtime if page.exists() else 0
    if not any(each.st_mtime >= made for each in results):
        return
    if not insist and sum(each.st_size for each in results) > _QUICK_RESULTS:
        print("asv's own pages take longer: add --asv, or run `asv publish`.", file=sys.stderr)
        return
    try:
        if not shutil.which("git"):
            raise UsageError("they need git")
        from tunewatch.runners.asv_plugin.project import publish_asv_pages

        gc.enable()
        with contextlib.redirect_stdout(sys.stderr):
            publish_asv_pages(site)
    except UsageError as error:
        print(printable(f"asv's own pages are left as they are: {error}"), file=sys.stderr)
