"""The documents that `--json` prints."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from tunewatch.core.record import Outcome, Record
from tunewatch.runners.checkup import Checkup

Document = dict[str, Any]


def results_document(records: Iterable[Record]) -> Document:
    return {"results": [_result(record) for record in records]}


def checkup_document(checkup: Checkup) -> Document:
    cases = [
        {**asdict(case), "status": outcome.status, "reason": outcome.reason}
        for case, outcome in checkup.cases.items()
    ]
    return vars(checkup) | {"machine": asdict(checkup.machine), "cases": cases}


def rates(outcome: Outcome) -> dict[str, float]:
    """Figures derived for display. Unlike metrics, higher is better."""
    values = {name: measurement.value for name, measurement in outcome.metrics.items()}
    quotients = {
        "tokens_per_second": (outcome.tokens, values.get("time")),
        "flops_per_second": (values.get("flops"), values.get("device_time", values.get("time"))),
        "tokens_per_joule": (outcome.tokens, values.get("energy")),
    }
    return {name: amount / per for name, (amount, per) in quotients.items() if amount and per}


def _result(record: Record) -> Document:
    metrics = record.outcome.metrics
    return record.to_json() | {
        "metrics": {name: measurement.value for name, measurement in metrics.items()},
        "noisy": [name for name, measurement in metrics.items() if measurement.noisy],
        "partial": [name for name, measurement in metrics.items() if measurement.partial],
        "rates": rates(record.outcome),
        "details": {
            name: {
                "unit": measurement.unit,
                **({"interval": measurement.interval} if measurement.interval else {}),
                **({"samples": measurement.samples} if measurement.samples else {}),
                **measurement.statistics(),
                **measurement.details,
            }
            for name, measurement in metrics.items()
        },
    }
