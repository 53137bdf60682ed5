"""Keep credentials out of records, logs and the site."""

import os
import re
from collections.abc import Mapping

MASK = "***"
_IN_ADDRESS = re.compile(r"(?<=://)[^/\s\"']+(?=@)")
_IN_QUERY = re.compile(r"([?&][\w-]*(?:token|key|signature|password)=)[^&\s\"'\\]+", re.IGNORECASE)
_SECRET_NAME = re.compile(
    r"(^|_)(TOKEN|SECRET|PASSWORD|PASSWD|(API|ACCESS)_?KEY)(_|$)", re.IGNORECASE
)
_HARMLESS = re.compile(r"[\d.]+|/.*")
# A shorter value, such as "1", is a switch, and masking it would garble everything.
_SHORTEST = 8


def without_credentials(text: str) -> str:
    """Mask the passwords and tokens in any addresses that the text contains."""
    return _IN_QUERY.sub(rf"\1{MASK}", _IN_ADDRESS.sub(MASK, text))


def scrubbed(text: str, variables: Mapping[str, str] | None = None) -> str:
    """Mask credentials in addresses, and the values of secret variables here or in `variables`."""
    for name, value in [*os.environ.items(), *(variables or {}).items()]:
        if len(value) >= _SHORTEST and _SECRET_NAME.search(name) and not _HARMLESS.fullmatch(value):
            text = text.replace(value, MASK)
    return without_credentials(text)
