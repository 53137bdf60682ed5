"""An overlay: the running interpreter's packages, with a few replaced."""

import json
import site
import sys
import sysconfig
import venv
from pathlib import Path

from packaging.requirements import Requirement

from tunewatch.core.errors import UsageError
from tunewatch.stacks.folders import build_once, content_key
from tunewatch.stacks.installer import InstallError, install
from tunewatch.stacks.pins import is_installed

_STARTUP = Path(__file__).with_name("overlay_startup.py")
_STARTUP_MODULE = "_tunewatch_overlay"


class Overlay:
    """Named after all that it is made from, so a changed base gets a new one."""

    def __init__(self, root: Path, pins: list[Requirement], variant: object = None) -> None:
        self._to_install = [str(pin) for pin in pins if not is_installed(pin)]
        self._base = {
            "paths": _base_paths(),
            "sites": [*site.getsitepackages(), site.getusersitepackages()],
            "instrument": str(Path(__file__).parents[2]),
        }
        made_from = (sys.executable, sys.version, self._base, _STARTUP.read_text())
        self.folder = root.absolute() / content_key(*made_from, self._to_install, variant)

    @property
    def python(self) -> Path:
        return self.folder / "bin" / "python"

    @property
    def site_packages(self) -> Path:
        return _site_packages(self.folder)

    def create(self) -> None:
        build_once(self.folder, self._build)

    def _build(self, folder: Path) -> None:
        venv.create(folder, symlinks=True)
        packages = _site_packages(folder)
        if self._to_install:
            try:
                install(self._to_install, packages)
            except InstallError as error:
                raise UsageError(
                    f"cannot install {', '.join(self._to_install)} ({error}): "
                    'check "matrix" in asv.conf.json'
                ) from error
        (packages / f"{_STARTUP_MODULE}.py").write_text(_STARTUP.read_text())
        (packages / f"{_STARTUP_MODULE}.json").write_text(json.dumps(self._base))
        (packages / f"{_STARTUP_MODULE}.pth").write_text(
            f"import {_STARTUP_MODULE}; {_STARTUP_MODULE}.start()\n"
        )


def _site_packages(folder: Path) -> Path:
    return Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))


def _base_paths() -> list[str]:
    """From `sys.path`, since asv drops PYTHONPATH; without the folder of the running script."""
    paths = sys.path if sys.flags.safe_path else sys.path[1:]
    return list(dict.fromkeys(str(Path(path).absolute()) for path in paths if Path(path).exists()))
