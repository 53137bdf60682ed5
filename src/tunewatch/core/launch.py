"""A user's training command, and the plan for one watched run of it."""

import hashlib
import itertools
import json
import os
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from operator import attrgetter
from pathlib import Path, PurePath
from typing import Any, Literal, Self

from tunewatch.core.atomic import write_atomically
from tunewatch.core.case import Case
from tunewatch.core.errors import UsageError
from tunewatch.core.public_command import public_words

DEFAULT_STEPS = 8
MAX_STEPS = 1000
DEFAULT_TIMEOUT = 600.0
# This many bytes are read from the end of a run's output.
OUTPUT_LIMIT = 20_000
# A run waits for its turn after each step, and at this turn before it builds its first model.
BEFORE_THE_MODEL = 0
# After starting or stopping the profiler, a run waits at its step's number plus this.
WITH_THE_PROFILER = 0.5
PLAN_VARIABLE = "TUNEWATCH_PLAN"
# A side's settings with this prefix are for transformers' Trainer.
OF_TRAINER = "trainer."
PYTHON_NAME = re.compile(r"python[\d.]*")
SCRIPT_SUFFIXES = (".py", ".sh", ".ipynb")
PLACEHOLDER = re.compile(r"(?<!\$)\{([\w.-]+)\}", re.ASCII)
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=.*", re.ASCII | re.DOTALL)
_WITHOUT_VALUE = re.compile(r"([\w.+-]+=)?")

# This maps a parameter's name to the seed, mean and deviation of its starting values.
Starts = dict[str, tuple[int, float, float]]


@dataclass(frozen=True)
class Launch:
    """A command that trains, the folder that it runs from, and how many steps are watched."""

    command: tuple[str, ...]
    folder: str
    steps: int = DEFAULT_STEPS

    def __post_init__(self) -> None:
        if type(self.steps) is not int or not 1 <= self.steps <= MAX_STEPS:
            raise UsageError(
                f"steps must be a whole number from 1 to {MAX_STEPS}, not {self.steps!r}"
            )
        if not (self.command and self.command[0]) or "\0" in "".join(self.command):
            raise UsageError(
                "the command is empty or not text: write it as in -- train.py --lr 1e-4"
            )

        if not self.words:
            raise UsageError("the command only sets variables: add the script, as in train.py")

    @property
    def words(self) -> tuple[str, ...]:
        """The command without the variables that it begins with."""
        return self.command[len(self._assignments) :]

    @property
    def variables(self) -> dict[str, str]:
        return dict(word.split("=", 1) for word in self._assignments if word != "env")

    @property
    def _assignments(self) -> list[str]:
        """The leading words of the command that only set variables, including any `env`."""
        if self.command[0] != "env":
            return [*itertools.takewhile(_ASSIGNMENT.fullmatch, self.command)]
        assignments = [*itertools.takewhile(_ASSIGNMENT.fullmatch, self.command[1:])]
        return ["env", *assignments] if assignments else []

    @property
    def placeholders(self) -> list[str]:
        return [name for word in self.command for name in PLACEHOLDER.findall(word)]

    def filled(self, settings: Mapping[str, str]) -> Self:
        """Fill in the placeholders that have a value. Other braces stay as they are."""
        words = []
        for word in self.command:
            text = PLACEHOLDER.sub(lambda found: settings.get(found[1], found[0]), word)
            if PLACEHOLDER.fullmatch(word) and text.startswith("-") and " " in text:
                words += _split_options(text)
            elif text == word or not _WITHOUT_VALUE.fullmatch(text):
                words.append(text)
        return replace(self, command=tuple(words))

    @property
    def case(self) -> Case:
        """The case for a command given on the command line. The case is named after the script.

        If there is more to the command than the script, the whole `command` is its parameter.
        """
        words = public_words(self.command)
        name = _script_name(words[len(self._assignments) :])
        plain = words[1:] if PYTHON_NAME.fullmatch(PurePath(words[0]).name) else words
        return Case(name, {} if plain == [name] else {"command": shlex.join(words)})

    @property
    def version(self) -> str:
        return hashlib.sha256(f"{self.case} {self.steps}".encode()).hexdigest()[:12]


class Extent(StrEnum):
    """How far a run goes: to its last watched step, some timed steps further, or its last line."""

    WATCHED = "watched"
    TIMED = "timed"
    END = "end"


class Draw(StrEnum):
    """The kinds of random draw in a run.

    `DATA` is the draw of synthetic samples. `ROUTING` of tokens to experts is not random, but is
    treated alike, as rounding decides it where two scores are close.
    """

    START = "start"
    ORDER = "order"
    DATA = "data"
    DROPOUT = "dropout"
    TOKENS = "tokens"
    ROUTING = "routing"


@dataclass
class Plan:
    """The instructions for every process of one run. They may change until the model is built.

    case: the name of the script's case, which both sides share.
    traced: the later of the two steps that the profiler records, or 0 for none.
    with_operators: whether the profiler records that step's operators, which give its FLOPs.
    nudge: the share by which the embeddings are disturbed, to measure the noise floor.
    equalised: the draws that are made the same on both sides.
    draws_by_rank: whether equal draws still differ from rank to rank.
    redrawn: the parameters that get new starting values.
    sampled: the tokens that each rank is given, call by call, instead of sampling its own.
    trials: each rank's instructions for a trial of its modules.
    trainer_settings: a side's settings for the Trainer, or None if the run is to wait for them.
    longest_samples: whether the batches are filled with the dataset's longest samples.
    spells_tokens: whether the samples' tokens are decoded to text.
    followed_files: the files whose executed lines are reported.
    cuts_early_evaluations: whether evaluations are shortened even before the training is.
    starts_together: whether both sides build their models and take their first steps at once.
    profile: what to list for the last traced step, instead of counting it.
    """

    steps: int
    case: str = ""
    traced: int = 0
    with_operators: bool = True
    nudge: float = 0.0
    equalised: list[Draw] = field(default_factory=list)
    draws_by_rank: bool = False
    redrawn: Starts = field(default_factory=dict)
    sampled: list[list[Any]] = field(default_factory=list)
    trials: list[dict[str, Any]] = field(default_factory=list)
    trainer_settings: dict[str, Any] | None = field(default_factory=dict)
    longest_samples: bool = False
    spells_tokens: bool = False
    followed_files: list[str] = field(default_factory=list)
    extent: Extent = Extent.WATCHED
    cuts_early_evaluations: bool = True
    starts_together: bool = False
    profile: Literal["operators", "allocations"] | None = None
    device: str = "cpu"
    packages: list[str] = field(default_factory=list)
    scratch: str = ""

    def can_become(self, other: "Plan") -> bool:
        """Say whether the plans agree in all that acts before the model is built."""
        early = attrgetter("equalised", "draws_by_rank", "followed_files", "profile")
        has_other_settings = self.trainer_settings not in (None, other.trainer_settings)
        return early(self) == early(other) and not has_other_settings

    def save(self) -> str:
        """Write the plan to its scratch folder, and return the file's path."""
        file = Path(self.scratch, "plan.json")
        write_atomically(file, json.dumps(asdict(self)).encode())
        return str(file)

    @classmethod
    def of_this_process(cls) -> Self:
        return cls(**json.loads(Path(os.environ[PLAN_VARIABLE]).read_bytes()))

    def refresh(self) -> None:
        vars(self).update(vars(self.of_this_process()))


@dataclass
class Reply:
    """What a waiting run is told when it may go on.

    stops_spinning: whether the run's idle threads are to sleep from now on.
    fitting_steps: the number of steps up to which a training runs whole, once that is decided.
    files: the written files that the run is to sketch, if it has asked for them.
    """

    stops_spinning: bool = False
    fitting_steps: int | None = None
    files: list[str] = field(default_factory=list)


def in_any_environment(command: Sequence[str], folder: str) -> list[str]:
    """Drop the path of a program in the running environment, so that each side runs its own."""
    program = Path(folder, command[0])
    is_ours = program.parent.resolve() == Path(sys.executable).parent.resolve()
    if "/" not in command[0] or not is_ours or program.suffix in SCRIPT_SUFFIXES:
        return list(command)
    return [program.name, *command[1:]]


def _split_options(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise UsageError("a side's options have a stray quote: remove it") from error


def _script_name(words: list[str]) -> str:
    for word, following in zip(words, [*words[1:], ""], strict=True):
        if word.endswith(SCRIPT_SUFFIXES) and not word.startswith("-"):
            return word
        if word in ("-m", "--module") and following:
            return following
    program, first = PurePath(words[0]).name, "".join(words[1:2])
    return f"{program} {first}" if first.isidentifier() else program
