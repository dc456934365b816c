"""The runner's proxy and certificate authorities, in the forms that a run's programs look for."""

import base64
import os
import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import unquote, urlsplit

_PROXIES = ("http_proxy", "https_proxy", "all_proxy")
AUTHORITIES = (
    "SSL_CERT_FILE",  # Go, OpenSSL and Python
    "GIT_SSL_CAINFO",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "AWS_CA_BUNDLE",
    "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE",
    "NODE_EXTRA_CA_CERTS",
)
VARIABLES = (*AUTHORITIES, *(case for name in (*_PROXIES, "no_proxy") for case in (name, name.upper())))
_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)


def proxies(environ: Mapping[str, str], server_url: str) -> dict[str, str]:
    """Each in both cases, since curl reads only `http_proxy` and Go prefers `HTTP_PROXY`."""

    def setting(name: str) -> str:
        return environ.get(name) or environ.get(name.upper(), "")

    found = {name: setting(name) for name in _PROXIES if setting(name)}
    if found:
        exempt = setting("no_proxy")
        # To curl, a star means every host only if it stands alone.
        hosts = [exempt] if exempt == "*" else [exempt, urlsplit(server_url).hostname or ""]
        found["no_proxy"] = ",".join(filter(None, hosts))
    return found | {name.upper(): value for name, value in found.items()}


def without_logins(env: Mapping[str, str]) -> dict[str, str]:
    """The proxy settings among these variables. A user name goes too, as it may be a token."""
    return {
        name: re.sub(r"(?s)^(\w+://)?.*@", r"\1", value)
        for name, value in env.items()
        if name.lower() in (*_PROXIES, "no_proxy")
    }


def passwords(env: Mapping[str, str]) -> tuple[str, ...]:
    """Those of the proxies: as written, as meant, and as sent."""
    found = set()
    for name, url in env.items():
        user, _, password = url.split("://", 1)[-1].rpartition("@")[0].partition(":")
        if name.lower() in _PROXIES and password:
            header = base64.b64encode(unquote(f"{user}:{password}").encode()).decode()
            found |= {password, unquote(password), header}
    return tuple(sorted(found))


def bundle(authorities: Path) -> bytes:
    """Most programs trust only the file that they are given, so it holds the system's authorities too."""
    own = authorities.read_bytes()
    system = next((Path(path).read_bytes() for path in _SYSTEM_BUNDLES if os.path.isfile(path)), b"")
    return own if system in own else system + b"\n" + own
