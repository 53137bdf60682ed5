"""An overlay: the running interpreter's packages, with a few replaced."""

import contextlib
import json
import site
import sys
import sysconfig
import venv
from collections.abc import Sequence
from pathlib import Path

from packaging.requirements import Requirement

from tunewatch.core.caching import per_command
from tunewatch.core.secrets import without_credentials
from tunewatch.core.stack import canonical_name, installed_version, top_level_modules
from tunewatch.stacks.base_paths import base_paths
from tunewatch.stacks.folders import build_once, content_key
from tunewatch.stacks.installer import InstallError, install
from tunewatch.stacks.pins import is_installed
from tunewatch.stacks.resolver import resolve

_STARTUP = Path(__file__).with_name("overlay_startup.py")
_STARTUP_MODULE = "_tunewatch_overlay"


class Overlay:
    """An environment named after all that it is made from, so that a changed base gets a new one.

    If the pins cannot be installed, importing them in the overlay raises the reason.
    """

    def __init__(
        self,
        root: Path,
        project: Path,
        pins: Sequence[Requirement],
        variant: object = None,
        constraints: Sequence[Requirement] = (),
    ) -> None:
        """Name the overlay, which is kept in `root`. uv reads its settings in `project`."""
        self._root, self._project, self._variant = root.absolute(), project, variant
        self._pins, self._constraints = pins, constraints
        applying = [*pins, *(each for each in constraints if installed_version(each.name))]
        self._unmet = [pin for pin in applying if not is_installed(pin)]
        self._unavailable: dict[str, str] = {}
        wanted = sorted(map(str, [*pins, *constraints])) if self._unmet else []
        self.folder = self._folder_for(wanted)

    @property
    def python(self) -> Path:
        return self.folder / "bin" / "python"

    @property
    def site_packages(self) -> Path:
        return _site_packages(self.folder)

    @property
    def installed(self) -> list[str]:
        """The packages that differ from the running environment, once the overlay exists."""
        description = json.loads((self.site_packages / f"{_STARTUP_MODULE}.json").read_text())
        return list(description["installed"])

    @property
    def digest(self) -> str:
        """A digest that two overlays share only if all of their packages are equal."""
        return content_key(self.folder.name, self.installed)

    @property
    def problem(self) -> str | None:
        """The reason why the pins could not be installed, if they could not."""
        return next(iter(self._unavailable.values()), None)

    def create(self) -> None:
        try:
            build_once(self.folder, self._build)
        except InstallError as error:
            # The index is asked only now, as its client is slow to import.
            from tunewatch.stacks.releases import find_release

            for pin in self._unmet:
                for exact in (each.version for each in pin.specifier if each.operator == "=="):
                    find_release(canonical_name(pin.name), exact.removesuffix(".*"))
            names = without_credentials(", ".join(map(str, self._unmet[:5])))
            self.refuse([pin.name for pin in self._unmet], f"{names} cannot be installed: {error}")
        self.folder.touch()

    def refuse(self, packages: Sequence[str], reason: str) -> None:
        """Make this an overlay in which these packages do not import. The next run tries again."""
        self._unmet = []
        self._unavailable = {
            module: reason
            for package in packages
            for module in top_level_modules(package) or {canonical_name(package).replace("-", "_")}
        }
        self.folder = self._folder_for(sorted(self._unavailable.items()))
        build_once(self.folder, self._build)

    def _folder_for(self, contents: object) -> Path:
        made_from = (sys.executable, sys.version, _base(), _base_packages(), _STARTUP.read_text())
        return self._root / content_key(*made_from, contents, self._variant)

    def _build(self, folder: Path) -> None:
        venv.create(folder, symlinks=True)
        packages = _site_packages(folder)
        installed = [*map(without_credentials, self._install(packages))] if self._unmet else []
        description = _base() | {"installed": installed, "unavailable": self._unavailable}
        (packages / f"{_STARTUP_MODULE}.py").write_text(_STARTUP.read_text())
        (packages / f"{_STARTUP_MODULE}.json").write_text(json.dumps(description))
        (packages / f"{_STARTUP_MODULE}.pth").write_text(
            f"import {_STARTUP_MODULE}; {_STARTUP_MODULE}.start()\n"
        )

    def _install(self, target: Path) -> list[str]:
        def attempt(*options: str) -> list[str]:
            options = (f"--directory={self._project}", *options)
            if exact := resolve(self._pins, self._constraints, *options):
                install(exact, target, *options)
            return exact

        # The installed build tools are tried first, as they need no network.
        if any(pin.url for pin in self._unmet):
            with contextlib.suppress(InstallError):
                return attempt("--no-build-isolation")
        return attempt()


def _site_packages(folder: Path) -> Path:
    return Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))


def _base() -> dict[str, object]:
    return {
        "paths": base_paths(),
        "sites": [*site.getsitepackages(), site.getusersitepackages()],
        "instrument": str(Path(__file__).parents[2]),
    }


@per_command
def _base_packages() -> list[str]:
    """List the names of the metadata folders, which hold the versions."""
    return sorted(each.name for path in base_paths() for each in Path(path).glob("*.dist-info"))
