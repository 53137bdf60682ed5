"""asv's environment type "overlay"."""

import os
import tomllib
from typing import Any

from asv import util
from asv.environment import Environment

from tunewatch.asv.conf import config_of
from tunewatch.core.errors import UsageError
from tunewatch.runners.installation import Installation
from tunewatch.stacks.sides import Side
from tunewatch.suite.matrix import ENVIRONMENT_TYPE, Cell


class OverlayEnvironment(Environment):
    """An asv environment that is backed by an `Installation`."""

    tool_name = ENVIRONMENT_TYPE

    def __init__(
        self,
        conf: Any,
        python: str,
        requirements: dict[str, str],
        tagged_env_vars: dict[tuple[str, str], str],
    ) -> None:
        self.cell = Cell(python, requirements, tagged_env_vars)
        self.installation = Installation(config_of(conf), self.cell, Side())
        try:
            super().__init__(conf, python, self.installation.cell.requirements, tagged_env_vars)
        except tomllib.TOMLDecodeError as error:
            raise UsageError(f"pyproject.toml, which asv reads, is not valid: {error}") from error

    @property
    def name(self) -> str:
        return self.installation.cell.name

    @property
    def dir_name(self) -> str:
        return f"overlays/{self.installation.overlay.folder.name}"

    @property
    def installed_commit_hash(self) -> str | None:
        return self.installation.commit

    def create(self) -> None:
        self.installation.create()

    def install_project(self, conf: Any, repo: Any, commit_hash: str | None) -> None:
        self.installation.install(commit_hash)

    def run(self, args: list[str], **options: Any) -> Any:
        options["env"] = self.installation.variables(options.get("env", os.environ))
        options.setdefault("timeout", self._install_timeout)
        return util.check_output([str(self.installation.overlay.python), *args], **options)
