"""Loads a backup into an empty database, in one transaction.

The rows go into the schema that they came from, which is then migrated as any database would be.
"""

import contextlib
import time
from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

import sqlalchemy as sa

from tillage.api import backups
from tillage.errors import RefusedError, TillageError
from tillage.sandbox.data import owned
from tillage.server.backups.aftermath import Aftermath, distrust
from tillage.server.db import reflection
from tillage.server.db.database import Tx, begin, connect
from tillage.server.db.startup import migrate
from tillage.server.settings import Settings, reveal

# Ids given out after the backup live on in people's commands and in state addresses, and must not
# come to mean something else. One more is skipped for each second of the backup's age, to pass those
# that an earlier restore of it gave out; but not so many that a wrong clock could use up all ids.
_IDS_SKIPPED = 1_000_000
_OLDEST_SECONDS = 100_000_000


def restore(path: Path, folder: Path, settings: Settings) -> Aftermath:
    try:
        with contextlib.ExitStack() as opened:
            header, batches = backups.decode(opened.enter_context(path.open("rb")), str(path))
            keys = settings.key_source(folder).load(header.keys, "the backup")
            opened.enter_context(owned(folder))
            engine = connect(reveal(settings.database_url), folder)
            opened.callback(engine.dispose)
            with begin(engine, alone=True) as connection:
                _load(connection, header, batches)
                return distrust(Tx(connection, keys), datetime.fromtimestamp(header.taken_at, UTC))
    except sa.exc.DBAPIError as error:
        raise TillageError(f"cannot restore into the database: {error.orig}") from None
    except OSError as error:
        raise TillageError(f"cannot restore {path}: {error}") from None


def _load(connection: sa.Connection, header: backups.Header, batches: Iterable[backups.Rows]) -> None:
    if sa.inspect(connection).get_table_names():
        raise RefusedError(
            "the database is not empty, and a restore replaces nothing; "
            "give it a --data folder or a PostgreSQL database that no server has used"
        )
    migrate(connection, header.revision, "the backup")
    tables = reflection.reflect(connection)
    for rows in batches:
        values = [dict(zip(rows.columns, each, strict=True)) for each in rows.values]
        connection.execute(tables[rows.table].insert(), values)
    age = min(max(0, int(time.time() - header.taken_at)), _OLDEST_SECONDS)
    for table, last in header.last_ids.items():
        reflection.set_last_id(connection, table, last + _IDS_SKIPPED + age)
    migrate(connection, "head", "the backup")
