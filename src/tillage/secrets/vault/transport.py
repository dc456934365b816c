"""The way to a Vault: its CA, the proxy, and which redirects may carry a token."""

import functools
import ipaddress
import os
import ssl
from contextlib import suppress
from urllib.request import getproxies_environment

import httpx


def transport_for(url: httpx.URL) -> httpx.HTTPTransport:
    """Shared by all visits: loading certificates takes longer than a whole visit."""
    authorities = os.environ.get("VAULT_CACERT") or os.environ.get("SSL_CERT_FILE")
    return _transport(url.scheme == "https", authorities, proxy_for(url))


@functools.cache
def _transport(secure: bool, authorities: str | None, proxy: str | None) -> httpx.HTTPTransport:
    if not secure:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    elif authorities:
        context = ssl.create_default_context(cafile=authorities)
    else:
        context = httpx.create_ssl_context()
    return httpx.HTTPTransport(verify=context, proxy=proxy, retries=1)


def proxy_for(url: httpx.URL) -> str | None:
    proxies, address = getproxies_environment(), _address(url.host)
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or url.host == "localhost" or (address and address.is_loopback):
        return None
    for entry in proxies.get("no", "").lower().replace(",", " ").split():
        ending = "." + entry.lstrip("*.")
        if entry == "*" or f".{url.host}".endswith(ending) or f".{url.netloc.decode()}".endswith(ending):
            return None
        with suppress(ValueError):
            if address and address in ipaddress.ip_network(entry, strict=False):
                return None
    return proxy if "://" in proxy else f"http://{proxy}"


def may_follow(asked: httpx.URL, target: httpx.URL) -> bool:
    """A standby names the active node: on its own host, or over TLS within its own domain."""
    if target.scheme not in ("https", asked.scheme) or target.path != asked.path:
        return False
    if target.host == asked.host:
        return True
    parent = asked.host.partition(".")[2]
    domain = parent if "." in parent else asked.host
    return asked.scheme == "https" and not _address(asked.host) and target.host.endswith(f".{domain}")


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    with suppress(ValueError):
        return ipaddress.ip_address(host)
    return None
