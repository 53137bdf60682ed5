"""Run uv, on the sources that the user's pip would take packages from."""

import re
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from urllib.request import url2pathname

from tunewatch.core.errors import Unreachable, UsageError
from tunewatch.core.processes import run_program
from tunewatch.core.secrets import without_credentials
from tunewatch.stacks.repository import Repository
from tunewatch.stacks.sources import user_sources

_MESSAGE_LIMIT = 400
_LOCAL_COMMIT = re.compile(r"([\w.-]+) ?@ git\+file://(/[^@]*)@([0-9a-f]+)(#.*)?")
_NETWORK_FAULT = re.compile(
    r"Failed to fetch:|error sending request|Git operation failed|Network connectivity is disabled"
)


class InstallError(Exception):
    """A package or commit cannot be installed. The message is the tool's own, on one line."""


def install(requirements: Sequence[str], target: Path, *options: str) -> None:
    """Install into `target` exactly these packages, and never their dependencies."""
    uv_install(requirements, target, "--quiet", "--no-deps", *options)


def uv_install(requirements: Sequence[str], target: Path, *options: str) -> str:
    """Run `uv pip install`, and return what it reports."""
    try:
        return _run_uv(requirements, target, options)
    except Unreachable:
        # uv clones with every file of every commit, which a partial copy does not have.
        with tempfile.TemporaryDirectory(prefix="tunewatch-") as scratch:
            lines = [
                _checked_out(line, Path(scratch, str(n))) for n, line in enumerate(requirements)
            ]
            if lines == list(requirements):
                raise
            return _run_uv(lines, target, options)


def _checked_out(requirement: str, target: Path) -> str:
    """Check out a requirement that names a local commit. Any other is returned as it is."""
    local = _LOCAL_COMMIT.fullmatch(requirement)
    if local and Repository(Path(url2pathname(local[2]))).check_out(local[3], target):
        return f"{local[1]} @ {target.as_uri()}{local[4] or ''}"
    return requirement


def _run_uv(requirements: Sequence[str], target: Path, options: Sequence[str]) -> str:
    sources = user_sources()
    command = [_uv(), "pip", "install", "--color=never", "--no-progress", *options]
    if sources.no_index:
        command.append("--no-index")
    # The requirements go through standard input, as a git address may hold a token.
    command += [f"--python={sys.executable}", f"--target={target}", "--requirements=-"]
    done = run_program(command, "\n".join(requirements), env=sources.variables)
    if not done.returncode:
        return done.stderr
    if _NETWORK_FAULT.search(done.stderr):
        raise Unreachable(f"a package source cannot be reached ({_gist(done.stderr)})")
    if "No space left on device" in done.stderr:
        raise UsageError(f"there is no room to install into {target.parent}: run `tunewatch prune`")
    raise InstallError(_gist(done.stderr))


def _uv() -> str:
    try:
        from uv import find_uv_bin

        return find_uv_bin()
    except (ImportError, FileNotFoundError) as error:
        if found := shutil.which("uv"):
            return found
        raise UsageError("uv is not installed: run `pip install uv`") from error


def _gist(output: str) -> str:
    # A build's traceback ends in its cause, which uv follows with a general hint.
    text = without_credentials(output).partition("hint:")[0]
    text = re.sub(r"^Using \w*Python.*", "", text, flags=re.MULTILINE)
    text = " ".join(re.sub(r"[^\x20-\x7e]", " ", text).split())
    return text if len(text) <= _MESSAGE_LIMIT else "..." + text[-_MESSAGE_LIMIT:]
