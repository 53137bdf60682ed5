"""What counting a case shows besides its metrics: the work of one call, and its results."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

from tunewatch.core.observation import Observation


@dataclass(frozen=True)
class Footprint:
    """All that the time of one warm call depends on. Calls with equal footprints take equal time.

    calls: how often each Python function was called.
    operators: how often each operator was called, with its shapes and types.
    code: a digest of each function that ran, or that the code which ran may call.
    values: a digest of each constant, default and attribute that this code can name.
    state: the process's settings, which an import may have changed.
    files: the files that the case read or can name, each with its full path.
    folders: the folder of each moved package that the case uses.
    seconds: the quickest of a few calls, which were timed beside other jobs.
    blind: why some of the work could not be seen. Such a case is always timed.
    """

    calls: dict[str, int] = field(default_factory=dict)
    operators: dict[str, int] = field(default_factory=dict)
    code: dict[str, str] = field(default_factory=dict)
    values: dict[str, str] = field(default_factory=dict)
    state: dict[str, str] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    folders: dict[str, str] = field(default_factory=dict)
    seconds: float = 0.0
    blind: str | None = None


@dataclass(frozen=True)
class Survey:
    """What counting has learnt about one case on one side, besides its metrics.

    packages: the import names of the packages that the case executes or takes a value from.
    results: a digest of the case's outputs and figures, if it has any.
    not_numbers: the outputs that hold a NaN once the case has made `calls` calls.
    builds_alone: whether cuDNN may search for its best kernels, which needs the whole GPU.
    autotunes: whether it uses torch.compile or Triton's autotuner, whose results are cached.
    observations: sketches of the outputs and figures, which tell how far apart two sides are.
    """

    footprint: Footprint = field(default_factory=lambda: Footprint(blind="it was not looked at"))
    packages: list[str] = field(default_factory=list)
    results: str | None = None
    not_numbers: list[str] = field(default_factory=list)
    calls: int = 0
    builds_alone: bool = True
    autotunes: bool = False
    observations: list[Observation] = field(default_factory=list, repr=False)

    @classmethod
    def from_json(cls, data: dict[str, Any] | None) -> Self:
        return replace(cls(**data), footprint=Footprint(**data["footprint"])) if data else cls()
