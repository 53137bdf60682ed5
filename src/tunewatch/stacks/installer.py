"""Install packages with uv, from wherever the user's pip would take them."""

import ast
import functools
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

_CREDENTIALS = re.compile(r"(?<=://)[^/@\s]+@")
_MESSAGE_LIMIT = 400


class InstallError(Exception):
    """uv failed. The message is its own, on one line."""


def install(requirements: Sequence[str], target: Path, *options: str) -> None:
    """Install into `target` exactly these packages, and never their dependencies."""
    flags, variables = _pip_configuration()
    command = [_uv(), "pip", "install", "--quiet", "--color=never", "--no-deps", *flags, *options]
    command += [f"--python={sys.executable}", f"--target={target}", "--", *requirements]
    # uv's own variables win over what pip's configuration implies.
    environment = variables | dict(os.environ)
    done = subprocess.run(
        command, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    if done.returncode:
        raise InstallError(_gist(done.stderr))


def _uv() -> str:
    try:
        from uv import find_uv_bin

        return find_uv_bin()
    except (ImportError, FileNotFoundError) as error:
        if found := shutil.which("uv"):
            return found
        raise InstallError("uv is not installed") from error


@functools.cache
def _pip_configuration() -> tuple[list[str], dict[str, str]]:
    """As variables where uv has them, since anyone can read credentials on a command line."""
    command = [sys.executable, "-P", "-m", "pip", "config", "list"]
    listing = subprocess.run(command, capture_output=True, text=True).stdout
    pip: dict[str, str] = {}
    for section in ("global", "install", ":env:"):
        for key, value in re.findall(rf"^{section}\.([\w-]+)=(['\"].*)$", listing, re.MULTILINE):
            pip[key] = ast.literal_eval(value)
    variables = {
        variable: separator.join(pip[key].split())
        for key, variable, separator in (
            ("index-url", "UV_INDEX_URL", ""),
            ("extra-index-url", "UV_EXTRA_INDEX_URL", " "),
            ("find-links", "UV_FIND_LINKS", ","),
            ("constraint", "UV_CONSTRAINT", " "),
            ("trusted-host", "UV_INSECURE_HOST", " "),
            ("cert", "SSL_CERT_FILE", " "),
        )
        if pip.get(key)
    }
    if "UV_EXTRA_INDEX_URL" in variables:
        # pip looks in every index, where uv stops at the first that knows the name.
        variables["UV_INDEX_STRATEGY"] = "unsafe-best-match"
    no_index = pip.get("no-index", "").lower() in ("1", "true", "yes", "on", "y", "t")
    return ["--no-index"] if no_index else [], variables


def _gist(output: str) -> str:
    # A build's traceback ends in its cause, which uv follows with a general hint.
    text = _CREDENTIALS.sub("***@", output).partition("hint:")[0]
    text = " ".join(re.sub(r"[^\x20-\x7e]", " ", text).split())
    return text if len(text) <= _MESSAGE_LIMIT else "..." + text[-_MESSAGE_LIMIT:]
