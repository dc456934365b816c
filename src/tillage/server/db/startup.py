"""Brings a database to the current schema, and proves that we hold its key."""

import os
from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.util import CommandError

from tillage.errors import TillageError
from tillage.secrets.encryption import DecryptionError, Key
from tillage.server.db import blobs, tables
from tillage.server.db.database import Database, Tx, begin

_PROOF = "key-proof"


def open_database(engine: sa.Engine, given_key: str | None, key_file: Path) -> Database:
    """Servers that start together take turns here, and a crash leaves nothing half done."""
    try:
        with begin(engine, alone=True) as connection:
            command.upgrade(alembic_config(connection), "head")
            return Database(engine, _master_key(connection, given_key, key_file))
    except CommandError as error:
        raise TillageError(f"the database was written by a newer Tillage; upgrade ({error})") from None
    except sa.exc.DBAPIError as error:
        raise TillageError(f"cannot open the database: {error.orig}") from None


def alembic_config(connection: sa.Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "tillage.server.db:migrations")
    return config


def _master_key(connection: sa.Connection, given: str | None, file: Path) -> Key:
    in_use = connection.scalar(sa.select(sa.exists().where(tables.blobs.c.name == _PROOF)))
    origin = str(file) if given is None else "TILLAGE_KEY"
    if given is not None or file.exists():
        key = Key.parse(given or file.read_text(errors="replace"), origin)
    elif in_use:
        raise TillageError(
            f"the database is encrypted and its key is missing: set TILLAGE_KEY or restore {file}"
        )
    else:
        key = Key.generate()
        _save(key, file)
    tx = Tx(connection, key)
    try:
        if blobs.find(tx, _PROOF) is None:
            blobs.put_text(tx, _PROOF, "")
    except DecryptionError:
        raise TillageError(f"{origin} is not the key that this database was encrypted with") from None
    return key


def _save(key: Key, file: Path) -> None:
    """The key must be on disk before anything encrypted with it is."""
    draft = file.with_suffix(".new")
    draft.touch(mode=0o600)
    draft.write_text(key.export() + "\n")
    _sync(draft)
    draft.replace(file)
    _sync(file.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
