"""A script's end of its line to the runner: JSON lines over a socket in the scratch folder."""

import json
import os
import socket

SOCKET_NAME = "socket"


class Channel:
    """A connection that is made on first use, as most processes never need one."""

    def __init__(self, scratch: str) -> None:
        self._address = f"{scratch}/{SOCKET_NAME}"
        self._sockets: dict[int, socket.socket] = {}

    def send(self, event: str, **fields: object) -> None:
        self._socket().sendall(json.dumps({"event": event, **fields}).encode() + b"\n")

    def wait(self, event: str, **fields: object) -> None:
        """Send an event, and wait until the runner lets this process go on."""
        self.send(event, **fields)
        if not self._socket().recv(1):
            os._exit(1)

    def _socket(self) -> socket.socket:
        # A fork must not use its parent's connection.
        if os.getpid() not in self._sockets:
            connection = socket.socket(socket.AF_UNIX)
            connection.settimeout(None)
            connection.connect(self._address)
            self._sockets[os.getpid()] = connection
        return self._sockets[os.getpid()]
