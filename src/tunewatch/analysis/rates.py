"""Figures derived for display. Unlike metrics, higher is better."""

from tunewatch.core.record import Outcome


def rates(outcome: Outcome) -> dict[str, float]:
    values = {name: measurement.value for name, measurement in outcome.metrics.items()}
    millions = outcome.figures.get("parameters", 0) / 1e6
    quotients = {
        "tokens_per_second": (outcome.tokens, values.get("time")),
        "tokens_per_second_per_million_parameters": (
            outcome.tokens,
            values.get("time", 0) * millions,
        ),
        "flops_per_second": (values.get("flops"), values.get("device_time", values.get("time"))),
        "tokens_per_joule": (outcome.tokens, values.get("energy")),
    }
    return {name: amount / per for name, (amount, per) in quotients.items() if amount and per}
