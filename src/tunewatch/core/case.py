"""A case: a benchmark with one value for each parameter."""

import ast
import math
import re
from dataclasses import dataclass, field

Value = str | int | float | bool | None


@dataclass(frozen=True)
class Case:
    benchmark: str
    params: dict[str, Value] = field(default_factory=dict)

    def __hash__(self) -> int:
        return hash((self.benchmark, frozenset(self.params.items())))

    def __str__(self) -> str:
        if not self.params:
            return self.benchmark
        values = ", ".join(f"{name}={value}" for name, value in self.params.items())
        return f"{self.benchmark}({values})"


def stored_value(text: str) -> Value:
    """Return the stored form of a parameter with this `repr`: a scalar, or else its text."""
    try:
        value = ast.literal_eval(text)
    except (ValueError, SyntaxError):
        # An object's address differs in every process, and would start a new series each time.
        return re.sub(r" at 0x[0-9a-f]+>$", ">", text)
    if isinstance(value, float):
        return value if math.isfinite(value) else text
    return value if isinstance(value, str | int | None) else text
