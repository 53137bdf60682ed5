"""Adapt Python and its libraries to a sandbox, so that code runs there as it does outside."""

from tunewatch.harness.guards.authorities import trust_the_gateway
from tunewatch.harness.guards.library_reads import read_libraries_directly
from tunewatch.harness.guards.memory_maps import copy_maps_only_when_written
from tunewatch.harness.guards.renames import rename_by_copying


def adapt_to_sandbox() -> None:
    """Prepare a Python process that runs in a sandbox. Nothing here is needed for safety."""
    read_libraries_directly()
    rename_by_copying()
    trust_the_gateway()
    copy_maps_only_when_written()
