"""The subject: the project's own code, as one commit has it."""

import json
import os
from dataclasses import asdict, dataclass, field
from typing import Self

SUBJECT_VARIABLE = "TUNEWATCH_SUBJECT"


@dataclass(frozen=True)
class Subject:
    """The project's `packages`, which are imported from `folder` or not at all."""

    folder: str | None = None
    packages: list[str] = field(default_factory=list)
    build_error: str | None = None

    def environment(self) -> dict[str, str]:
        return {SUBJECT_VARIABLE: json.dumps(asdict(self))}

    @classmethod
    def of_this_process(cls) -> Self:
        return cls(**json.loads(os.environ.get(SUBJECT_VARIABLE, "{}")))

    def owns(self, module: str | None) -> bool:
        return (module or "").partition(".")[0] in self.packages
