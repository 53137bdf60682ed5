"""Line plots of a comparison: a line for each provider, with percentile bands around its time."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MultipleLocator

from tunewatch.analysis.providers import ProviderComparison, ProviderRow
from tunewatch.core.case import Value
from tunewatch.core.errors import printable
from tunewatch.core.metric import Measurement
from tunewatch.core.units import human
from tunewatch.report.labels import assignments, file_stem, labels_of, shared, varied

_BANDS = (("p10", "p90"), ("p25", "p75"))
# Lines differ by more than colour.
_MARKERS = "os^Dv<>PX"
# A dollar sign in a parameter is no formula.
_STYLE: Any = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False}


def draw_plots(comparisons: Sequence[ProviderComparison], folder: Path) -> list[Path]:
    """Draw one picture for each combination of the parameters that are not on its axis."""
    folder.mkdir(parents=True, exist_ok=True)
    paths: list[Path] = []
    for comparison in comparisons:
        rows = [row for row in comparison.rows if row.time or row.memory]
        if not rows:
            continue
        names = [
            name
            for name in varied([row.record.case.params for row in rows])
            if name != comparison.by
        ]
        axis = _axis(rows, names) or comparison.by
        pictures = defaultdict(list)
        for row in rows:
            pictures[
                tuple((name, row.record.case.params[name]) for name in names if name != axis)
            ].append(row)
        for fixed, group in pictures.items():
            stem = file_stem(group[0].record.case.benchmark, dict(fixed))
            # The same benchmark may come again, from another machine or stack.
            earlier = sum(path.stem.partition("~")[0] == stem for path in paths)
            paths.append(folder / f"{stem}{f'~{earlier + 1}' if earlier else ''}.png")
            with matplotlib.rc_context(_STYLE):
                figure_of(comparison, group, axis).savefig(paths[-1], dpi=130)
    return paths


def figure_of(comparison: ProviderComparison, rows: list[ProviderRow], axis: str) -> Figure:
    figure = Figure(figsize=(11, 4.6), layout="constrained")
    first, labels = rows[0].record, shared([labels_of(row.record) for row in rows])
    figure.suptitle(printable(f"{first.case.benchmark} on {first.machine}"), fontweight="bold")
    figure.supxlabel(printable(assignments(labels)), fontsize="small", wrap=True)
    clock, memory = figure.subplots(1, 2)
    values = list(dict.fromkeys(row.record.case.params.get(axis, "") for row in rows))
    numeric = all(map(_is_number, values))
    places: dict[Value, Any] = {
        value: value if numeric else index for index, value in enumerate(values)
    }
    providers = list(
        dict.fromkeys(row.record.case.params.get(comparison.by) for row in comparison.rows)
    )
    for index, provider in enumerate(providers):
        own = {
            places[row.record.case.params.get(axis, "")]: row
            for row in rows
            if row.record.case.params.get(comparison.by) == provider
        }
        style = {
            "color": f"C{index}",
            "marker": _MARKERS[index % len(_MARKERS)],
            "linestyle": "-" if numeric else ":",
        }
        _line(clock, {x: row.time for x, row in own.items()}, provider, style)
        _line(memory, {x: row.memory for x, row in own.items()}, provider, style)
    panels = (
        (clock, f"{comparison.clock}: median, 25-75% and 10-90%", "s"),
        (memory, "peak memory", "bytes"),
    )
    wide = numeric and 0 < 8 * min(places.values()) <= max(places.values())
    for panel, title, unit in panels:
        _scale(panel, unit, wide)
        panel.set_xticks([*places.values()], [printable(str(value))[:24] for value in places])
        panel.set(title=title, xlabel=printable(axis))
        panel.grid(alpha=0.25)
        if panel.lines and providers != [None]:
            # The labels are passed in, as matplotlib would skip one that starts with an underscore.
            panel.legend(panel.lines, [line.get_label() for line in panel.lines], frameon=False)
    return figure


def _scale(panel: Any, unit: str, wide: bool) -> None:
    """Scale the axes. Over a wide range both are logarithmic, so a proportion stays a line."""
    low, high = panel.dataLim.intervaly if panel.lines else (0, 0)
    if wide and low > 0:
        panel.set_xscale("log")
        panel.set_yscale("log")
        ticks = LogLocator(2, numticks=9) if unit == "bytes" else LogLocator(10, (1, 2, 5))
        panel.yaxis.set_major_locator(ticks)
        panel.minorticks_off()
    else:
        panel.set_ylim(0, 1.1 * high or 1)
        if unit == "bytes" and high:
            panel.yaxis.set_major_locator(MultipleLocator(2 ** math.ceil(math.log2(high / 8))))
    panel.yaxis.set_major_formatter(lambda value, _: human(value, unit) if value else "0")
    if not panel.lines:
        panel.set_yticks([])


def _line(
    panel: Any, points: dict[Any, Measurement | None], provider: Value, style: dict[str, str]
) -> None:
    measured = {x: each for x, each in sorted(points.items()) if each}
    if not measured:
        return
    panel.plot(
        [*measured],
        [each.value for each in measured.values()],
        label=printable(str(provider)),
        **style,
    )
    spreads = {x: spread for x, each in measured.items() if (spread := each.statistics())}
    for band in _BANDS if spreads else ():
        low, high = ([spread[name] for spread in spreads.values()] for name in band)
        if len(spreads) > 1:
            panel.fill_between([*spreads], low, high, color=style["color"], alpha=0.15, linewidth=0)
        else:
            panel.vlines([*spreads], low, high, color=style["color"], alpha=0.2, linewidth=10)


def _axis(rows: list[ProviderRow], names: list[str]) -> str | None:
    """Choose the horizontal axis: a size if one varies, and the one with the most values."""

    def merit(name: str) -> tuple[bool, int]:
        values = {row.record.case.params[name] for row in rows}
        return all(map(_is_number, values)), len(values)

    return max(names, key=merit, default=None)


def _is_number(value: Value) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
