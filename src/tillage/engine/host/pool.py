"""The processes of one provider within one run. A process is configured at most once."""

import threading
from collections.abc import Callable

from tillage.engine.host.provider import Provider, UnreachableError


class Pool:
    def __init__(self, start: Callable[[], Provider]) -> None:
        self._start = start
        self._lock = threading.Lock()
        self._blank: list[Provider] = []
        self._taken: list[Provider] = []
        self._closed = False

    def start_ahead(self, count: int) -> None:
        with self._lock:
            self._fill(count)

    def borrow(self) -> Provider:
        """A process that nobody has configured, for a call that leaves it so."""
        with self._lock:
            self._fill(1)
            return self._blank[0]

    def take(self) -> Provider:
        """A process that nobody has configured, and that nobody else will be given."""
        with self._lock:
            self._fill(1)
            self._taken.append(self._blank.pop(0))
            return self._taken[-1]

    def crashed(self) -> list[Provider]:
        return [provider for provider in (*self._taken, *self._blank) if not provider.alive]

    def close(self) -> list[Provider]:
        """Hand over every process, and start no more."""
        with self._lock:
            self._closed = True
            return [*self._taken, *self._blank]

    def _fill(self, count: int) -> None:
        if self._closed:
            raise UnreachableError("the command has ended")
        while len(self._blank) < count:
            self._blank.append(self._start())
