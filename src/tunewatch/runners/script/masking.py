"""Keep the secrets of a script's command and variables out of what its run reports."""

from collections.abc import Mapping, Sequence
from typing import Any

from tunewatch.core.observation import UNSTORED
from tunewatch.core.public_command import without_unknown_values
from tunewatch.core.secrets import masked, scrubbed, secrets_in


class Masking:
    def __init__(self, command: Sequence[str], variables: Mapping[str, str]) -> None:
        self._command, self._variables = command, variables
        self._secrets = secrets_in(command)

    def masked(self, text: str) -> str:
        return masked(scrubbed(text, self._variables), self._secrets)

    def public(self, text: str) -> str:
        """Mask a text that goes into the history."""
        return without_unknown_values(self.masked(text), self._command)

    def mask_step(self, observed: dict[str, Any]) -> None:
        configurations = (observed["resolved"].get(name, {}) for name in ("trainer", "model"))
        self.drop_secrets(observed["logged"], *configurations)
        for trial in observed[UNSTORED]["trials"]:
            for line in trial.get("lines", ()):
                line[-1] = self.masked(line[-1])

    def drop_secrets(self, *named: dict[str, Any]) -> None:
        """Drop the figures and settings whose name or value contains a secret."""
        for own in named:
            texts = {name: f"{name} {value}" for name, value in own.items()}
            words = {word for text in texts.values() for word in text.split()}
            secret = {word for word in words if self.masked(word) != word}
            for name in [name for name, text in texts.items() if secret & {*text.split()}]:
                del own[name]
