"""`tunewatch profile`: a case's operators, GPU kernels and FLOPs as tables."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from tunewatch.core.case import Case
from tunewatch.core.errors import count_of
from tunewatch.core.profile import Operator, Profile
from tunewatch.core.record import Outcome
from tunewatch.core.units import human
from tunewatch.report.blocks import Block, Heading, Line, Table
from tunewatch.report.labels import assignments


def profile_blocks(
    case: Case, outcome: Outcome, profile: Profile | None, trace: Path, top: int
) -> Iterator[Block]:
    """Yield a profile's tables. Each has its `top` rows, and one more for the rest."""
    yield Heading(f"{case.benchmark}  {assignments(case.params)}")
    if profile is None:
        yield Line(f"{outcome.status}: {outcome.reason}", outcome.status.broken)
        return
    on_gpu = bool(profile.kernels)
    yield _operators("operator", profile.operators, top, host=True, device=on_gpu)
    if profile.interpreted:
        yield Line("Triton kernels ran in an interpreter, so these times say nothing of a GPU.")
    if on_gpu:
        yield _operators("GPU kernel", profile.kernels, top, host=False, device=True)
    if profile.flops is None:
        yield Line(f"No FLOPs: {profile.flops_absent}")
    elif total := profile.flops.value:
        for noun in ("module", "operator"):
            if counts := profile.flops.details[f"by_{noun}"]:
                yield _flops(noun, counts, total, top)
        if opaque := profile.flops.details["opaque"]:
            yield Line(f"Not counted: {', '.join(opaque)}")
    yield Line(f"The trace is {trace}. Open it in Perfetto or chrome://tracing.")


def profile_document(
    case: Case, outcome: Outcome, profile: Profile | None, trace: Path
) -> dict[str, Any]:
    ending = {"status": outcome.status, "reason": outcome.reason, "versions": outcome.versions}
    return asdict(case) | ending | (asdict(profile) | {"trace": str(trace)} if profile else {})


def _operators(noun: str, rows: list[Operator], top: int, host: bool, device: bool) -> Table:
    def seconds(row: Operator) -> float:
        return row.device_seconds if device else row.host_seconds

    total = sum(map(seconds, rows)) or 1
    if len(rest := rows[top:]) > 1:
        counted = vars(rest[0]).keys() - {"name", "lines"}
        sums: dict[str, Any] = {name: sum(vars(row)[name] for row in rest) for name in counted}
        rows = [*rows[:top], Operator(count_of(len(rest), "other"), **sums)]
    columns = {
        "calls": [human(row.calls, "count") for row in rows],
        "host time": [human(row.host_seconds, "s") for row in rows] if host else [],
        "GPU time": [human(row.device_seconds, "s") for row in rows] if device else [],
        "share": [human(seconds(row) / total, "share") for row in rows],
        "allocated": [human(row.allocated_bytes, "bytes") for row in rows] if host else [],
    }
    filled = {name: cells for name, cells in columns.items() if cells}
    cells = list(zip((row.name for row in rows), *filled.values(), strict=True))
    return Table([noun, *filled], cells, numbers=len(filled))


def _flops(noun: str, counts: Mapping[str, float], total: float, top: int) -> Table:
    # A module that only wraps another says nothing of its own.
    wrappers = {
        parent
        for name, flops in counts.items()
        for parent in (name.rpartition(".")[0], name.removesuffix(".*").rpartition(".")[0])
        if counts.get(parent) == flops
    }
    telling = [item for item in counts.items() if item[0] not in wrappers]
    largest = sorted(telling, key=lambda item: -item[1])[:top]
    if noun == "module":
        # A module includes its parts, which read best just beneath it.
        largest.sort()
    rows = [[name, human(flops, "FLOP"), human(flops / total, "share")] for name, flops in largest]
    return Table([noun, "flops", "share"], rows, numbers=2)
