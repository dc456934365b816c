"""Opens the sockets that the server listens on, and speaks HTTP on them."""

import asyncio
import contextlib
import ipaddress
import socket
import ssl
from dataclasses import dataclass
from pathlib import Path

import uvicorn
import uvloop
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from tillage.errors import TillageError, UsageError
from tillage.secrets import files
from tillage.server.tls.identity import Identity

_LAST_REQUESTS_SECONDS = 20


@dataclass(frozen=True)
class Listener:
    socket: socket.socket
    identity: Identity | None = None
    behind_proxy: bool = False

    @property
    def url(self) -> str:
        """How a process on this machine reaches it."""
        host, port = self.socket.getsockname()[:2]
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        return f"{'https' if self.identity else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"


def listen(address: str, *, encrypted: bool) -> socket.socket:
    host, colon, port = address.rpartition(":")
    if not (colon and port.isdecimal() and int(port) < 65536):
        raise UsageError(f"--listen takes HOST:PORT, not {address!r}")
    try:
        found = socket.getaddrinfo(host.strip("[]") or "0.0.0.0", int(port), type=socket.SOCK_STREAM)
        family, *_, place = min(found, key=lambda each: each[0] != socket.AF_INET)
        if not encrypted and not ipaddress.ip_address(place[0]).is_loopback:
            raise UsageError(
                f"{address} is beyond loopback, where tokens and state would travel unencrypted; "
                "pass --tls, or put a TLS proxy in front and pass --behind-proxy"
            )
        return socket.create_server(place, family=family, backlog=2048)
    except OSError as error:
        raise TillageError(f"cannot listen on {address}: {error.strerror}") from None


def listen_on_loopback(memory: Path) -> socket.socket:
    """On last time's port if that is free, as an engine that outlived us will come back to it."""
    with contextlib.suppress(OSError, ValueError, TillageError):
        return listen(f"127.0.0.1:{int(memory.read_text())}", encrypted=False)
    opened = listen("127.0.0.1:0", encrypted=False)
    try:
        files.save(memory, b"%d\n" % opened.getsockname()[1])
    except OSError as error:
        raise TillageError(f"cannot write {memory}: {error.strerror}") from None
    return opened


class Http:
    """Serves one application on several listeners, from one event loop."""

    def __init__(self, app: ASGIApp, listeners: tuple[Listener, ...]) -> None:
        self._servers = [(uvicorn.Server(_config(app, each)), each.socket) for each in listeners]

    def run(self) -> None:
        async def serve() -> None:
            await asyncio.gather(*(server.serve([opened]) for server, opened in self._servers))

        uvloop.run(serve())

    def stop(self) -> None:
        for server, _ in self._servers:
            server.should_exit = True


class _OverTls(HttpToolsProtocol):
    def shutdown(self) -> None:
        # Closing waits for the client's own goodbye, which a connection idle in a pool never sends.
        if (
            self.cycle is None or self.cycle.response_complete
        ) and not self.transport.get_write_buffer_size():
            self.transport.abort()
        else:
            super().shutdown()


def _config(app: ASGIApp, listener: Listener) -> uvicorn.Config:
    def context(*_: object) -> ssl.SSLContext:
        assert listener.identity
        return listener.identity.context

    return uvicorn.Config(
        app,
        http=_OverTls if listener.identity else HttpToolsProtocol,
        ssl_context_factory=context if listener.identity else None,
        lifespan="off",
        ws="none",
        proxy_headers=listener.behind_proxy,
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_keep_alive=120,
        timeout_graceful_shutdown=_LAST_REQUESTS_SECONDS,
    )
