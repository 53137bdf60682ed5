"""Ask a git repository about its commits, and check one out."""

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

from packaging.version import InvalidVersion, Version

from tunewatch.core.secrets import without_credentials
from tunewatch.stacks.sources import Unreachable

# No prompt for a password, and no program that an address names.
_UNATTENDED = {"GIT_TERMINAL_PROMPT": "0", "GIT_ALLOW_PROTOCOL": "file:http:https:ssh"}


def ask_git(folder: Path, *arguments: str) -> str | None:
    """The output, or None if git refuses or is not installed."""
    try:
        done = subprocess.run(
            ["git", *arguments], cwd=folder, capture_output=True, text=True, errors="replace"
        )
    except OSError:
        return None
    return None if done.returncode else done.stdout.strip()


def reach_with_git(address: str, timeout: float, *arguments: str) -> str:
    """The output of a command that talks to the repository at `address`."""
    shown = without_credentials(address)
    try:
        done = subprocess.run(
            ["git", *arguments],
            env=os.environ | _UNATTENDED,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
    except subprocess.TimeoutExpired:
        raise Unreachable(f"{shown} does not answer") from None
    if done.returncode:
        said = without_credentials(done.stderr).strip().partition("\n")[0]
        raise Unreachable(f"{shown} cannot be reached ({said})")
    return done.stdout


@dataclass(frozen=True)
class Repository:
    folder: Path

    def commit_of(self, revision: str) -> str | None:
        return self._ask("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")

    def subject_of(self, commit: str) -> str | None:
        return self._ask("log", "-1", "--no-show-signature", "--format=%s", commit, "--")

    def parents_of(self, commit: str) -> list[str]:
        return (self._ask("rev-parse", f"{commit}^@") or "").split()

    def is_ancestor(self, older: str, newer: str) -> bool:
        return self._ask("merge-base", "--is-ancestor", older, newer) is not None

    def fork_point(self, one: str, other: str) -> str | None:
        return self._ask("merge-base", one, other)

    def tagged(self, package: str, version: str) -> str | None:
        """The commit of a tag such as v1.2, 1.2.0 or package-1.2."""
        wanted, name = Version(Version(version).public), re.sub("-", "[-_.]", package)
        for tag in (self._ask("tag", "--list") or "").split():
            number = re.sub(rf"^({name}|release|version)[-_/@]", "", tag, flags=re.IGNORECASE)
            try:
                if Version(number) == wanted:
                    return self.commit_of(f"refs/tags/{tag}")
            except InvalidVersion:
                continue
        return None

    def path(self, start: str, end: str) -> list[str] | None:
        """Along first parents, with both ends: back to where their branches part, and then on."""
        if not (fork := self.fork_point(start, end)):
            return None
        back, forth = (
            (self._ask("rev-list", "--first-parent", tip, f"^{other}", "--") or "").split()
            for tip, other in ((start, end), (end, start))
        )
        return [*back, fork, *reversed(forth)]

    def check_out(self, commit: str, target: Path) -> bool:
        """Into a new folder. A copy that lacks large data files will do, if it has all the code."""
        cloning = ("clone", "--quiet", "--shared", "--no-checkout", "--", ".", str(target))
        if self._ask(*cloning) is None or not (full := self.commit_of(commit)):
            return False
        ask_git(target, "checkout", "--quiet", "--detach", full)
        missing = ask_git(target, "ls-files", "--deleted", "--", "*.py")
        return ask_git(target, "rev-parse", "HEAD") == full and missing == ""

    def _ask(self, *arguments: str) -> str | None:
        return ask_git(self.folder, *arguments)
