"""Tiers: the ladder of sizes."""

import os

from tunewatch.core.device import Device, choose_device
from tunewatch.core.errors import UsageError, suggest

TIERS = ("smoke", "standard", "full")
TIER_VARIABLE = "TUNEWATCH_TIER"


def choose_tier(name: str | None = None, device: Device | None = None) -> str:
    """Return the named tier. The default is the environment's, or else the one for the device."""
    name = (name or os.environ.get(TIER_VARIABLE) or "").strip()
    if not name:
        return "standard" if (device or choose_device()).gpu else "smoke"
    if name.lower() not in TIERS:
        raise UsageError(f"unknown tier {name!r}: {suggest(name, TIERS)}")
    return name.lower()
