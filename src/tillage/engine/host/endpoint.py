"""The socket at which one engine command finds one provider.

A connection is served in one of two ways. A *relay* reads each call's name: it answers the schema
calls itself and starts no process until another call needs one. A *splice* copies bytes, which
keeps Python out of the way of thousands of calls to a small provider.
"""

import itertools
import socket
import threading
from collections.abc import Set as AbstractSet
from contextlib import suppress
from pathlib import Path

from tillage.engine.host.link import OK, UNIMPLEMENTED, Discard, Headers, Link, Sink, Stream
from tillage.engine.host.pool import Pool
from tillage.engine.host.provider import Provider
from tillage.engine.host.schema import IDENTITY_CALLS, SCHEMA_CALLS, Schema

# After these a process is as good as new, so validation and the plan can share one start.
_STATELESS = (b"Validate", b"PrepareProviderConfig", b"CallFunction")


class Endpoint:
    def __init__(
        self, path: Path, pool: Pool, schema: Schema, types: AbstractSet[str] | None, *, splice: bool
    ) -> None:
        self.pool = pool
        self.schema = schema
        self.types = types
        self.turn = threading.Lock()
        self._splice = splice
        self._path = path
        self._severed = False
        self._closing = False
        self._served = itertools.count()
        self._connections: list[socket.socket] = []
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(path))
        self._listener.listen(socket.SOMAXCONN)
        self._thread = threading.Thread(target=self._accept, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing = True
        try:
            self._listener.shutdown(socket.SHUT_RDWR)
        except OSError:  # on macOS, only a connection wakes `accept`
            with socket.socket(socket.AF_UNIX) as wake, suppress(OSError):
                wake.connect(str(self._path))
        self._thread.join(1)
        self._listener.close()
        for connection in self._connections:
            _hang_up(connection)

    def _accept(self) -> None:
        with suppress(OSError):
            while not self._closing:
                connection, _ = self._listener.accept()
                self._connections.append(connection)
                threading.Thread(target=self._serve, args=[connection], daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        with suppress(OSError):
            # Before each real connection go-plugin makes one that says nothing, to see that we listen.
            if connection.recv(1, socket.MSG_PEEK) and not self._severed:
                # A command's first connection is the one that asks for the schema.
                if next(self._served) and self._splice:
                    self._join(connection)
                else:
                    Link(connection, _Relay(self).accept)
                return
        connection.close()

    def _join(self, engine: socket.socket) -> None:
        with engine:
            with suppress(OSError), self.pool.take().connect() as provider:
                requests = threading.Thread(target=_copy, args=[engine, provider], daemon=True)
                requests.start()
                _copy(provider, engine)
                self._sever(engine)
                requests.join()
            self._sever(engine)

    def _sever(self, engine: socket.socket) -> None:
        # gRPC redials a lost connection and carries on as if it had the same provider. A fresh,
        # unconfigured process must never answer in the place of one that crashed.
        self._severed = True
        _hang_up(engine)


class _Relay:
    """Routes the calls of one engine connection."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._own: Provider | None = None

    def accept(self, stream: Stream, headers: Headers) -> Sink:
        endpoint, schema = self._endpoint, self._endpoint.schema
        path = dict(headers).get(b":path", b"")
        if path == SCHEMA_CALLS[schema.protocol]:
            stream.finish(OK, schema.main.trimmed(endpoint.types))
        elif path == IDENTITY_CALLS[schema.protocol]:
            if schema.identities:
                stream.finish(OK, schema.identities.trimmed(endpoint.types))
            else:
                stream.finish(UNIMPLEMENTED)
        elif path == b"/plugin.GRPCController/Shutdown":
            stream.finish(OK, b"")
        elif not path.startswith(b"/plugin."):
            try:
                return self._forward(path.rpartition(b"/")[2], stream, headers)
            except OSError:
                stream.abort()
        # go-plugin's own streams stay open: gRPC would drop a connection that is idle for 30 minutes.
        return Discard()

    def _forward(self, method: bytes, stream: Stream, headers: Headers) -> Sink:
        endpoint = self._endpoint
        ask_schema = not endpoint.schema.optional
        if self._own is None:
            if method.startswith(_STATELESS):
                with endpoint.turn:
                    return endpoint.pool.borrow().link(ask_schema=ask_schema).open(headers, stream)
            with endpoint.turn:
                self._own = endpoint.pool.take()
            # Other connections' last stateless calls finish before this one configures the process.
            self._own.link(ask_schema=ask_schema).wait_until_idle(2)
        return self._own.link(ask_schema=ask_schema).open(headers, stream)


def _copy(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(1 << 16):
            target.sendall(data)
    with suppress(OSError):
        source.shutdown(socket.SHUT_RD)


def _hang_up(connection: socket.socket) -> None:
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
