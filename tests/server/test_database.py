import os
import subprocess
import sys

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from tillage.errors import TillageError
from tillage.secrets.encryption import DecryptionError, Key
from tillage.server.db import blobs, tables
from tillage.server.db.database import connect
from tillage.server.db.keyfile import KeySource
from tillage.server.db.startup import open_database

LARGE = os.urandom(2 * blobs.CHUNK_BYTES + 5)


@pytest.fixture
def engine(database_url, tmp_path):
    engine = connect(database_url, tmp_path)
    yield engine
    engine.dispose()


@pytest.fixture
def db(engine, tmp_path):
    return open_database(engine, KeySource(None, tmp_path / "key"))


def store(db, name, data):
    upload = blobs.Upload()
    upload.write(db, data)
    with db.write() as tx:
        upload.publish(tx, name)


def load(db, name):
    with db.read() as tx:
        blob = blobs.require(tx, name)
    return b"".join(blob.stream(db))


def chunks(db):
    with db.read() as tx:
        return tx.execute(sa.select(tables.blob_chunks.c.data)).scalars().all()


def test_the_migrations_make_the_schema_that_the_code_expects(db, engine):
    with engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []


def test_servers_that_start_together_migrate_once(postgres, tmp_path):
    script = """
import pathlib, sys
from tillage.server.db.database import connect
from tillage.server.db.keyfile import KeySource
from tillage.server.db.startup import open_database
print(flush=True)
url, key = input().split()
open_database(connect(url, pathlib.Path()), KeySource(key, pathlib.Path("unused")))
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": tmp_path}
    servers = [subprocess.Popen([sys.executable, "-c", script], **pipes) for _ in range(3)]
    line = f"{postgres()} {Key.generate().export()}"
    for server in servers:
        server.stdout.readline()
    for server in servers:
        print(line, file=server.stdin, flush=True)
    for server in servers:
        server.communicate()
    assert [server.returncode for server in servers] == [0, 0, 0]


def test_a_wrong_or_missing_key_stops_the_start(db, engine, tmp_path):
    file = tmp_path / "key"
    assert file.stat().st_mode & 0o777 == 0o600
    store(db, "a", b"kept")
    with pytest.raises(TillageError, match="TILLAGE_KEY is not the key"):
        open_database(engine, KeySource(Key.generate().export(), file))
    key = file.read_text()
    file.unlink()
    with pytest.raises(TillageError, match="key is missing"):
        open_database(engine, KeySource(None, file))
    assert not file.exists()
    assert load(open_database(engine, KeySource(key, file)), "a") == b"kept"


def test_a_database_from_a_newer_version_stops_the_start(db, engine, tmp_path):
    with db.write() as tx:
        tx.execute(sa.text("UPDATE alembic_version SET version_num = 'future'"))
    with pytest.raises(TillageError, match="newer Tillage"):
        open_database(engine, KeySource(None, tmp_path / "key"))


def test_blobs_of_any_size_come_back_and_are_compressed(db):
    store(db, "repetitive", b"resource" * 500_000)
    assert sum(map(len, chunks(db))) < 10_000
    for size in (0, 1, blobs.CHUNK_BYTES, blobs.CHUNK_BYTES + 1, len(LARGE)):
        store(db, "replaced", LARGE[:size])
        assert load(db, "replaced") == LARGE[:size]
    assert not any(LARGE[:32] in chunk for chunk in chunks(db))


@pytest.mark.parametrize("damage", [{"name": "other"}, {"chunks": 2}])
def test_a_blob_cannot_be_renamed_or_cut_short(db, damage):
    store(db, "mine", LARGE)
    with db.write() as tx:
        tx.execute(tables.blobs.update().where(tables.blobs.c.name == "mine"), damage)
    with pytest.raises(DecryptionError):
        load(db, damage.get("name", "mine"))


def test_the_sweep_takes_deleted_blobs_and_abandoned_uploads_only(db, monkeypatch):
    monkeypatch.setattr(blobs, "_STORED_AT_ONCE", 1)

    def swept():
        while blobs.sweep(db):
            pass
        return len(chunks(db))

    store(db, "kept", LARGE)
    before = len(chunks(db))
    store(db, "deleted", bytes(20 * blobs.CHUNK_BYTES))
    with db.write() as tx:
        blobs.delete(tx, "deleted")
    unfinished = blobs.Upload()
    unfinished.write(db, LARGE)
    assert swept() == before + 1

    monkeypatch.setattr(blobs, "ABANDONED_SECONDS", -1)
    assert swept() == before
    assert load(db, "kept") == LARGE
    with pytest.raises(TimeoutError), db.write() as tx:
        unfinished.publish(tx, "late")
