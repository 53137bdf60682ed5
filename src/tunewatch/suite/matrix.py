"""The combinations of versions and variables that the configuration's `matrix` lists."""

from dataclasses import dataclass, field
from types import SimpleNamespace

from asv import environment

from tunewatch.core.errors import UsageError
from tunewatch.core.secrets import masked_variables
from tunewatch.suite.config import RUNNING_PYTHON, Config
from tunewatch.suite.errors import as_usage_errors

ENVIRONMENT_TYPE = "overlay"


@dataclass(frozen=True)
class Cell:
    """One combination of the matrix. asv tags each variable with "build" or "nobuild"."""

    python: str = RUNNING_PYTHON
    requirements: dict[str, str] = field(default_factory=dict)
    tagged_variables: dict[tuple[str, str], str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.python != RUNNING_PYTHON:
            raise UsageError(
                f"an overlay uses the running Python, {RUNNING_PYTHON}, not {self.python}: "
                'remove "pythons" from asv.conf.json, or run asv under that Python'
            )

    @property
    def variables(self) -> dict[str, str]:
        return {name: value for (_, name), value in self.tagged_variables.items()}

    @property
    def build_variables(self) -> dict[str, str]:
        tagged = self.tagged_variables.items()
        return {name: value for (tag, name), value in tagged if tag == "build"}

    @property
    def name(self) -> str:
        """asv's name for the environment. It goes into file names, so secrets are masked."""
        shown = masked_variables(self.variables)
        masked = {(tag, name): shown[name] for tag, name in self.tagged_variables}
        name = environment.get_env_name(ENVIRONMENT_TYPE, self.python, self.requirements, masked)
        return str(name)


def cells_of(config: Config) -> list[Cell]:
    rules = SimpleNamespace(**{key: config[key] for key in ("matrix", "exclude", "include")})
    pythons = [RUNNING_PYTHON] if config.settings.always_overlay else config["pythons"]
    with as_usage_errors():
        combinations = list(environment.iter_matrix(ENVIRONMENT_TYPE, pythons, rules))
    if not combinations:
        raise UsageError('asv.conf.json: "exclude" leaves nothing of "matrix": loosen it')
    return [Cell(*environment._parse_matrix_entries(entries)) for entries in combinations]
