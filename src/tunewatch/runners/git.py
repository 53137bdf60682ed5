"""What tunewatch asks of the project's git repository."""

import re
import shlex
import subprocess
from dataclasses import replace
from pathlib import Path

from tunewatch.core.errors import UsageError, count_of
from tunewatch.core.record import Source
from tunewatch.core.subject import Subject
from tunewatch.stacks.folders import content_key
from tunewatch.stacks.repository import Repository, ask_git

_LONGEST_SUBJECT = 200
# The options of rev-list that only choose commits. Others can write files.
_LIMITING = re.compile(
    r"-n?\d*|--(max-count|skip|since|until|after|before|author|committer|grep|invert-grep|not|all"
    r"|tags|branches|remotes|merges|no-merges|no-walk|first-parent|ancestry-path|reverse)(=.*)?|--"
)


def describe_commit(repository: Path, revision: str) -> Source:
    commit = Repository(repository).commit_of(revision)
    shown = commit and ask_git(
        repository, "log", "-1", "--no-show-signature", "--format=%cI %s", commit, "--"
    )
    if not (commit and shown):
        return Source()
    date, _, subject = shown.partition(" ")
    depth = ask_git(repository, "rev-list", "--first-parent", "--count", commit, "--")
    return Source(
        commit, date, commit_subject=subject[:_LONGEST_SUBJECT], commit_depth=int(depth or 0)
    )


def describe_working_tree(repository: Path, subject: Subject) -> Source:
    """It is dirty if a tracked file is edited, or the subject has files that git does not track."""
    changes = ask_git(repository, "diff", "--no-ext-diff", "HEAD", "--") or ""
    if subject.folder and subject.packages:
        paths = [
            f"{subject.folder}/{name}{end}" for name in subject.packages for end in ("/*.py", ".py")
        ]
        listed = ask_git(
            repository, "ls-files", "-z", "--others", "--exclude-standard", "--", *paths
        )
        if untracked := [name for name in (listed or "").split("\0") if name]:
            changes += f"{untracked}{ask_git(repository, 'hash-object', '--', *untracked)}"
    source = describe_commit(repository, "HEAD")
    if not (changes and source.commit):
        return source
    return replace(source, dirty=True, edits=content_key(changes))


def full_hash(repository: Path, revision: str) -> str:
    if commit := Repository(repository).commit_of(revision):
        return commit
    raise UsageError(why_unknown(repository, revision))


def read_file(repository: Path, commit: str, path: str) -> bytes | None:
    done = subprocess.run(["git", "show", f"{commit}:{path}"], cwd=repository, capture_output=True)
    return None if done.returncode else done.stdout


def commits_in(repository: Path, commit_range: str) -> list[str]:
    """The first-parent commits of a range, newest first, as asv reads it."""
    try:
        words = shlex.split(commit_range)
    except ValueError as error:
        raise UsageError(f"the range {commit_range!r} has a stray quote: remove it") from error
    for word in (each for each in words if each.startswith("-") and not _LIMITING.fullmatch(each)):
        raise UsageError(f"{word!r} does not choose commits: write a range such as HEAD~3..HEAD")
    listed = ask_git(repository, "rev-list", "--first-parent", *words, "--")
    if listed is None:
        raise UsageError(why_unknown(repository, commit_range))
    return listed.split()


def why_unknown(repository: Path, commit_range: str) -> str:
    if ask_git(repository, "rev-parse", "HEAD") is None:
        return f"there are no commits in {repository} for {commit_range!r}: commit something first"
    for tip, steps in re.findall(r"([^\s.^~][^\s^~]*?)~(\d+)", commit_range.replace("..", " ")):
        count = ask_git(
            repository, "rev-list", "--first-parent", "--count", "--end-of-options", tip, "--"
        )
        if count and int(count) <= int(steps):
            shallow = ask_git(repository, "rev-parse", "--is-shallow-repository") == "true"
            longest = f"{tip}~{int(count) - 1}..{tip}" if int(count) > 1 else f"{tip}^!"
            fix = "run `git fetch --unshallow`" if shallow else f"use {longest}"
            return (
                f"{commit_range!r} reaches further back than the history, "
                f"which has {count_of(int(count), 'commit')}: {fix}"
            )
    return f"git does not know {commit_range!r}: name a commit, or a range such as HEAD~3..HEAD"
