"""asv's environment type "overlay"."""

import difflib
import json
import os
import sys
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from asv import util
from asv.console import log
from asv.environment import Environment

from tunewatch.core.errors import UsageError
from tunewatch.core.settings import Settings
from tunewatch.core.subject import Subject
from tunewatch.stacks.folders import content_key
from tunewatch.stacks.overlay import Overlay
from tunewatch.stacks.pins import parse_matrix
from tunewatch.stacks.subjects import Subjects

_RUNNING = f"{sys.version_info.major}.{sys.version_info.minor}"
# asv's own defaults would reinstall every dependency, over the pins.
_BUILD = ["python -m pip wheel --no-deps -w {build_cache_dir} {build_dir}"]
_INSTALL = ["in-dir={env_dir} python -m pip install --no-deps --ignore-installed {wheel_file}"]


def settings_of(conf: Any) -> Settings:
    for key in ("project", "benchmark_dir", "env_dir", "results_dir"):
        if not (isinstance(value := getattr(conf, key), str) and value):
            raise UsageError(f"asv.conf.json: {key!r} must be a name, not {json.dumps(value)}")
    others = vars(conf).keys() - {"tunewatch"}
    if misspelt := difflib.get_close_matches("tunewatch", others, cutoff=0.75):
        raise UsageError(f'asv.conf.json: unknown key {misspelt[0]!r}: did you mean "tunewatch"?')
    return Settings.parse(getattr(conf, "tunewatch", None))


class OverlayEnvironment(Environment):
    tool_name = "overlay"

    def __init__(
        self,
        conf: Any,
        python: str,
        requirements: dict[str, str],
        tagged_env_vars: dict[tuple[str, str], str],
    ) -> None:
        if python != _RUNNING:
            raise UsageError(
                f"an overlay uses the running Python, {_RUNNING}, not {python}: "
                'remove "pythons" from asv.conf.json, or run asv under that Python'
            )
        self.pins = parse_matrix(requirements)
        self.subject = Subject()
        self.first_failure: str | None = None
        self._root = Path(conf.env_dir).absolute()
        # A project's own commands install into the overlay, which then cannot be shared.
        self._own_commands = conf.build_command is not None or conf.install_command is not None
        variant = [sorted(requirements.items()), sorted(tagged_env_vars.items())]
        self.overlay = Overlay(self._root / "overlays", self.pins, self._own_commands and variant)
        self._subjects = Subjects(
            conf.project, settings_of(conf).subjects, Path(conf.benchmark_dir).name
        )
        self._commit: str | None = None
        try:
            super().__init__(conf, python, requirements, tagged_env_vars)
        except tomllib.TOMLDecodeError as error:
            raise UsageError(f"pyproject.toml, which asv reads, is not valid: {error}") from error
        self._build_command = _BUILD if conf.build_command is None else conf.build_command
        self._install_command = _INSTALL if conf.install_command is None else conf.install_command

    @property
    def dir_name(self) -> str:
        return str(self.overlay.folder.relative_to(self._root))

    @property
    def installed_commit_hash(self) -> str | None:
        return self._commit

    def create(self) -> None:
        self.overlay.create()
        (self._root / ".gitignore").write_text("*\n")

    def install_project(self, conf: Any, repo: Any, commit_hash: str | None) -> None:
        """Choose the commit, or with None the working tree. One that does not build is no error."""
        if commit_hash is None:
            local = Path(conf.repo, conf.repo_subdir).absolute() if conf.repo else None
            self.subject = self._subjects.of_working_tree(local) if local else Subject()
        elif commit_hash != self._commit:
            self.subject = self._build(conf, repo, commit_hash)
            if error := self.subject.build_error:
                log.warning(f"Commit {commit_hash[:8]} does not build: {error}")
        self._commit = commit_hash
        self._set_commit_hash(commit_hash)

    def variables(self, base: Mapping[str, str]) -> dict[str, str]:
        """The environment variables of a process in the overlay, as asv would set them."""
        variables = {**base, **self.env_vars, **self._global_env_vars, **self.subject.environment()}
        variables["PATH"] = os.pathsep.join([str(self.overlay.python.parent), base.get("PATH", "")])
        # The overlay has these paths already, behind its pins.
        variables.pop("PYTHONPATH", None)
        if asked := variables.pop("ASV_PYTHONPATH", None):
            variables["PYTHONPATH"] = asked
        return variables

    def run(self, args: list[str], **options: Any) -> Any:
        options["env"] = self.variables(options.get("env", os.environ))
        options.setdefault("timeout", self._install_timeout)
        try:
            return util.check_output([str(self.overlay.python), *args], **options)
        except util.ProcessError as error:
            self.first_failure = self.first_failure or error.stderr or ""
            raise

    def _build(self, conf: Any, repo: Any, commit: str) -> Subject:
        def checkout(path: Path) -> Path:
            repo.checkout(str(path), commit)
            return path / str(conf.repo_subdir)

        try:
            if self._own_commands:
                super().install_project(conf, repo, commit)
                return self._subjects.in_folder(self.overlay.site_packages)
            key = content_key(commit, conf.repo_subdir, sys.executable, sys.version)
            return self._subjects.of_commit(self._root / "commits" / key, checkout)
        except util.ProcessError as error:
            said = (error.stderr or error.stdout or "").strip().splitlines()
            return self._subjects.unbuilt(said[-1] if said else str(error))
