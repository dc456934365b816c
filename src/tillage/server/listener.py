"""Opens the socket that the server listens on."""

import ipaddress
import socket

from tillage.errors import TillageError, UsageError


def listen(address: str, *, behind_proxy: bool) -> socket.socket:
    host, colon, port = address.rpartition(":")
    if not (colon and port.isdecimal() and int(port) < 65536):
        raise UsageError(f"--listen takes HOST:PORT, not {address!r}")
    try:
        found = socket.getaddrinfo(host.strip("[]") or "0.0.0.0", int(port), type=socket.SOCK_STREAM)
        family, *_, place = min(found, key=lambda each: each[0] != socket.AF_INET)
        if not behind_proxy and not ipaddress.ip_address(place[0]).is_loopback:
            raise UsageError(
                f"{address} is beyond loopback, where tokens and state would travel unencrypted; "
                "put a TLS proxy in front and pass --behind-proxy"
            )
        return socket.create_server(place, family=family, backlog=2048)
    except OSError as error:
        raise TillageError(f"cannot listen on {address}: {error.strerror}") from None


def local_url(listener: socket.socket) -> str:
    """How a process on this machine reaches the listener."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
