"""What stays the same throughout one command: device, tier, machine and history."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from tunewatch.core.device import DEVICE_VARIABLE, Device, choose_device
from tunewatch.core.machine import Machine, this_machine
from tunewatch.core.record import Record
from tunewatch.core.settings import Effort, Settings
from tunewatch.core.tier import TIER_VARIABLE, choose_tier
from tunewatch.history import History
from tunewatch.runners.progress import Progress
from tunewatch.runners.worker import Worker

# Each holds about half a gigabyte of imports.
_LIVE_WORKERS = 4


@dataclass(frozen=True)
class Options:
    """What the command line chose. It wins over the environment, and that over the settings."""

    device: str | None = None
    tier: str | None = None
    history: Path | None = None
    save: bool = True
    share_imports: bool = True


@dataclass
class Run:
    device: Device
    tier: str
    machine: Machine
    effort: Effort
    preload: list[str]
    history: History
    save: bool
    share_imports: bool
    progress: Progress = field(default_factory=Progress)
    records: list[Record] = field(default_factory=list)
    _workers: dict[str, Worker] = field(default_factory=dict)

    @classmethod
    def start(cls, settings: Settings, options: Options) -> Self:
        device = choose_device(options.device or os.environ.get(DEVICE_VARIABLE) or settings.device)
        tier = choose_tier(options.tier or os.environ.get(TIER_VARIABLE) or settings.tier, device)
        return cls(
            device,
            tier,
            this_machine(device),
            settings.effort(tier),
            list(settings.preload),
            History(options.history or Path(settings.history).expanduser()),
            options.save,
            options.share_imports,
        )

    def environment(self) -> dict[str, str]:
        """Variables under which a new process makes the same choices."""
        return {TIER_VARIABLE: self.tier, **self.device.environment()}

    def worker_for(self, stack: str, python: Path, variables: Mapping[str, str]) -> Worker:
        """One a stack, kept from commit to commit."""
        if stack not in self._workers:
            variables = {**variables, **self.environment()}
            self._workers[stack] = Worker(
                python, variables, self.device, self.preload, self.share_imports
            )
        for other, worker in list(self._workers.items())[_LIVE_WORKERS:]:
            if other != stack:
                worker.close()
        return self._workers[stack]

    def close(self) -> None:
        for worker in self._workers.values():
            worker.close()

    def keep(self, record: Record) -> None:
        if self.save:
            self.history.add(record)
        self.records.append(record)
