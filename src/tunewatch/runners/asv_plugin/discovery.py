"""asv's discovery of benchmarks, with errors that name their cause."""

import logging
import math
import re
from pathlib import Path
from typing import Any
from unittest import mock

from asv import util
from asv.benchmarks import Benchmarks
from asv.console import log

from tunewatch.core.errors import UsageError, compile_pattern, suggest
from tunewatch.runners.asv_plugin.environment import OverlayEnvironment
from tunewatch.runners.asv_plugin.suite import cases_of
from tunewatch.suite.overrides import MAX_CASES

_asv_discover, _asv_init = Benchmarks.discover, Benchmarks.__init__


def discover(
    conf: Any, repo: Any, envs: list[Any], commits: list[Any], patterns: list[str], **more: Any
) -> Any:
    for pattern in patterns:
        compile_pattern(pattern)
    if not Path(conf.benchmark_dir, "__init__.py").is_file():
        raise UsageError(
            f"{conf.benchmark_dir} is not a package: give it an __init__.py, "
            'or correct "benchmark_dir" in asv.conf.json'
        )
    if more.get("check") or not all(isinstance(env, OverlayEnvironment) for env in envs):
        benchmarks = _asv_discover(conf, repo, envs, commits, patterns, **more)
    else:
        try:
            # asv would print the whole traceback once for each commit that it tries.
            with (
                log.set_level(logging.CRITICAL),
                mock.patch.object(Benchmarks, "__init__", _init_if_few),
            ):
                benchmarks = _asv_discover(conf, repo, envs, commits, patterns)
        except util.UserError as error:
            if envs[0].first_failure is None or str(error) == "Interrupted.":
                raise
            raise UsageError(_why_unimportable(conf, envs[0].first_failure)) from error
    if patterns != ["just-discover"]:
        _require_matches(benchmarks, patterns)
    return benchmarks


def _init_if_few(benchmarks: Any, conf: Any, methods: Any, regex: Any = None) -> None:
    """Before asv spells every case out."""
    methods = list(methods)
    for method in methods:
        if (count := math.prod(map(len, method["params"]))) > MAX_CASES:
            raise UsageError(
                f"{method['name'].rpartition('.')[0]} declares {count:,} cases, over the limit of "
                f"{MAX_CASES:,}: shorten its lists"
            )
    _asv_init(benchmarks, conf, methods, regex)


def _why_unimportable(conf: Any, traceback: str) -> str:
    folder = re.escape(str(Path(conf.benchmark_dir).absolute()))
    places = re.findall(rf'File "{folder}/(.+?)", line (\d+)', traceback)
    where = "{}, line {}".format(*places[-1]) if places else conf.benchmark_dir
    cause = (traceback.strip() or "it crashed").splitlines()[-1]
    return f"{where} does not import ({cause}): mend it, and keep heavy imports inside `build`"


def _require_matches(benchmarks: Any, patterns: list[str]) -> None:
    """Each pattern must match: a misspelt one among several would silently measure less."""
    known = list(benchmarks._all_benchmarks.values())
    if not known:
        raise UsageError(f"there are no benchmarks in {benchmarks.benchmark_dir}: add a class")
    for pattern in patterns:
        if not Benchmarks(benchmarks._conf, known, regex=pattern):
            owners = sorted({cases[0].benchmark for method in known if (cases := cases_of(method))})
            raise UsageError(
                f"no benchmark matches {pattern!r}: {suggest(pattern, owners)} "
                "(`tunewatch list` shows every case)"
            )
