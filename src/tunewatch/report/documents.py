"""The documents that `--json` prints."""

from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from tunewatch.analysis.rates import rates
from tunewatch.core.record import Record

if TYPE_CHECKING:
    from tunewatch.runners.checkup import Checkup
    from tunewatch.tracking.blame.inquiry import Blame
    from tunewatch.tracking.nightly.watch import Watch

Document = dict[str, Any]


def results_document(records: Iterable[Record]) -> Document:
    return {"results": [_result(record) for record in records]}


def checkup_document(checkup: "Checkup") -> Document:
    cases = [
        {**asdict(case), "status": outcome.status, "reason": outcome.reason}
        for case, outcome in checkup.cases.items()
    ]
    return vars(checkup) | {"machine": asdict(checkup.machine), "cases": cases}


def night_document(watch: "Watch", blames: Iterable["Blame"]) -> Document:
    night = watch.night
    return {
        "advice": [asdict(each) for each in night.advice],
        "accepted": night.accepted,
        "baseline": night.baseline,
        "checks": [asdict(each) for each in night.checks],
        "causes": [cause.to_json() for each in blames for cause in each.causes],
        "changes": [
            change.to_json() | {"old_side": each.old.side, "new_side": each.new.side}
            for each in watch.findings
            for change in each.changes
        ],
    }


def _result(record: Record) -> Document:
    metrics = record.outcome.metrics
    # The sketches mean nothing to a reader, and are large.
    return replace(record, outcome=replace(record.outcome, observation=None)).to_json() | {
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
