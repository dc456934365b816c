"""A full disk and an absent database give clear errors, do no damage, and need no restart."""

import os
import shutil
from pathlib import Path

import psutil
import psycopg
import pytest

from tests.server.harness import Backend, Project, Site, connect, state
from tests.server.process import ServerProcess
from tillage.errors import TillageError
from tillage.server.backups.restore import restore
from tillage.server.settings import Settings


def test_a_full_disk_gives_507_and_no_damage_and_can_be_backed_up(tmp_path):
    data = tmp_path / "data"
    data.mkdir()
    small_disk = [shutil.which("bwrap"), "--die-with-parent", "--dev-bind", "/", "/"]
    small_disk += ["--size", str(16 << 20), "--tmpfs", data, "sh", "-c", f'exec "$@" 2>{data}/log', "sh"]
    with ServerProcess(data, "--no-runner", within=small_disk) as server, connect(server.url) as http:
        (inside,) = psutil.Process(server.process.pid).children()
        disk = Path(f"/proc/{inside.pid}/root{data}")
        server.client.create_project("p")
        backend = Backend(http, "/api/v4/projects/p/terraform/state/app", server.token)
        backend.write(state(1)).raise_for_status()
        with pytest.raises(OSError, match="No space"):
            (disk / "ballast").write_bytes(bytes(16 << 20))

        for size in (10, 10**6, 15 * 10**6):
            refusal = backend.write(state(2, note=os.urandom(size).hex()))
            assert (refusal.status_code, "is full" in refusal.text) == (507, True)
        assert {backend.lock().status_code for _ in range(50)} == {backend.read().status_code} == {507}
        assert [each.serial for each in server.client.state_versions("p", "app")] == [1]
        server.client.backup(tmp_path / "backup")
        key = (disk / "key").read_text()

        (disk / "ballast").unlink()
        assert backend.read().content == state(1)
        backend.write(state(3)).raise_for_status()
        assert [each.serial for each in server.client.state_versions("p", "app")] == [3, 1]

    restore(tmp_path / "backup", tmp_path / "larger", Settings(key=key))
    with Site(tmp_path / "larger", key=key) as site:
        assert site.client.pull_state("p", "app") == state(1)


def test_an_unreachable_database_gives_503_until_it_is_back(tmp_path, postgres):
    url = postgres()
    name = url.rpartition("/")[2]
    with Site(tmp_path / "data", url) as site, psycopg.connect(postgres(), autocommit=True) as admin:
        backend = Project(site, tmp_path).state()
        backend.write(state()).raise_for_status()
        admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        admin.execute(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = %s", [name]
        )
        assert backend.read().status_code == 503
        with pytest.raises(TillageError, match="cannot use its database"):
            site.client.backup(tmp_path / "backup")
        admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
        assert backend.read().content == state()
