"""The certificates with which the gateway reads the HTTPS requests of a run."""

import functools
import os
import ssl
from collections.abc import Mapping
from pathlib import Path

import certifi
import trustme

# Each of these names the file of authorities for some clients.
_TRUST_VARIABLES = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "AWS_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "HTTPLIB2_CA_CERTS",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "NODE_EXTRA_CA_CERTS",
    "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE",
    "PIP_CERT",
)


class Certificates:
    """An authority that exists for one command, and that only its runs trust."""

    def __init__(self, folder: Path, variables: Mapping[str, str]) -> None:
        self._trusted, self._untrusted = trustme.CA(), trustme.CA()
        self._contexts: dict[tuple[str, bool], ssl.SSLContext] = {}
        own = (variables.get(name) for name in _TRUST_VARIABLES)
        files = {ssl.get_default_verify_paths().cafile, certifi.where(), *own}
        real = {os.path.realpath(file) for file in files if file and os.path.isfile(file)}
        self._users_own = b"\n".join(Path(file).read_bytes() for file in sorted(real))
        bundle = folder / "authorities.pem"
        bundle.write_bytes(self._trusted.cert_pem.bytes() + self._users_own)
        self.variables = dict.fromkeys(_TRUST_VARIABLES, str(bundle))

    def to_client(self, host: str, is_verified: bool) -> ssl.SSLContext:
        """Return a context that speaks as `host`.

        A server that could not be verified is shown to the client as one that it cannot verify.
        """
        if (host, is_verified) not in self._contexts:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            authority = self._trusted if is_verified else self._untrusted
            authority.issue_cert(host).configure_cert(context)
            self._contexts[host, is_verified] = context
        return self._contexts[host, is_verified]

    @functools.cached_property
    def verifying(self) -> ssl.SSLContext:
        """A context that trusts the servers that the user's own programs trust."""
        context = ssl.create_default_context()
        context.load_verify_locations(cadata=self._users_own.decode("ascii", errors="ignore"))
        return context

    @functools.cached_property
    def unverifying(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        return context
