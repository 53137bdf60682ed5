"""Run small programs under each way of isolating, and look at what they leave behind."""

import contextlib
import os
import socketserver
import ssl
import stat
import textwrap
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# The last is the shadow as Ubuntu 22.04's kernel has it.
WAYS = ("overlayfs", "shadow", "shadow-landlock-1")
_ALL_SAID = "that is all"


def play(project, source, *arguments, name="play.py", options=()):
    """Run a program that does not train, and return its result. It must reach its last line."""
    ending = f"print({_ALL_SAID!r})" if name.endswith(".py") else f"echo {_ALL_SAID}"
    project.write(f".asv/{name}", f"{textwrap.dedent(source)}\n{ending}\n")
    words = [*options, "--timeout", "60s", "--", f".asv/{name}", *map(str, arguments)]
    (result,) = project.results(*words, code=3)
    assert result["log"].endswith(f"{_ALL_SAID}\n"), f"{result['reason']}\n{result['log']}"
    return result | {"said": result["log"].splitlines()[:-1]}


def snapshot(*folders):
    """Return the content, mode, owner and times of all that is not tunewatch's own."""
    found = {}
    for folder in folders:
        for path in folder.rglob("*"):
            if not {"history", ".asv"} & set(path.parts):
                facts = path.lstat()
                content = path.read_bytes() if stat.S_ISREG(facts.st_mode) else None
                link = path.readlink() if path.is_symlink() else None
                times = facts.st_mtime_ns, facts.st_ctime_ns
                attributes = os.listxattr(path, follow_symlinks=False)
                found[path] = content, link, facts.st_mode, facts.st_uid, times, attributes
    return found


@contextlib.contextmanager
def serving(server):
    with server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def web_server(answer=lambda request: (200, b"weights"), authority=None):
    """Serve on loopback, with TLS if there is an `authority`. It notes its `requests`."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            server.requests.append((self.command, self.path))
            status, content = answer(self)
            self.send_response(status)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        do_POST = do_PUT = do_DELETE = do_GET

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
    if authority:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert("localhost", "127.0.0.1").configure_cert(context)
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.url = f"https://localhost:{server.server_port}"
    return serving(server)


def raw_server(kind=socketserver.ThreadingTCPServer, address=("127.0.0.1", 0)):
    """Serve another protocol than HTTP. It notes all that it has `received`, and answers "ok"."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            if isinstance(self.request, tuple):
                server.received.append(self.request[0])
            else:
                server.received.append(self.request.recv(100))
                self.request.sendall(b"ok")

    server = kind(address, Handler)
    server.received = []
    return serving(server)
