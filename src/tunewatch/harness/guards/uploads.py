"""Switch experiment trackers off, and answer every upload here instead of sending it."""

import functools
import io
import os
import sys
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any
from urllib.parse import urlsplit

from tunewatch.harness.watching.patches import wrap_on_import

Function = Callable[..., Any]

ALLOWED_HOSTS_VARIABLE = "TUNEWATCH_ALLOW_HOSTS"
_READING_METHODS = ("GET", "HEAD", "OPTIONS")
# The model hub lists files in answer to a POST.
_READING_PATH = "/paths-info/"
_EMPTY_ANSWER = (
    b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: 2\r\n"
    b"Connection: close\r\n\r\n{}"
)
_HUB_UPLOADS = (
    "create_commit",
    "upload_file",
    "upload_folder",
    "upload_large_folder",
    "preupload_lfs_files",
)


def tracker_variables(scratch: str) -> dict[str, str]:
    """Return the variables that make each tracker do nothing, or write to the scratch folder."""
    return {
        "WANDB_MODE": "disabled",
        "MLFLOW_TRACKING_URI": f"sqlite:///{scratch}/mlflow.db",
        "COMET_START_ONLINE": "0",
        "COMET_OFFLINE_DIRECTORY": scratch,
        "NEPTUNE_MODE": "debug",
        "CLEARML_OFFLINE_MODE": "1",
        "SWANLAB_MODE": "disabled",
        "TRACKIO_DIR": scratch,
        "HF_HUB_DISABLE_TELEMETRY": "1",
    }


def block_uploads() -> None:
    wrappers: dict[str, Callable[[Function], Function]] = {
        "http.client:HTTPConnection.putrequest": _answering_connection,
        "aiohttp:ClientSession._request": _refusing_session,
        "transformers.trainer:get_reporting_integration_callbacks": _returning([]),
        "wandb:init": lambda init: lambda *a, **options: init(*a, **options | {"mode": "disabled"}),
        "wandb:login": _returning(True),
        "mlflow:set_tracking_uri": _returning(None),
    }
    for package in ("httpx", "httpx2"):
        wrappers[f"{package}:HTTPTransport.handle_request"] = _answering_transport
        wrappers[f"{package}:AsyncHTTPTransport.handle_async_request"] = _answering_later
    for owner in ("", "HfApi."):
        wrappers[f"huggingface_hub.hf_api:{owner}create_repo"] = _pretended_repository
        wrappers |= {f"huggingface_hub.hf_api:{owner}{n}": _skipped_upload for n in _HUB_UPLOADS}
    for name, wrapper in wrappers.items():
        wrap_on_import(name, wrapper)


def _may_send(method: str, host: str | None, path: str) -> bool:
    allowed = os.environ.get(ALLOWED_HOSTS_VARIABLE, "").replace(",", " ").split()
    return method.upper() in _READING_METHODS or _READING_PATH in path or host in allowed


def _returning(value: object) -> Callable[[Function], Function]:
    return lambda _: lambda *arguments, **options: value


class _DeafSocket:
    """A socket that drops what is sent to it, and answers with an empty JSON object."""

    def makefile(self, *_: object, **__: object) -> io.BytesIO:
        return io.BytesIO(_EMPTY_ANSWER)

    def sendall(self, *_: object) -> None:
        """Drop the data."""

    settimeout = shutdown = close = sendall


def _answering_connection(putrequest: Function) -> Function:
    """Guard urllib, requests and botocore, which all send through this method."""

    def begin_request(connection: Any, method: str, url: str, *more: Any, **options: Any) -> Any:
        host = urlsplit(url).hostname or connection._tunnel_host or connection.host
        if not _may_send(method, host, url):
            if connection.sock:
                connection.sock.close()
            connection.sock = _DeafSocket()
        return putrequest(connection, method, url, *more, **options)

    return begin_request


def _local_answer(request: Any) -> Any:
    if _may_send(request.method, request.url.host, request.url.path):
        return None
    return sys.modules[type(request).__module__.partition(".")[0]].Response(200, json={})


def _answering_transport(handle: Function) -> Function:
    return lambda transport, request: _local_answer(request) or handle(transport, request)


def _answering_later(handle: Function) -> Function:
    async def handle_later(transport: object, request: object) -> Any:
        return _local_answer(request) or await handle(transport, request)

    return handle_later


def _refusing_session(request: Function) -> Function:
    def checked(session: object, method: str, url: object, **options: Any) -> Any:
        address = urlsplit(str(url))
        if not _may_send(method, address.hostname, address.path):
            raise ConnectionRefusedError(
                f"tunewatch sends nothing to {address.hostname}: "
                f"name it in {ALLOWED_HOSTS_VARIABLE} if training needs it"
            )
        return request(session, method, url, **options)

    return checked


def _pretended_repository(create: Function) -> Function:
    @functools.wraps(create)
    def pretend(*arguments: Any, **options: Any) -> Any:
        hub = sys.modules["huggingface_hub.hf_api"]
        name = options.get("repo_id") or next(each for each in arguments if isinstance(each, str))
        return hub.RepoUrl(name if "/" in name else f"nobody/{name}")

    return pretend


def _skipped_upload(upload: Function) -> Function:
    @functools.wraps(upload)
    def skip(*_: Any, **options: Any) -> Any:
        done: Future[None] = Future()
        done.set_result(None)
        return done if options.get("run_as_future") else None

    return skip
