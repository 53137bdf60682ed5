"""asv's environment type "overlay"."""

import difflib
import functools
import json
import os
import sys
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from asv import util
from asv.build_cache import BuildCache
from asv.console import log
from asv.environment import Environment, get_env_name
from asv.repo import get_repo
from packaging.requirements import Requirement

from tunewatch.core.errors import UsageError
from tunewatch.core.secrets import scrubbed, without_credentials
from tunewatch.core.settings import Settings
from tunewatch.core.stack import TRACKED, canonical_name
from tunewatch.core.subject import Subject
from tunewatch.runners import git
from tunewatch.stacks.folders import content_key
from tunewatch.stacks.overlay import Overlay
from tunewatch.stacks.pins import parse_matrix
from tunewatch.stacks.project_pins import Wanted, read_pins
from tunewatch.stacks.sides import Side, frozen, pinned_commit
from tunewatch.stacks.sources import Unreachable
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


@functools.cache
def repo_of(conf: Any) -> Any:
    """asv's object fetches a remote once, so a command that keeps it sees one state of that."""
    return get_repo(conf)


def use_overlays(conf: Any) -> None:
    """Whatever environments and Pythons the configuration names."""
    conf.environment_type, conf.pythons = OverlayEnvironment.tool_name, [_RUNNING]


def _asv_label(pin: Requirement) -> str:
    """It becomes part of a file's name."""
    if pin.url:
        return f"git.{pinned_commit(pin)[:12]}"
    return str(pin.specifier).removeprefix("==")


class OverlayEnvironment(Environment):
    tool_name = "overlay"

    def __init__(
        self,
        conf: Any,
        python: str,
        requirements: dict[str, str],
        tagged_env_vars: dict[tuple[str, str], str],
        side: Side | None = None,
    ) -> None:
        """The pins of `side` replace those of `requirements`, which is a cell of the matrix."""
        if python != _RUNNING:
            raise UsageError(
                f"an overlay uses the running Python, {_RUNNING}, not {python}: "
                'remove "pythons" from asv.conf.json, or run asv under that Python'
            )
        replacing = side.pins if side else {}
        requirements = {
            name: version
            for name, version in requirements.items()
            if canonical_name(name.removeprefix("pip+").partition("[")[0]) not in replacing
        }
        self.pins = [*map(frozen, parse_matrix(requirements)), *replacing.values()]
        requirements = {name: without_credentials(str(each)) for name, each in requirements.items()}
        requirements |= {name: _asv_label(pin) for name, pin in replacing.items()}
        # With those of the project's own file, at the current commit.
        self.all_pins = self.pins
        settings = settings_of(conf)
        self._pins_file = settings.requirements
        self.subject = Subject()
        self.first_failure: str | None = None
        self._root = Path(conf.env_dir).absolute()
        # A project's own commands install into the overlay, which then cannot be shared.
        self._own_commands = conf.build_command is not None or conf.install_command is not None
        variant = [
            sorted(requirements.items()),
            sorted(tagged_env_vars.items()),
            side and side.commit,
        ]
        self._variant = self._own_commands and variant
        self.overlay = Overlay(self._root / "overlays", self.pins, self._variant)
        self._subjects = Subjects(conf.project, settings.subjects, Path(conf.benchmark_dir).name)
        self._conf = conf
        self._commit: str | None = None
        try:
            super().__init__(conf, python, requirements, tagged_env_vars)
        except tomllib.TOMLDecodeError as error:
            raise UsageError(f"pyproject.toml, which asv reads, is not valid: {error}") from error
        self._build_command = _BUILD if conf.build_command is None else conf.build_command
        self._install_command = _INSTALL if conf.install_command is None else conf.install_command

    @property
    def name(self) -> str:
        """It names result files, and has the matrix's variables in it."""
        variables = {name: value for (_, name), value in self._tagged_env_vars.items()}
        plain = {key: scrubbed(value, variables) for key, value in self._tagged_env_vars.items()}
        return str(get_env_name(self.tool_name, self._python, self._requirements, plain))

    @property
    def dir_name(self) -> str:
        return str(self.overlay.folder.relative_to(self._root))

    @property
    def installed_commit_hash(self) -> str | None:
        return self._commit

    def create(self) -> None:
        self.overlay.create()
        # asv has derived these from `dir_name`, but the overlay may have become another.
        self._path = self._global_env_vars["ASV_ENV_DIR"] = str(self.overlay.folder)
        self._build_root = str(self.overlay.folder / "project")
        self._cache = BuildCache(self._conf, self._path)
        (self._root / ".gitignore").write_text("*\n")

    def install_project(self, conf: Any, repo: Any, commit_hash: str | None) -> None:
        """Choose the commit, or with None the working tree. One that does not build is no error."""
        if self._pins_file and (commit_hash is None or commit_hash != self._commit):
            self._take_pins(conf, repo, commit_hash, self._pins_file)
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

    def _take_pins(self, conf: Any, repo: Any, commit: str | None, path: str) -> None:
        """Our own pins win over the file's. A commit from before the file has none."""

        def read(name: str) -> bytes | None:
            if commit:
                return git.read_file(Path(repo._path), commit, name)
            return file.read_bytes() if (file := Path(conf.repo, name)).is_file() else None

        problem = None
        try:
            wanted = Wanted([], []) if commit and read(path) is None else read_pins(path, read)
        except ValueError as error:
            if commit is None:
                raise UsageError(f'{error}: mend it, or the "requirements" setting') from error
            wanted, problem = Wanted([], []), str(error)
        ours = {canonical_name(name) for name in (conf.project, *(pin.name for pin in self.pins))}
        pins, constraints = (
            [frozen(pin) for pin in each if canonical_name(pin.name) not in ours] for each in wanted
        )
        self.all_pins = self.pins + pins
        self.overlay = Overlay(self._root / "overlays", self.all_pins, self._variant, constraints)
        try:
            self.create()
        except UsageError as error:
            # A release that an old commit pins may be gone, and the run must go on.
            if commit is None or isinstance(error, Unreachable):
                raise
            problem = f"{path}: {error}"
        if problem:
            self.overlay.refuse([*TRACKED, *(pin.name for pin in pins)], problem)
            self.create()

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
