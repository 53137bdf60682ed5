"""What tunewatch asks of the project's git repository."""

import re
import shlex
import subprocess
from pathlib import Path

from tunewatch.core.errors import UsageError
from tunewatch.core.record import Source
from tunewatch.core.subject import Subject


def describe_commit(repository: Path, revision: str, dirty: bool = False) -> Source:
    shown = _git(repository, "show", "-s", "--format=%H %cI", f"{revision}^{{commit}}", "--")
    if shown is None:
        return Source()
    commit, date = shown.split()[-2:]
    return Source(commit, date, dirty)


def describe_working_tree(repository: Path, subject: Subject) -> Source:
    """It is dirty if a tracked file is edited, or the subject has files that git does not track."""
    changes = _git(repository, "status", "--porcelain", "--untracked-files=no")
    if subject.folder and subject.packages and not changes:
        paths = [
            f"{subject.folder}/{name}{end}" for name in subject.packages for end in ("/*.py", ".py")
        ]
        changes = _git(repository, "ls-files", "--others", "--exclude-standard", "--", *paths)
    return describe_commit(repository, "HEAD", dirty=bool(changes))


def commits_in(repository: Path, commit_range: str) -> list[str]:
    """The first-parent commits of a range, newest first, as asv reads it."""
    try:
        words = shlex.split(commit_range)
    except ValueError as error:
        raise UsageError(f"the range {commit_range!r} has a stray quote: remove it") from error
    listed = _git(repository, "rev-list", "--first-parent", *words, "--")
    if listed is None:
        raise UsageError(why_unknown(repository, commit_range))
    return listed.split()


def why_unknown(repository: Path, commit_range: str) -> str:
    if _git(repository, "rev-parse", "HEAD") is None:
        return f"there are no commits in {repository} for {commit_range!r}: commit something first"
    for tip, steps in re.findall(r"([^\s.^~][^\s^~]*?)~(\d+)", commit_range.replace("..", " ")):
        count = _git(repository, "rev-list", "--first-parent", "--count", tip, "--")
        if count and int(count) <= int(steps):
            shallow = _git(repository, "rev-parse", "--is-shallow-repository") == "true"
            longest = f"{tip}~{int(count) - 1}..{tip}" if int(count) > 1 else f"{tip}^!"
            fix = "run `git fetch --unshallow`" if shallow else f"use {longest}"
            return (
                f"{commit_range!r} reaches further back than the history, "
                f"which has {count} commit{'' if count == '1' else 's'}: {fix}"
            )
    return f"git does not know {commit_range!r}: name a commit, or a range such as HEAD~3..HEAD"


def _git(repository: Path, *arguments: str) -> str | None:
    """The output, or None if git refuses or is not installed."""
    try:
        done = subprocess.run(["git", *arguments], cwd=repository, capture_output=True, text=True)
    except OSError:
        return None
    return None if done.returncode else done.stdout.strip()
