"""Keeps one client for each connection, with its ETags, App tokens and rate limit."""

import threading

from tillage.server.forges.connect import connect
from tillage.server.forges.forge import Forge, Settings


class Forges:
    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._clients: dict[Settings, Forge] = {}

    def of(self, settings: Settings) -> Forge:
        with self._guard:
            if settings not in self._clients:
                self._clients[settings] = connect(settings)
            return self._clients[settings]

    def close(self) -> None:
        with self._guard:
            for client in self._clients.values():
                client.close()
