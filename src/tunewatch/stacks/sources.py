"""Find the package sources: pip's configuration, which uv does not read, and uv's variables."""

import ast
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tunewatch.core.caching import per_command

_VARIABLES = (
    ("index-url", "UV_INDEX_URL", ""),
    ("extra-index-url", "UV_EXTRA_INDEX_URL", " "),
    ("find-links", "UV_FIND_LINKS", ","),
    ("constraint", "UV_CONSTRAINT", " "),
    ("trusted-host", "UV_INSECURE_HOST", " "),
    ("cert", "SSL_CERT_FILE", " "),
)


@dataclass(frozen=True)
class Sources:
    """The package sources as uv's variables, since anyone can read a command line."""

    variables: dict[str, str]
    no_index: bool

    @property
    def indexes(self) -> list[str | None]:
        """The addresses of the indexes. None stands for the default index."""
        if self.no_index:
            return []
        first = self.variables.get("UV_DEFAULT_INDEX") or self.variables.get("UV_INDEX_URL")
        others = [each for name in ("UV_INDEX", "UV_EXTRA_INDEX_URL") for each in self.listed(name)]
        # uv lets an index have a name, as in "mirror=https://...".
        return [each and re.sub(r"^[\w-]+=", "", each) for each in (first, *others)]

    @property
    def find_links(self) -> list[str]:
        return [each for each in self.variables.get("UV_FIND_LINKS", "").split(",") if each]

    def listed(self, variable: str) -> list[str]:
        return self.variables.get(variable, "").split()


@per_command
def user_sources() -> Sources:
    command = [sys.executable, "-P", "-m", "pip", "config", "list"]
    listing = subprocess.run(command, capture_output=True, text=True).stdout
    pip: dict[str, str] = {}
    for section in ("global", "install", ":env:"):
        for key, value in re.findall(rf"^{section}\.([\w-]+)=(['\"].*)$", listing, re.MULTILINE):
            pip[key] = ast.literal_eval(value)
    variables = {
        variable: separator.join(pip[key].split())
        for key, variable, separator in _VARIABLES
        if pip.get(key)
    }
    if "UV_EXTRA_INDEX_URL" in variables:
        # pip looks in every index, where uv stops at the first that knows the name.
        variables["UV_INDEX_STRATEGY"] = "unsafe-best-match"
    no_index = pip.get("no-index", "").lower() in ("1", "true", "yes", "on", "y", "t")
    # uv's own variables win over what pip's configuration implies.
    variables |= os.environ
    # pip reads these from the current folder, and uv runs in the project's.
    for name, separator in (("UV_FIND_LINKS", ","), ("UV_CONSTRAINT", " ")):
        if name in variables:
            variables[name] = separator.join(map(_absolute, variables[name].split(separator)))
    return Sources(variables, no_index)


def _absolute(place: str) -> str:
    return str(Path(place).absolute()) if place and Path(place).exists() else place
