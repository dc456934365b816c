"""Streams one snapshot of the database. It decrypts nothing, and needs no room on the server's disk."""

import time
from collections.abc import Generator, Iterator

import sqlalchemy as sa
import structlog
from alembic.migration import MigrationContext

from tillage.api import backups
from tillage.server.access.actor import Actor
from tillage.server.audit.trail import note
from tillage.server.db import blobs, faults, reflection, tables
from tillage.server.db.database import Database

_ROWS_AT_ONCE = 1000
_CHUNKS_AT_ONCE = 8
_log = structlog.get_logger()


class Backups:
    def __init__(self, db: Database) -> None:
        self._db = db

    def take(self, actor: Actor) -> Generator[bytes]:
        """The snapshot is held until the generator ends or is closed."""
        actor.require("admin", None)
        try:
            with self._db.write() as tx:
                note(tx, actor, "backup.create")
        except sa.exc.DBAPIError as error:
            if not faults.is_full(error):
                raise
            # A backup is the way off a full disk, and shows no state to someone without the key.
            _log.warning("the disk is too full to audit a backup", who=actor.name, address=actor.address)
        return self._stream()

    def _stream(self) -> Generator[bytes]:
        with self._db.read() as tx:
            yield from backups.encode(_snapshot(tx.connection))


def _snapshot(connection: sa.Connection) -> Iterator[backups.Header | backups.Rows]:
    ours = {name: each for name, each in reflection.reflect(connection).items() if name in tables.metadata}
    yield backups.Header(
        revision=str(MigrationContext.configure(connection).get_current_revision()),
        taken_at=time.time(),
        keys=sorted(blobs.count_by_key(connection)),
        last_ids=reflection.last_ids(connection, ours),
    )
    published = ours["blobs"].c.name.is_not(None)
    for name, table in ours.items():
        query, size = table.select(), _ROWS_AT_ONCE
        if name == "blobs":
            query = query.where(published)
        elif name == "blob_chunks":
            query, size = query.join(ours["blobs"]).where(published), _CHUNKS_AT_ONCE
        with connection.execute(query.execution_options(yield_per=size)) as result:
            for rows in result.partitions(size):
                yield backups.Rows(name, [str(each.name) for each in table.c], [tuple(row) for row in rows])
