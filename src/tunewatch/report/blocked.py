"""Say what a run was kept from sending, and how to allow it."""

import shlex
from collections.abc import Iterable, Iterator

from tunewatch.isolation.sandbox import HOSTS_VARIABLE
from tunewatch.report.blocks import Code, Line

_MOST_SHOWN = 10


def blocked_lines(blocked: Iterable[str]) -> Iterator[Line | Code]:
    """Describe what was blocked. Each entry ends in its server, as "POST to example.org:443"."""
    entries = list(dict.fromkeys(blocked))
    if not entries:
        return
    shown = entries[:_MOST_SHOWN]
    more = f", and {len(entries) - len(shown)} more in --json" if shown != entries else ""
    yield Line(f"Blocked, so that nothing leaves the machine: {', '.join(shown)}{more}.")
    yield Line("If training needs one of these servers, name it:")
    servers = dict.fromkeys(entry.partition(" to ")[2] for entry in shown)
    yield Code(f"export {HOSTS_VARIABLE}={shlex.quote(','.join(servers))}")
