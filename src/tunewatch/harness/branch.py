"""A branch of a fork server: a fork that imports further modules, and serves their cases."""

import contextlib
import json
import os
import select
import signal
import socket
import sys
import traceback
from collections.abc import Callable, Mapping

from tunewatch.harness.guards.kernel import signal_when_orphaned
from tunewatch.harness.jobs import Json


class Branch:
    """The fork calls `serve` with its end of a socket. The `runner` may leave at any time."""

    def __init__(
        self,
        serve: Callable[[socket.socket], None],
        runner: socket.socket,
        variables: Mapping[str, str],
    ) -> None:
        self._runner, (self._socket, theirs) = runner, socket.socketpair()
        sys.stdout.flush()
        self.pid = os.fork()
        if self.pid == 0:
            try:
                signal_when_orphaned(signal.SIGTERM)
                for inherited in (runner, self._socket):
                    os.close(inherited.detach())
                os.environ.update(variables)
                serve(theirs)
            except Exception:
                traceback.print_exc()
            finally:
                os._exit(0)
        theirs.close()
        self._replies = self._socket.makefile("rb")

    def ask(self, message: Json, patience: float | None = None) -> Json | None:
        """Return the reply to a message, or None if the branch has died or takes too long."""
        with contextlib.suppress(OSError, ValueError):
            self._socket.sendall(json.dumps(message).encode() + b"\n")
            ready, _, _ = select.select([self._socket, self._runner], [], [], patience)
            if self._runner in ready:
                sys.exit("the runner has gone")
            return json.loads(self._replies.readline()) if ready else None
        return None

    def end(self, number: int = signal.SIGTERM) -> None:
        """Signal the branch, and wait until it has ended its job."""
        with contextlib.suppress(ProcessLookupError, ChildProcessError):
            os.kill(self.pid, number)
            os.waitpid(self.pid, 0)
