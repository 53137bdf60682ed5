"""Throwaway asv projects for the checks."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tunewatch.core.endings import CRASHED

WITH_PLUGIN = {"plugins": [".tunewatch.runners.asv_plugin"], "environment_type": "overlay"}
_COMMON = {"version": 1, "project": "check", "repo": ".", "branches": ["HEAD"]}
_IDENTITY = ("-c", "user.name=check", "-c", "user.email=check@example.invalid")


@dataclass(frozen=True)
class Scratch:
    folder: Path

    def commit(self, files: Mapping[str, str]) -> None:
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)
        self.commit_all(*files)

    def commit_all(self, *paths: str) -> None:
        """Commit these paths, or else the whole folder."""
        for arguments in (["add", *(paths or ".")], ["commit", "--quiet", "--message", "Change"]):
            subprocess.run(["git", *_IDENTITY, *arguments], cwd=self.folder, check=True)

    def execute(
        self,
        module: str,
        *arguments: str,
        check: bool = True,
        shown: bool = False,
        progress: bool = False,
    ) -> str:
        """Run a module with its own home, where asv keeps its machine file, and Triton cache.

        If `shown`, its output is printed as it comes instead of returned. With `progress`, only
        its standard error is. Without `check`, only a crash of tunewatch ends the program.
        """
        home = {"HOME": str(self.folder), "TRITON_CACHE_DIR": str(self.folder / "triton")}
        variables = os.environ | home
        # asv drops PYTHONPATH from its children.
        if "existing" in arguments and "PYTHONPATH" in variables:
            variables["ASV_PYTHONPATH"] = variables["PYTHONPATH"]
        command = [sys.executable, "-m", module, *arguments]
        stdout, stderr = (
            None if is_shown else subprocess.PIPE for is_shown in (shown, shown or progress)
        )
        done = subprocess.run(
            command, cwd=self.folder, env=variables, stdout=stdout, stderr=stderr, text=True
        )
        output, errors = done.stdout or "", done.stderr or ""
        if done.returncode == CRASHED or (check and done.returncode):
            sys.exit(f"{module} {arguments[0]} failed:\n{output[-3000:]}{errors[-3000:]}")
        return output

    def timed(self, *command: str, check: bool = True, shown: bool = False) -> float:
        began = time.monotonic()
        self.execute(*command, check=check, shown=shown)
        return time.monotonic() - began

    def results(self, *options: str) -> list[dict[str, Any]]:
        output = self.execute("tunewatch", "run", "--json", *options)
        results: list[dict[str, Any]] = json.loads(output)["results"]
        return results


@contextlib.contextmanager
def scratch_project(files: Mapping[str, str], settings: Mapping[str, object]) -> Iterator[Scratch]:
    """Create a temporary repository with one commit."""
    conf = json.dumps({**_COMMON, "default_benchmark_timeout": 600, **settings})
    with tempfile.TemporaryDirectory() as name:
        subprocess.run(["git", "init", "--quiet", name], check=True)
        project = Scratch(Path(name))
        project.commit({"asv.conf.json": conf, "benchmarks/__init__.py": "", **files})
        yield project


def files_of(folder: Path, under: str) -> dict[str, str]:
    return {f"{under}/{file.name}": file.read_text() for file in folder.glob("*.py")}
