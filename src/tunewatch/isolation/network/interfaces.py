"""Give a new network the host's interfaces and addresses, which lead nowhere.

Ranks find each other by the host's name, and launchers name interfaces such as `eth0`.
"""

import contextlib
import socket
import struct
from collections.abc import Iterator

from tunewatch.isolation.linux.syscalls import failure

# These are from netlink's protocol for routing.
_HEADER, _LINK, _ADDRESS = struct.Struct("=IHHII"), struct.Struct("=HHiII"), struct.Struct("=4BI")
_ERROR, _DONE, _NEW_LINK, _NEW_ADDRESS, _GET_ADDRESSES = 2, 3, 16, 20, 22
_REQUEST, _ACKNOWLEDGE, _DUMP, _CREATE = 0x1, 0x4, 0x300, 0x400
_NAME, _LINK_INFO, _KIND = 3, 18, 1
_UP, _NO_ARP = 0x1, 0x80
_LOOPBACK_INDEX, _GLOBAL_SCOPE = 1, 0


@contextlib.contextmanager
def mirrored_interfaces() -> Iterator[None]:
    """Note the interfaces, and make them again after the block has entered a new network."""
    names = dict(socket.if_nameindex())
    addresses = _ask(_GET_ADDRESSES, _DUMP, bytes(_ADDRESS.size))
    yield
    _ask(_NEW_LINK, _ACKNOWLEDGE, _LINK.pack(0, 0, _LOOPBACK_INDEX, _UP, _UP))
    for address in addresses:
        *_, scope, index = _ADDRESS.unpack_from(address)
        if scope == _GLOBAL_SCOPE:
            _add_interface(index, names.get(index, ""))
            # Without it, torch falls back on the loopback interface.
            with contextlib.suppress(OSError):
                _ask(_NEW_ADDRESS, _ACKNOWLEDGE | _CREATE, address)


def _add_interface(index: int, name: str) -> None:
    link = _LINK.pack(0, 0, index, _UP | _NO_ARP, _UP | _NO_ARP) + _attribute(_NAME, name.encode())
    # A kernel may lack either kind, and both do nothing by themselves.
    for kind in (b"dummy", b"bridge"):
        with contextlib.suppress(OSError):
            described = link + _attribute(_LINK_INFO, _attribute(_KIND, kind))
            _ask(_NEW_LINK, _ACKNOWLEDGE | _CREATE, described)
            return


def _attribute(kind: int, content: bytes) -> bytes:
    return struct.pack("=HH", 4 + len(content), kind) + content + bytes(-len(content) % 4)


def _ask(kind: int, flags: int, content: bytes) -> list[bytes]:
    """Send the kernel one request, and return the messages of its answer."""
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW) as kernel:
        header = _HEADER.pack(_HEADER.size + len(content), kind, _REQUEST | flags, 0, 0)
        kernel.send(header + content)
        messages, unread = list[bytes](), b""
        while True:
            unread = unread or kernel.recv(1 << 16)
            length, answer, *_ = _HEADER.unpack_from(unread)
            message, unread = unread[_HEADER.size : length], unread[length + -length % 4 :]
            if answer in (_ERROR, _DONE):
                if code := struct.unpack_from("=i", message)[0]:
                    raise failure(-code, "netlink")
                return messages
            messages.append(message)
