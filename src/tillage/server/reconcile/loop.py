"""The thread that delivers events, follows outputs and queues checks."""

import threading
import time
from collections.abc import Sequence

import structlog

from tillage.server.db.database import Database
from tillage.server.db.news import RECHECK_SECONDS
from tillage.server.reconcile import dependants, drift, schedule
from tillage.server.runs import events
from tillage.server.runs.transitions import EVENTS_TOPIC

_log = structlog.get_logger()


class Reconciler:
    def __init__(self, db: Database, listeners: Sequence[events.Listener]) -> None:
        self._db = db
        self._listeners = (drift.hear, dependants.hear, *listeners)
        self._wake = threading.Event()
        self._stopped = False

    def run(self) -> None:
        with self._db.news.listening(EVENTS_TOPIC, self._wake.set):
            while not self._stopped:
                try:
                    self.step(time.time())
                except Exception:
                    _log.exception("cannot reconcile")
                self._wake.wait(RECHECK_SECONDS)
                self._wake.clear()

    def stop(self) -> None:
        self._stopped = True
        self._wake.set()

    def step(self, now: float) -> None:
        while events.deliver(self._db, self._listeners) and not self._stopped:
            pass
        dependants.follow_states(self._db)
        schedule.make_way(self._db, now)
        schedule.queue_due(self._db, now)
