"""Find the folders in which the running environment keeps its packages."""

import json
import subprocess
import sys
from pathlib import Path

from tunewatch.core.caching import per_command


@per_command
def base_paths() -> list[str]:
    """Return `sys.path` without the folders that a script, a notebook or pytest has added."""
    command = [sys.executable, "-P", "-c", "import json, sys; print(json.dumps(sys.path))"]
    at_start = json.loads(subprocess.check_output(command).splitlines()[-1])
    paths = (Path(path) for path in at_start if path in sys.path)
    return list(dict.fromkeys(str(path.absolute()) for path in paths if path.exists()))
