"""Keep credentials out of records, logs and the site."""

import os
import re
from collections.abc import Mapping, Sequence
from itertools import pairwise

MASK = "***"
_IN_ADDRESS = re.compile(r"(?<=://)[^/\s\"']+(?=@)")
_IN_QUERY = re.compile(r"([?&][\w-]*(?:token|key|signature|password)=)[^&\s\"'\\]+", re.IGNORECASE)
_OF_INDEX = re.compile(r"(?<!git\+)(https?://[^/\s]+)(/[^\s\"'`),]+)")
_PACKAGE_FILE = re.compile(r"[^?]+\.(whl|tar\.gz|zip|git)\b")
_SECRET_NAME = re.compile(
    r"(^|_)(TOKEN|SECRET|WEBHOOK|PASSWORD|PASSWD|CREDENTIALS?|(API|ACCESS|PRIVATE)_?KEY)(_|$)",
    re.IGNORECASE,
)
_SECRET_OPTION = re.compile(
    r"(?<![a-z])(token|secret|password|passwd|pwd|key|apikey|auth|credentials?)$", re.IGNORECASE
)
# These are a tokenizer's special tokens, and the names of a data set's columns.
_INNOCENT_OPTION = re.compile(
    r"(?<![a-z])((bos|eos|pad|unk|sep|cls|mask|stop|image)[-_]token|(text|label|input)[-_]key)$"
)
_KNOWN_TOKEN = re.compile(r"\b(hf_|ghp_|github_pat_|sk-|wandb_v1_)[\w-]{20,}")
_ASSIGNMENT = re.compile(r"""([\w.-]+)["']?\s*(?:=|:\s*(?=["']))["']?([^\s"',]+)""")
_HARMLESS = re.compile(r"[\d.]{0,12}|/.*|true|false|yes|no|on|off", re.IGNORECASE)
# A shorter value, such as "1", is a switch, and masking it would garble everything.
_SHORTEST = 8


def without_credentials(text: str) -> str:
    """Mask the passwords and tokens in any addresses that the text contains."""
    return _IN_QUERY.sub(rf"\1{MASK}", _IN_ADDRESS.sub(MASK, text))


def without_paths(text: str) -> str:
    """Mask the paths of an index's addresses too, which may hold a token. A file's name stays."""

    def shortened(address: re.Match[str]) -> str:
        name = address[2].rpartition("/")[2]
        return f"{address[1]}/{MASK}/{name if _PACKAGE_FILE.match(name) else ''}"

    return _OF_INDEX.sub(shortened, without_credentials(text))


def scrubbed(text: str, variables: Mapping[str, str] | None = None) -> str:
    """Mask credentials in addresses, and the values of secret variables here or in `variables`."""
    for name, value in [*os.environ.items(), *(variables or {}).items()]:
        if len(value) >= _SHORTEST and _is_secret(name, value):
            text = text.replace(value, MASK)
    return without_credentials(text)


def masked_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """Return the variables as they may be shown. A secret one is masked however short it is."""
    return {
        name: MASK if _is_secret(name, value) else scrubbed(value, variables)
        for name, value in variables.items()
    }


def secrets_in(words: Sequence[str]) -> set[str]:
    """Find the secrets in a command: the values of options such as `--hub_token`."""
    pairs = [(a, b) for a, b in pairwise(words) if _takes_value(a, b)]
    pairs += [found for word in words for found in _ASSIGNMENT.findall(word)]
    pairs += [(name, value) for name, _, value in (word.partition("=") for word in words) if value]
    # A word may itself be a command, as after `bash -c`.
    nested = [secrets_in(word.split()) for word in words if len(word.split()) > 1]
    named = {
        value
        for name, value in pairs
        if _SECRET_OPTION.search(name) and not _INNOCENT_OPTION.search(name)
    }
    known = {found[0] for word in words for found in _KNOWN_TOKEN.finditer(word)}
    switches = {value for value in named if value.lower() in ("true", "false", "none", "0", "1")}
    return (named - switches).union(known, *nested)


def masked(text: str, secrets: set[str]) -> str:
    """Mask these secrets too. A short one is masked only where it stands alone."""
    for secret in sorted(secrets, key=len, reverse=True):
        pattern = re.escape(secret)
        text = re.sub(pattern if len(secret) >= _SHORTEST else rf"\b{pattern}\b", MASK, text)
    return scrubbed(text)


def masked_words(words: Sequence[str]) -> list[str]:
    secrets = secrets_in(words)
    return [MASK if word in secrets else masked(word, secrets) for word in words]


def _is_secret(name: str, value: str) -> bool:
    return bool(_SECRET_NAME.search(name) and not _HARMLESS.fullmatch(value))


def _takes_value(option: str, following: str) -> bool:
    return option.startswith("-") and "=" not in option and not following.startswith("--")
