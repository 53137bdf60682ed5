"""The limits of a comparison, and its findings."""

import math
from collections.abc import Collection
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from tunewatch.analysis.thresholds import Thresholds
from tunewatch.core.change import Change
from tunewatch.core.machine import Machine
from tunewatch.core.record import Source
from tunewatch.core.settings import Settings

# A comparison judges these metrics, or all of them if this is None.
Metrics = Collection[str] | None


@dataclass(frozen=True)
class Limits:
    """The changes that matter, and the pairs and `seconds` that may be spent on finding them."""

    thresholds: Thresholds = field(default_factory=Thresholds)
    max_pairs: int = Settings.max_pairs
    seconds: float = math.inf


@dataclass(frozen=True)
class SideFacts:
    """The code and versions that a side had. `problem` says why it could not be installed.

    `last_lines` are those that a script printed before it broke.
    """

    side: str
    source: Source
    versions: dict[str, str]
    problem: str | None
    last_lines: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Findings:
    started: str
    machine: Machine
    old: SideFacts
    new: SideFacts
    changes: list[Change]
    tier: str | None = None
    # If a command was given in place of benchmarks, this has its "command" and "steps".
    script: dict[str, Any] | None = None

    @property
    def compared_anything(self) -> bool:
        return any(change.is_evidence for change in self.changes)

    def to_json(self) -> dict[str, Any]:
        changes = [change.to_json() for change in self.changes]
        return asdict(replace(self, changes=[])) | {"changes": changes}
