"""Moves every blob to the current master key. Each is readable at every moment, and no key is dropped."""

import contextlib
import threading
import time

from tillage.api.keys import Keys, MasterKey, Rotation
from tillage.errors import RefusedError
from tillage.server.access.actor import Actor
from tillage.server.audit.trail import note
from tillage.server.db import blobs
from tillage.server.db.database import Database
from tillage.server.db.keyfile import KeySource

# A later pass finds the blobs that other transactions were holding.
_PASSES = 3
_PAUSE_SECONDS = 0.005


class MasterKeys:
    def __init__(self, db: Database, source: KeySource) -> None:
        self._db = db
        self._source = source
        self._rotating = threading.Lock()

    def status(self, actor: Actor) -> Keys:
        actor.require("admin", None)
        held, counts = self._db.keys.fingerprints, self._counts()
        keys = (
            MasterKey(fingerprint=each, current=each == held[0], held=each in held, blobs=counts.get(each, 0))
            for each in dict.fromkeys([*held, *counts])
        )
        return Keys(keys=tuple(keys))

    def rotate(self, actor: Actor) -> Rotation:
        actor.require("admin", None)
        if not self._rotating.acquire(blocking=False):
            raise RefusedError("a rotation is under way; follow it with `tillage key status`")
        with contextlib.ExitStack() as rotating:
            rotating.callback(self._rotating.release)
            # Other servers may share a PostgreSQL, and could not read what a key made here has wrapped.
            generate = self._db.local and self._source.given is None
            if not generate and not self._remaining():
                raise RefusedError(
                    f"everything is under the key {self._db.keys.fingerprints[0]} already, and a server with "
                    "PostgreSQL or TILLAGE_KEY makes no key itself. Restart every server with "
                    "TILLAGE_KEY=OLD,NEW, then each with TILLAGE_KEY=NEW,OLD, and rotate again"
                )
            keys = self._source.generate(self._db.keys) if generate else self._db.keys
            with self._db.write() as tx:
                note(tx, actor, "key.rotate", detail=f"to the key {keys.fingerprints[0]}")
            self._db.keys.adopt(keys)
            return Rotation(
                fingerprint=keys.fingerprints[0],
                generated=generate,
                rewrapped=sum(self._rewrap_all() for _ in range(_PASSES)),
                remaining=self._remaining(),
            )

    def _rewrap_all(self) -> int:
        total = 0
        after: str | None = ""
        while after is not None and not self._db.news.closed:
            with self._db.write() as tx:
                count, after = blobs.rewrap(tx, after)
            total += count
            time.sleep(_PAUSE_SECONDS)  # or this thread would take SQLite's turn again before a waiting write
        return total

    def _remaining(self) -> int:
        return sum(count for key, count in self._counts().items() if key != self._db.keys.fingerprints[0])

    def _counts(self) -> dict[str, int]:
        with self._db.read() as tx:
            return blobs.count_by_key(tx.connection)
