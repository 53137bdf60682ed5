"""The servers that the user lets a run send to: hosts, hosts with a port, and Unix sockets."""

import contextlib
import os
import socket
from collections.abc import Iterable
from urllib.parse import urlsplit

from tunewatch.core.errors import UsageError
from tunewatch.isolation.network.servers import Address, address_of
from tunewatch.isolation.sandbox import HOSTS_VARIABLE


def read_hosts(text: str) -> list[str]:
    """Read a list such as "localhost:8000, db.example.org /run/my.sock"."""
    hosts = text.replace(",", " ").split()
    for host in hosts:
        try:
            _host_and_port(host)
        except ValueError as error:
            raise UsageError(
                f"{HOSTS_VARIABLE} has an entry that is no host ({error}): "
                "write it as example.org or localhost:8000"
            ) from error
    return [os.path.realpath(host) if host.startswith("/") else host for host in hosts]


def is_named(name: str, hosts: Iterable[str], port: int | None = None) -> bool:
    """Say whether a host's name or a socket's path is among the user's `hosts`."""
    return any(_host_and_port(host) in ((name, None), (name, port)) for host in hosts)


def is_named_address(address: Address, hosts: Iterable[str], port: int) -> bool:
    """Say whether one of the user's `hosts` has this address now."""
    for name, own_port in map(_host_and_port, hosts):
        if own_port in (None, port) and not name.startswith(("/", "@")):
            with contextlib.suppress(socket.gaierror, UnicodeError):
                if any(address_of(str(at[0])) == address for *_, at in socket.getaddrinfo(name, 0)):
                    return True
    return False


def _host_and_port(host: str) -> tuple[str, int | None]:
    if host.startswith(("/", "@")):
        return host, None
    with contextlib.suppress(ValueError):
        return str(address_of(host)), None
    parts = urlsplit(host if "://" in host else f"//{host}")
    return parts.hostname or "", parts.port
