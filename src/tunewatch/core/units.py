"""Numbers in units that people read."""

from tunewatch.core.metric import Measurement

_SCALES = {
    "s": [(1.0, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")],
    "bytes": [(2.0**30, "GiB"), (2.0**20, "MiB"), (2.0**10, "KiB"), (1.0, "B")],
    "FLOP": [(1e12, "TFLOP"), (1e9, "GFLOP"), (1e6, "MFLOP"), (1e3, "kFLOP"), (1.0, "FLOP")],
    "J": [(1e3, "kJ"), (1.0, "J"), (1e-3, "mJ"), (1e-6, "µJ")],
    "/s": [(1e6, "M"), (1e3, "k"), (1.0, "")],
}


def marked(measurement: Measurement) -> str:
    """Format a measurement, with a ~ if it is noisy and a + if it is partial."""
    text = human(measurement.value, measurement.unit)
    return ("~" if measurement.noisy else "") + text + ("+" if measurement.partial else "")


def relative(ratio: float | None) -> str:
    """Format a ratio of new to old as a change. None means that the old value was zero."""
    if ratio is None:
        return "from 0"
    if ratio >= 1000:
        return f"{ratio:,.0f}x"
    return f"{ratio:.3g}x" if ratio >= 2 else f"{ratio - 1:+z.1%}"


def human(value: float, unit: str) -> str:
    if unit == "ratio":
        return f"{value:.1e}" if value else "0"
    if unit == "share":
        return f"{value:z.1%}"
    if unit == "count":
        return f"{value:,.0f}"
    if unit not in _SCALES:
        return f"{value:.4g} {unit}".strip()
    scales = _SCALES[unit]
    factor, name = next((scale for scale in scales if abs(value) >= scale[0]), scales[-1])
    scaled = value / factor
    digits = f"{scaled:.0f}" if abs(scaled) >= 99.95 or name in ("B", "FLOP") else f"{scaled:#.3g}"
    return f"{digits} {name}".strip()
