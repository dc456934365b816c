"""A real PostgreSQL on loopback, started once for a test session."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
import uuid

import psycopg
import pytest

from tests import programs
from tests.support import free_port, until

_NOBODY = 65534


@pytest.fixture(scope="session")
def postgres():
    with running("-c", "fsync=off") as new_database:
        yield new_database


@contextlib.contextmanager
def running(*settings):
    """Yields a function that makes an empty database and returns its URL."""
    # It refuses to run as root, and another user cannot enter pytest's own temporary folder.
    folder, port = tempfile.mkdtemp(prefix="tillage-postgres-"), free_port()
    process = {"cwd": folder, "stdout": subprocess.DEVNULL}
    if os.getuid() == 0:
        os.chown(folder, _NOBODY, _NOBODY)
        process |= {"user": _NOBODY, "group": _NOBODY, "extra_groups": []}
    setup = ["-D", "db", "-U", "test", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"]
    subprocess.run([programs.SERVICES / "initdb", *setup], check=True, **process)
    options = ["-D", "db", "-h", "127.0.0.1", "-p", str(port), "-k", "", *settings]
    server = subprocess.Popen(
        [programs.SERVICES / "postgres", *options], stderr=subprocess.DEVNULL, **process
    )
    base = f"postgresql://test@127.0.0.1:{port}"

    def connect():
        with contextlib.suppress(psycopg.OperationalError):
            return psycopg.connect(f"{base}/postgres", autocommit=True)
        return None

    def new_database():
        name = f"test_{uuid.uuid4().hex}"
        admin.execute(f"CREATE DATABASE {name}")
        return f"{base}/{name}"

    try:
        with until(connect) as admin:
            yield new_database
    finally:
        server.send_signal(signal.SIGINT)
        server.wait()
        shutil.rmtree(folder)
