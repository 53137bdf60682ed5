"""An installation: an overlay with the wanted packages, and one commit of the project in it."""

import logging
import os
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from packaging.requirements import Requirement

from tunewatch.core.errors import Unreachable, UsageError
from tunewatch.core.secrets import without_credentials
from tunewatch.core.stack import TRACKED, canonical_name
from tunewatch.core.subject import Subject
from tunewatch.stacks.folders import content_key
from tunewatch.stacks.installer import InstallError
from tunewatch.stacks.overlay import Overlay
from tunewatch.stacks.pins import parse_matrix
from tunewatch.stacks.project_pins import Wanted, read_pins
from tunewatch.stacks.sides import Side, frozen, pinned_commit, pinned_version
from tunewatch.stacks.subjects import Subjects
from tunewatch.suite.build_commands import has_own_commands, install_commit
from tunewatch.suite.config import Config
from tunewatch.suite.matrix import ENVIRONMENT_TYPE, Cell

logger = logging.getLogger(__name__)


class Installation:
    """The packages of a cell of the matrix, with a side's pins in place of the cell's.

    `pins` were asked for. `all_pins` adds those that the project's own file has at the commit.
    """

    def __init__(self, config: Config, cell: Cell, side: Side) -> None:
        kept = {
            name: version
            for name, version in cell.requirements.items()
            if canonical_name(name.removeprefix("pip+").partition("[")[0]) not in side.pins
        }
        self.pins = self.all_pins = [*map(frozen, parse_matrix(kept)), *side.pins.values()]
        labels = {name: without_credentials(str(version)) for name, version in kept.items()}
        labels |= {name: _asv_label(pin) for name, pin in side.pins.items()}
        self.cell = replace(cell, requirements=labels)
        self.commit: str | None = None
        self.subject = Subject()
        self._config, self._cache = config, config.folder("env_dir")
        # A project's own commands install into the overlay, which then cannot be shared.
        variant = [sorted(labels.items()), sorted(cell.tagged_variables.items()), side.commit]
        self._variant = has_own_commands(config) and variant
        self.overlay = Overlay(self._cache / "overlays", config.root, self.pins, self._variant)
        suite = config.folder("benchmark_dir").name
        self._subjects = Subjects(config["project"], config.settings.subjects, suite)

    def create(self) -> None:
        self.overlay.create()
        (self._cache / ".gitignore").write_text("*\n")

    def install(self, commit: str | None) -> None:
        """Switch to a commit, or to the working tree. A commit that does not build is no error."""
        self.create()
        if commit is not None and commit == self.commit:
            return
        self.commit = None
        if self._config.settings.requirements:
            self._take_pins(commit, self._config.settings.requirements)
        if commit:
            self.subject = self._build(commit)
            if error := self.subject.build_error:
                logger.warning("Commit %s does not build: %s", commit[:8], error)
        elif root := self._config.working_tree:
            self.subject = self._subjects.of_working_tree(root / self._config["repo_subdir"])
        self.commit = commit

    def asv_variables(self) -> dict[str, str]:
        """Return the variables that asv promises to benchmarks and build commands."""
        variables = {
            "ASV": "true",
            "ASV_PROJECT": self._config["project"],
            "ASV_CONF_DIR": str(self._config.root),
            "ASV_ENV_NAME": self.cell.name,
            "ASV_ENV_DIR": str(self.overlay.folder),
            "ASV_ENV_TYPE": ENVIRONMENT_TYPE,
        }
        return variables | ({"ASV_COMMIT": self.commit} if self.commit else {})

    def variables(self, base: Mapping[str, str]) -> dict[str, str]:
        """Return the whole environment of a benchmark's process."""
        return self._in_overlay({**base, **self.cell.variables, **self.subject.environment()})

    def _in_overlay(self, base: Mapping[str, str]) -> dict[str, str]:
        variables = {**base, **self.asv_variables()}
        variables["PATH"] = os.pathsep.join([str(self.overlay.python.parent), base.get("PATH", "")])
        # The overlay has these paths already, behind its pins.
        variables.pop("PYTHONPATH", None)
        if asked := variables.pop("ASV_PYTHONPATH", None):
            variables["PYTHONPATH"] = asked
        return variables

    def _take_pins(self, commit: str | None, path: str) -> None:
        """Add the file's pins for the packages that have none. Old commits may lack the file."""
        config = self._config

        def read(name: str) -> bytes | None:
            if commit:
                return config.repository.read_file(commit, name)
            return file.read_bytes() if (file := config.folder("repo") / name).is_file() else None

        problem = None
        try:
            wanted = Wanted([], []) if commit and read(path) is None else read_pins(path, read)
        except ValueError as error:
            if commit is None:
                raise UsageError(f'{error}: mend it, or the "requirements" setting') from error
            wanted, problem = Wanted([], []), str(error)
        ours = set(map(canonical_name, [config["project"], *(pin.name for pin in self.pins)]))
        pins, constraints = (
            [frozen(pin) for pin in kind if canonical_name(pin.name) not in ours] for kind in wanted
        )
        self.all_pins = self.pins + pins
        self.overlay = Overlay(
            self._cache / "overlays", config.root, self.all_pins, self._variant, constraints
        )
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

    def _build(self, commit: str) -> Subject:
        config, subfolder = self._config, str(self._config["repo_subdir"])

        def checkout(path: Path) -> Path:
            if not config.repository.check_out(commit, path):
                raise InstallError("git cannot check it out with all of its code and submodules")
            return path / subfolder

        if not has_own_commands(config):
            key = content_key(commit, subfolder, sys.executable, sys.version)
            return self._subjects.of_commit(self._cache / "commits" / key, checkout, config.root)
        variables = self._in_overlay(os.environ | self.cell.build_variables)
        try:
            install_commit(config, checkout, variables | {"ASV_COMMIT": commit})
        except InstallError as error:
            return self._subjects.unbuilt(str(error))
        return self._subjects.in_folder(self.overlay.site_packages)


def _asv_label(pin: Requirement) -> str:
    """Return the pin in a form that can be part of a file's name."""
    return f"git.{pinned_commit(pin)[:12]}" if pin.url else pinned_version(pin)
