"""Keep credentials out of records, logs and the site."""

import functools
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

MASK = "***"
_IN_ADDRESS = re.compile(r"(?<=://)[^/\s\"']+(?=@)")
_IN_QUERY = re.compile(r"([?&][\w-]*(?:token|key|signature|password)=)[^&\s\"'\\]+", re.IGNORECASE)
_ADDRESS_WITH_PATH = re.compile(r"(?<!git\+)(https?://[^/\s]+)(/[^\s\"'`),]+)")
_PACKAGE_FILE = re.compile(r"[^?]+\.(whl|tar\.gz|zip|git)\b")
# A name is matched in small letters, with `_` between its words.
_SECRET_NAME = re.compile(
    r"(^|_)(secrets?|webhook|passw(or)?d|passphrase|credentials?|(api|access|private)_?key)(_|$)"
    r"|(token|password|secret|(^|_)(key|pass|pwd|pw|pat|auth|authorization|cookie|dsn))(_\d+)?$"
)
_TOKEN_VARIABLE = re.compile(r"(^|_)TOKEN_", re.IGNORECASE)
# These names only look secret: a tokenizer's special tokens, and a dataset's columns.
_INNOCENT_NAME = re.compile(
    r"(^|_)((bos|eos|eot|pad|unk|sep|cls|mask|stop|image|per)_token|(text|label|input)_key)$"
)
_KNOWN_SECRET = re.compile(
    r"\b(?:hf_|gh[pousr]_|github_pat_|glpat-|sk-|wandb_v1_|xox[a-z]-|AIza)[\w-]{20,}"
    r"|\b(?:AKIA|ASIA)[A-Z0-9]{16}\b|\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]+"
    r"|(?<=[Bb]earer )[\w.~+/=-]+|(?<=uthorization: Basic )[\w+/=]+"
    r"|(?<=PRIVATE KEY-----)[\w\s+/=\\]{16,}"
)
# This matches a name and its value in code, JSON, YAML, a shell, a list of pairs or a table.
_ASSIGNMENT = re.compile(
    r"""(?<![\w.-])([\w.-]{1,80})(?=(\\?["']?[ \t]{0,40}[=:][ \t]{0,40}|["'], |[ \t|│]{1,40})"""
    r"""(?:(?:Bearer|Basic|Token) )?(?:b?\\?(["'])(.{1,4000}?)\\?\3|([^\s"',]{1,4000})))"""
)
_SWITCH = re.compile(r"true|false|none|null|yes|no|on|off|0|1", re.IGNORECASE)
_FIGURE = re.compile(r"-?(\d{1,3}|\d+\.\d+(e[+-]?\d+)?)")
# A value is masked wherever it occurs from this length on. A shorter one may be an ordinary word.
_SHORTEST_SECRET = 8


def without_credentials(text: str) -> str:
    """Mask the passwords and tokens in any addresses that the text contains."""
    return _IN_QUERY.sub(rf"\1{MASK}", _IN_ADDRESS.sub(MASK, text))


def without_paths(text: str) -> str:
    """Mask credentials, and the path of each address, which may hold a token. File names stay."""

    def shortened(address: re.Match[str]) -> str:
        name = address[2].rpartition("/")[2]
        return f"{address[1]}/{MASK}/{name if _PACKAGE_FILE.match(name) else ''}"

    return _ADDRESS_WITH_PATH.sub(shortened, without_credentials(text))


def scrubbed(text: str, variables: Mapping[str, str] | None = None) -> str:
    """Mask credentials in addresses, and the values of secret variables here or in `variables`."""
    for name, value in [*os.environ.items(), *(variables or {}).items()]:
        if len(value) >= _SHORTEST_SECRET and _is_secret(name, value):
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
    pairs += [(name, value) for name, _, value in (word.partition("=") for word in words) if value]
    named = {
        value for name, value in pairs if _is_secret_name(name) and not _SWITCH.fullmatch(value)
    }
    # A word may itself be a command, as after `bash -c`.
    nested = [secrets_in(word.split()) for word in words if len(word.split()) > 1]
    return named.union(*map(_secrets_in_text, words), *nested)


def masked(text: str, secrets: Iterable[str] = ()) -> str:
    """Mask everything in a text that looks like a secret, and the given `secrets`."""
    return scrubbed(replaced(text, dict.fromkeys({*secrets, *_secrets_in_text(text)}, MASK)))


def replaced(text: str, stand_ins: Mapping[str, str]) -> str:
    """Replace each value by its stand-in. A short one is replaced only where it stands alone."""
    for value in sorted(stand_ins, key=len, reverse=True):
        if len(value) >= _SHORTEST_SECRET:
            text = text.replace(value, stand_ins[value])
        else:
            text = re.sub(rf"(?<!\w){re.escape(value)}(?!\w)", stand_ins[value], text)
    return text


def masked_words(words: Sequence[str]) -> list[str]:
    secrets = secrets_in(words)
    return [MASK if word in secrets else masked(word, secrets) for word in words]


def _takes_value(option: str, following: str) -> bool:
    return option.startswith("-") and "=" not in option and not following.startswith("--")


def _secrets_in_text(text: str) -> set[str]:
    found = set(_KNOWN_SECRET.findall(text))
    for name, separator, _, quoted, bare in _ASSIGNMENT.findall(text):
        value = quoted or bare.rstrip(")]};") or bare
        is_harmless = _SWITCH.fullmatch(value) or _FIGURE.fullmatch(value) or _is_path(value)
        if is_harmless or not _is_secret_name(name):
            continue
        # In prose, "key" is followed by an ordinary word, which must not be masked.
        is_assigned = quoted or "=" in separator or (":" in separator and name.lower() != "key")
        if is_assigned or (len(value) >= _SHORTEST_SECRET and not value.isalpha()):
            found.add(value)
    return found - {MASK}


@functools.lru_cache(maxsize=4096)
def _is_secret_name(name: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[^A-Za-z0-9]+", "_", name).lower()
    return bool(_SECRET_NAME.search(words) and not _INNOCENT_NAME.search(words))


def _is_secret(variable: str, value: str) -> bool:
    if not (_is_secret_name(variable) or _TOKEN_VARIABLE.search(variable)):
        return False
    return not (re.fullmatch(r"[\d.]{0,12}", value) or _SWITCH.fullmatch(value) or _is_path(value))


def _is_path(value: str) -> bool:
    """Tell a path from a secret that begins with a slash, as one in Base64 may."""
    return value.startswith("/") and os.path.exists("/".join(value.split("/")[:2]))  # noqa: PTH110
