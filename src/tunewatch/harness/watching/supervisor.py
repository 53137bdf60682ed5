"""Start a user's command under guard, and end every process of it when the runner lets go.

The runner holds this program's standard input open for as long as the command may run.
"""

import importlib.metadata
import os
import select
import shlex
import signal
import subprocess
import sys
from pathlib import Path

from tunewatch.core.launch import PYTHON_NAME, Plan
from tunewatch.core.processes import end_descendants
from tunewatch.harness.guards.folders import shadow_of, writable_folders
from tunewatch.harness.guards.kernel import adopt_orphans, allow_writes_only_in
from tunewatch.harness.guards.shadow import Shadow

_NOT_FOUND = 127
# Every Python process of the command imports this as it starts.
_SITE_CUSTOMIZE = """\
import os, sys

if os.path.realpath(sys.prefix) == {prefix!r}:
    try:
        from tunewatch.harness.watching.startup import start

        start()
    except BaseException:
        # Python would report the error and go on, without the guards.
        sys.excepthook(*sys.exc_info())
        os._exit(1)
else:

    class RefuseTorch:
        def find_spec(self, name, path=None, target=None):
            if name == "torch":
                sys.exit("it trains under " + sys.executable + ": start it with plain `python`")

    sys.meta_path.insert(0, RefuseTorch())
"""
_CONSOLE_SCRIPT = """\
import sys
from importlib.metadata import entry_points

if __name__ == "__main__":
    sys.exit(entry_points(group="console_scripts")[{name!r}].load()())
"""


def supervise(folder: str, command: list[str]) -> int:
    """Run the command from the shadow of `folder`, and return its exit code."""
    scratch = Plan.of_this_process().scratch
    shadow, programs = shadow_of(scratch), Path(scratch, "bin")
    _write_programs(programs)
    Path(programs, "sitecustomize.py").write_text(
        _SITE_CUSTOMIZE.format(prefix=os.path.realpath(sys.prefix))
    )
    for name in ("PATH", "PYTHONPATH"):
        os.environ[name] = os.pathsep.join(filter(None, [str(programs), os.environ.get(name)]))
    os.chdir(shadow.for_folder(folder))
    os.environ["PWD"] = str(Path.cwd())
    words = _under_this_python([_in_shadow(word, shadow) for word in command], programs)
    allow_writes_only_in(writable_folders(scratch))
    adopt_orphans()
    try:
        child = subprocess.Popen(words, stdin=subprocess.DEVNULL)
    except OSError as error:
        print(f"{command[0]} cannot be started: {error.strerror}")
        return _NOT_FOUND
    try:
        while child.poll() is None and not select.select([sys.stdin], [], [], 0.02)[0]:
            pass
        return child.returncode or 0
    finally:
        end_descendants()


def _write_programs(folder: Path) -> None:
    """Write a stand-in for each console script, as the installed one starts the wrong Python."""
    (folder / "python-scripts").mkdir(parents=True)
    for name in importlib.metadata.entry_points(group="console_scripts").names:
        source = folder / "python-scripts" / name
        source.write_text(_CONSOLE_SCRIPT.format(name=name))
        (folder / name).write_text(
            f'#!/bin/sh\nexec {shlex.join([sys.executable, str(source)])} "$@"\n'
        )
        (folder / name).chmod(0o755)


def _in_shadow(word: str, shadow: Shadow) -> str:
    """Copy a script into the shadow, so that the modules beside it are imported from there."""
    if not (word.endswith(".py") and Path(shadow.for_reading(word)).is_file()):
        return word
    place = shadow.for_writing(word)
    return place if word.startswith("/") else word


def _under_this_python(words: list[str], programs: Path) -> list[str]:
    name = Path(words[0]).name
    if name.endswith(".py"):
        return [sys.executable, *words]
    if PYTHON_NAME.fullmatch(name):
        return [sys.executable, *words[1:]]
    if name.endswith(".sh") and Path(words[0]).is_file():
        return ["bash", *words]
    is_installed = name == words[0] or Path(words[0]).with_name("python").exists()
    if is_installed and (programs / name).is_file():
        return [str(programs / name), *words[1:]]
    return words


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    # Slurm sends it to all of a job's processes, and it is for the runner to act on.
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    code = supervise(sys.argv[1], sys.argv[2:])
    # A shell reports a death by signal in the same way.
    sys.exit(128 - code if code < 0 else code)
