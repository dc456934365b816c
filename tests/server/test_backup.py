"""Backups are taken from a serving server, and restored ones are put to work."""

import itertools
import math
import os
import shutil
import socket
import threading
import time
from importlib.resources import files
from types import SimpleNamespace

import pytest
import sqlalchemy as sa
from alembic.config import Config

from tests import states, vault
from tests.server.harness import ADMIN, Project, Site, module, state
from tests.support import json_lines, tillage, until
from tillage.api import backups
from tillage.client import Client
from tillage.errors import RefusedError, TillageError
from tillage.secrets.encryption import Key
from tillage.server.backups import restore as restoring
from tillage.server.backups.restore import restore
from tillage.server.backups.service import Backups
from tillage.server.db import blobs, tables
from tillage.server.db.database import connect
from tillage.server.settings import Settings
from tillage.server.states import tidying

KEY = Key.generate().export()


def table_names(url, folder):
    engine = connect(url, folder)
    try:
        return sa.inspect(engine).get_table_names()
    finally:
        engine.dispose()


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    with Site(folder / "data", key=KEY) as site:
        site.client.create_project("p")
        site.client.import_state("p", "app", state(note="a secret"))
        (taken,) = json_lines(tillage("backup", folder / "backup", "--json", env=site.env))
    assert taken["keys"] == [Key.parse(KEY, "").fingerprint]
    return folder / "backup"


@pytest.mark.parametrize("target", ["sqlite", "postgres"])
def test_a_restored_server_has_everything_and_repeats_no_apply(tmp_path, database_url, target, postgres):
    file, history = tmp_path / "backup", list(itertools.islice(states.history(20_000), 6))
    large = state(note=os.urandom(1_500_000).hex())
    with Site(tmp_path / "old", database_url, key=KEY) as old:
        project = Project(old, tmp_path, approve="auto")
        old.client.create_project("from/gitlab", id=7)
        for each in history:
            project.state("history").write(each).raise_for_status()
        project.state("large").write(large).raise_for_status()
        while tidying.compact(old.server.db, math.inf, threading.Event()):
            pass
        with old.server.db.read() as tx:
            assert tx.exists(tables.state_versions.c.is_delta)
        old.client.create_user("ann")
        old.client.add_grant("planner", project=project.name, user="ann")
        ann = old.client.create_token("laptop", project=None, user="ann").secret
        done = project.applying({"app/main.tf": module()}).apply()
        under_way = project.applying({"busy/main.tf": module()})
        under_way.state.lock().raise_for_status()
        waiting = project.planned({"risky/main.tf": module()}, "delete")
        project.push({"slow/main.tf": module()})
        planning = old.runner.claim()
        approved = project.planned({"next/main.tf": module()}, "create")
        assert (waiting.status, approved.status) == ("waiting", "applying")
        old.client.backup(file)
        audited = list(old.client.audit())
        old.runner.claim().apply()
        later_run, later_project = (
            old.client.start_run(project.name, "app"),
            old.client.create_project("later"),
        )

    url = postgres() if target == "postgres" else None
    after = restore(file, tmp_path / "new", Settings(key=KEY, database_url=url))
    assert (after.made_manual, after.locked_states) == ([project.name], 1)
    with Site(tmp_path / "new", url, key=KEY) as new, Client(new.url, ann) as as_ann:
        project.site, project.client = new, new.client
        assert [as_ann.pull_state(project.name, "history", n + 1) for n in range(6)] == history
        assert as_ann.pull_state(project.name, "large") == large
        assert project.state("history", ann).write(state()).status_code == 403
        assert list(new.client.audit())[-len(audited) :] == audited
        assert (audited[0].action, new.client.project(7).name) == ("backup.create", "from/gitlab")
        runs = (done.run_id, under_way.run_id, waiting.id, approved.id, planning.run_id)
        statuses = ["applied", "interrupted", "stale", "interrupted", "queued"]
        assert [new.client.run(each).status for each in runs] == statuses
        assert project.stack("busy").lock is not None
        assert new.client.create_project("newer").id > later_project.id

        again = new.runner.claim()
        assert (again.run_id, again.phase, new.runner.claim()) == (planning.run_id, "plan", None)
        assert project.planned({"later/main.tf": module()}, "create").status == "waiting"
        new.client.update_project(project.name, approve="auto")
        held = project.planned(None, "create")
        assert (held.status, "restored" in held.reason, held.id > later_run.id) == ("waiting", True, True)
        new.client.approve(held.id)
        new.runner.claim().apply()
        assert project.planned(None, "create").status == "applying"


def test_a_backup_is_one_snapshot_and_is_let_go_when_its_reader_leaves(tmp_path, database_url):
    with Site(tmp_path / "old", database_url, key=KEY) as site:
        project = Project(site, tmp_path)
        project.state().write(state(1)).raise_for_status()
        pieces = Backups(site.server.db).take(site.server.tokens.authenticate(ADMIN))
        start = next(pieces) + next(pieces)
        project.state().write(state(2, note=os.urandom(20_000_000).hex())).raise_for_status()
        (tmp_path / "backup").write_bytes(start + b"".join(pieces))

        with site.server.db.read() as tx:
            pool = tx.connection.engine.pool
        with socket.create_connection(("127.0.0.1", site.http.base_url.port)) as reader:
            reader.sendall(
                f"GET /api/v1/backup HTTP/1.1\r\nHost: x\r\nPrivate-Token: {ADMIN}\r\n\r\n".encode()
            )
            assert len(reader.recv(100_000, socket.MSG_WAITALL)) == 100_000
            assert pool.checkedout()
        until(lambda: not pool.checkedout(), 10)
    restore(tmp_path / "backup", tmp_path / "new", Settings(key=KEY))
    with Site(tmp_path / "new", key=KEY) as site:
        assert site.client.pull_state(project.name, "app") == state(1)


@pytest.mark.parametrize("cut", [lambda whole: whole[:-1], lambda whole: [*whole[:3], None]])
def test_a_cut_stream_leaves_the_earlier_backup_in_place(sqlite_site, tmp_path, monkeypatch, cut):
    file, encode = tmp_path / "backup", backups.encode
    sqlite_site.client.backup(file)
    earlier = file.read_bytes()
    monkeypatch.setattr(backups, "encode", lambda frames: cut(list(encode(frames))))
    with pytest.raises(TillageError, match=r"cut short|cannot download"):
        sqlite_site.client.backup(file)
    assert (list(tmp_path.iterdir()), file.read_bytes()) == ([file], earlier)


def test_a_backup_is_private_and_holds_no_secret(small):
    with small.open("rb") as file:
        content = repr(list(backups.decode(file, "it")[1]))
    assert ("blob_chunks" in content, small.stat().st_mode & 0o777) == (True, 0o600)
    assert not any(secret in content for secret in ("a secret", KEY, ADMIN))


def test_a_damaged_file_or_a_wrong_key_is_refused_before_anything_is_made(small, tmp_path):
    whole, file = small.read_bytes(), tmp_path / "file"
    flipped = whole[:200] + bytes([whole[200] ^ 1]) + whole[201:]
    for content, key, problem in [
        *(
            (each, KEY, "damaged or cut")
            for each in (whole[:20], whole[:-1], whole[:-32], whole + b"\0", flipped)
        ),
        (b"", KEY, "not a backup"),
        (whole, Key.generate().export(), Key.parse(KEY, "").fingerprint),
        (whole, None, "key is missing"),
    ]:
        file.write_bytes(content)
        with pytest.raises(TillageError, match=problem):
            restore(file, tmp_path / "data", Settings(key=key))
    assert list(tmp_path.iterdir()) == [file]


def test_a_restore_is_all_or_nothing_and_replaces_nothing(small, tmp_path, database_url, monkeypatch):
    data, settings = tmp_path / "data", Settings(key=KEY, database_url=database_url)
    with monkeypatch.context() as patch:
        patch.setattr(restoring, "distrust", lambda tx, _: blobs.require(tx, "absent"))
        with pytest.raises(LookupError):
            restore(small, data, settings)
    assert table_names(database_url, data) == []
    env = {"TILLAGE_KEY": KEY, "TILLAGE_DATABASE_URL": database_url or ""}
    assert "waits for a person" in tillage("restore", small, "--data", data, env=env).stdout
    with pytest.raises(RefusedError, match="not empty"):
        restore(small, data, settings)


def test_a_later_release_restores_todays_backup_but_not_the_reverse(small, tmp_path, monkeypatch):
    later = shutil.copytree(files("tillage.server.db") / "migrations", tmp_path / "migrations")
    with small.open("rb") as file:
        revision = backups.decode(file, "it")[0].revision
    (later / "versions/later.py").write_text(
        f"from alembic import op\nrevision, down_revision = 'later', {revision!r}\n"
        "def upgrade():\n"
        "    op.execute('ALTER TABLE tokens RENAME COLUMN expires_at TO ended_at')\n"
        "    op.execute('ALTER TABLE tokens ADD COLUMN expires_at DOUBLE')\n"
        "    op.execute(\"UPDATE projects SET name = 'migrated'\")\n"
    )
    set_option = Config.set_main_option
    with monkeypatch.context() as patch:
        patch.setattr(Config, "set_main_option", lambda config, name, _: set_option(config, name, str(later)))
        restore(small, tmp_path / "data", Settings(key=KEY))
        with Site(tmp_path / "data", key=KEY) as site:
            assert (site.client.project("p").name, site.client.pull_state("p", "app")) == (
                "migrated",
                state(note="a secret"),
            )
            site.client.backup(tmp_path / "newer")
    with pytest.raises(TillageError, match="backup was written by a newer Tillage"):
        restore(tmp_path / "newer", tmp_path / "other", Settings(key=KEY))


def test_a_second_restore_of_one_backup_reuses_no_id_of_the_first(small, tmp_path, monkeypatch):
    ids = []
    for hours in (0, 1, 10**6):
        folder, now = tmp_path / str(hours), time.time() + hours * 3600
        monkeypatch.setattr(restoring, "time", SimpleNamespace(time=lambda now=now: now))
        restore(small, folder, Settings(key=KEY))
        with Site(folder, key=KEY) as site:
            project = site.client.create_project("new").id
            site.client.import_state(project, "app", state())
            ids.append((project, site.client.stack(project, "app").id))
    assert all(len(set(kind)) == 3 for kind in zip(*ids, strict=True))


def test_a_backup_replaces_only_a_backup(sqlite_site, tmp_path):
    file = tmp_path / "terraform.tfstate"
    file.write_bytes(state())
    with pytest.raises(TillageError, match="not a backup"):
        sqlite_site.client.backup(file)
    assert file.read_bytes() == state()
    file.write_bytes(b"")
    assert all(sqlite_site.client.backup(file).size == file.stat().st_size for _ in range(2))


def test_credentials_and_rules_survive_two_restores_and_no_repair_is_repeated(
    tmp_path, postgres, monkeypatch
):
    def settings(client):
        name = project.name
        return [*client.variables(name), *client.rules(name), *client.trusts(name), client.vault(name)]

    def lent(client):
        with client.borrowed(project.name, "app", "plan", "ci") as loan:
            return {each.name: each.value for each in loan.inputs}, loan.recovery_key

    with vault.running() as own:
        own.call("POST", f"{own.mount('transit', 'transit')}/keys/tillage")
        own.put("secret/app", word="from Vault")
        role = own.approle(own.policy("secret/data/app"))
        monkeypatch.setenv("VAULT_ADDR", own.url)
        monkeypatch.setenv("VAULT_TOKEN", own.token)
        with Site(tmp_path / "old", transit_key="tillage") as old:
            project = Project(old, tmp_path)
            client, name = old.client, project.name
            project.applying({"app/main.tf": module()}).apply()
            client.connect_vault(name, own.url, login="approle", role=role.role, secret=role.secret)
            client.set_variable(name, "stored", "a secret")
            client.set_variable(name, "fetched", vault="secret/app#word")
            client.set_rule(name, "keep", "protect", ["db.*"])
            client.add_trust(name, "https://127.0.0.1:1", "tillage", {"project_path": "a/b"}, "planner")
            repair = client.repair_state(name, "app", "rm", ["thing.n0"], allow_destroy=True)
            before = settings(client), lent(client)
            client.rotate_key()
            client.backup(tmp_path / "backup")
        for folder, url in ((tmp_path / "second", postgres()), (tmp_path / "third", None)):
            folder.mkdir()
            shutil.copy(tmp_path / "old/key", folder)
            restore(tmp_path / "backup", folder, Settings(transit_key="tillage", database_url=url))
            with Site(folder, url, transit_key="tillage") as new:
                assert (settings(new.client), lent(new.client)) == before
                assert (new.client.run(repair.id).status, new.runner.claim()) == ("interrupted", None)
                new.client.delete_variable(name, new.client.set_variable(name, "later", "x").id)
                new.client.backup(tmp_path / "backup")


def test_a_restored_server_revokes_what_was_lent_to_a_plan(tmp_path, postgres):
    with vault.running() as own:
        database = own.database(postgres())
        with Site(tmp_path / "old", key=KEY) as old:
            project = Project(old, tmp_path)
            old.client.connect_vault(project.name, own.url, login="token", secret=own.token)
            old.client.set_variable(project.name, "USER", kind="env", vault=f"{database.path}#username")
            project.push({"app/main.tf": module()})
            (user,) = old.runner.claim().send("POST", "loan").raise_for_status().json()["inputs"]
            old.client.backup(tmp_path / "backup")
        restore(tmp_path / "backup", tmp_path / "new", Settings(key=KEY))
        assert database.logs_in(user["value"])
        with Site(tmp_path / "new", key=KEY):
            until(lambda: not database.logs_in(user["value"]), 20)
