"""Comparing, searching, rolling back, deleting and importing states, and how little room history takes."""

import itertools
import json
import math
import os
import socket
import threading
import time
from datetime import UTC, datetime

import pytest
import sqlalchemy as sa
from hypothesis import given
from hypothesis import strategies as st

from tests import states
from tests.server.harness import ADMIN, module, state
from tests.support import json_lines, tillage
from tillage.client import Client
from tillage.errors import RefusedError, TillageError, UsageError
from tillage.server.db import tables
from tillage.server.states import contents, deltas, diff, tidying
from tillage.server.states.search import Search


def document(serial=1, outputs=None, **resources):
    """Each resource is `name=attributes`; an attribute named `marked` is recorded as sensitive."""
    marks = [[{"type": "get_attr", "value": "marked"}]]
    listed = [
        {
            "type": name.rpartition("_")[0],
            "name": name.rpartition("_")[2],
            "instances": [
                {"attributes": attributes, "sensitive_attributes": marks * ("marked" in attributes)}
            ],
        }
        for name, attributes in resources.items()
    ]
    return json.dumps(
        {"version": 4, "serial": serial, "lineage": "l", "outputs": outputs or {}, "resources": listed}
    ).encode()


def compact(site):
    while tidying.compact(site.server.db, math.inf, threading.Event()):
        pass


def stored_bytes(site, project):
    blobs, chunks = tables.blobs, tables.blob_chunks
    query = sa.select(sa.func.sum(sa.func.length(chunks.c.data))).join(blobs)
    with site.server.db.read() as tx:
        return tx.execute(query.where(blobs.c.name.startswith(f"project/{project.id}/stack/"))).scalar() or 0


def numbers(project, **options):
    return [each.version for each in project.client.state_versions(project.name, "app", **options)]


def test_a_version_records_its_run_and_commit(project, client):
    job = project.applying({"app/main.tf": module()}).apply()
    (version,) = client.state_versions(project.name, "app")
    assert (version.who, version.run_id, version.commit) == (
        f"run {job.run_id}",
        job.run_id,
        project.latest().commit,
    )


def test_a_diff_is_by_resource_and_shows_no_secret(project, site):
    secret = {"value": "out-secret", "type": "string", "sensitive": True}
    project.state().write(
        document(1, db_a={"size": 1, "marked": "old-secret", "same": 1}, db_gone={"id": "g"})
    )
    new = {
        "size": 2,
        "marked": {"k3y": "new-secret"},
        "same": 1,
        "url": "a:new-secret@h",
        "admin_password": "pw",
        "tags": {"a b": [1]},
    }
    project.state().write(document(2, {"key": secret}, db_a=new))
    assert tillage("state", "diff", project.name, "app", env=site.env).stdout.splitlines() == [
        "~ db.a",
        "    size: 1 -> 2",
        "    marked: (sensitive) -> (sensitive)",
        '    url: null -> "a:***@h"',
        "    admin_password: null -> (sensitive)",
        '    tags["a b"][0]: null -> 1',
        "- db.gone",
        '    id: "g"',
        "+ output.key",
        "    value: (sensitive)",
    ]
    assert [each.change for each in site.client.diff_state(project.name, "app", 0, 1).resources] == [
        "added"
    ] * 2


values = st.recursive(
    st.integers() | st.text("ab", max_size=3) | st.none(),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["a", "type", "value"]), inner)
    ),
    max_leaves=6,
)


@given(values, values, values)
def test_a_marked_value_never_shows_whatever_its_shape(old, new, other):
    sides = [contents.read(document(a_b={"marked": [value, "§"], "other": other})) for value in (old, new)]
    for pair in (sides, (contents.read(document()), sides[0])):
        for resource in diff.compare(*pair):
            shown = [(each.path, each.new) for each in resource.attributes if each.path.startswith("marked")]
            assert shown == [("marked", diff.SENSITIVE)]
    assert bool(diff.compare(*sides)) == (old != new)


def test_a_diff_shows_a_changed_block_that_looks_like_a_typed_value():
    sides = [contents.read(document(dns_a={"record": {"type": kind, "value": "x"}})) for kind in ("A", "TXT")]
    (resource,) = diff.compare(*sides)
    assert [(each.path, each.new) for each in resource.attributes] == [("record.type", '"TXT"')]


def test_a_huge_diff_names_every_resource_but_not_every_attribute():
    many = {"list": list(range(diff.MOST_ATTRIBUTES + 5))}
    first, second = diff.compare(contents.read(document()), contents.read(document(a_a=many, a_b=many)))
    assert (len(first.attributes), first.attributes[-1].path) == (diff.MOST_ATTRIBUTES + 1, "...")
    assert second.attributes == first.attributes[-1:]


@pytest.mark.parametrize(
    "instance",
    [
        b'{"attributes": {"n": 1e999}, "sensitive_attributes": [[{"value": "n"}]]}',
        b'{"attributes": {"id": "\xff"}}',
        b'{"attributes": {"id": "x"}, "sensitive_attributes": [[{"value": []}]]}',
    ],
)
def test_a_malformed_state_does_not_spoil_the_search_of_others(project, client, instance):
    odd = b'{"version": 4, "serial": 1, "resources": [{"type": "a", "name": "b", "instances": [%s]}]}'
    project.state().write(odd % instance).raise_for_status()
    project.state("sound").write(document(a_b={}))
    assert [each.stack for each in client.find_resources(project=project.name)] == ["sound"]
    with pytest.raises(UsageError, match="not in the form"):
        client.diff_state(project.name, "app")


def test_a_version_that_is_not_utf_8_is_not_rolled_back_to(project, client):
    project.state().write(b'{"version": 4, "serial": 1, "\xff": 1}')
    with pytest.raises(TillageError, match="not UTF-8"):
        client.roll_back_state(project.name, "app", 1)


def test_a_version_deleted_anew_during_erasure_has_its_time_to_undo(project, site, client, monkeypatch):
    for serial in (1, 2):
        project.state().write(state(serial))
    client.delete_state(project.name, "app", 1)
    erase = tidying._erase_version

    def overtaken(db, version):
        client.undelete_state(project.name, "app", 1)
        client.delete_state(project.name, "app", 1)
        erase(db, version)

    monkeypatch.setattr(tidying, "_erase_version", overtaken)
    tidying.erase_deleted(site.server.db, time.time())
    assert numbers(project, deleted=True) == [1]


def test_outputs_are_read_without_the_right_to_the_state(project, site):
    outputs = {
        "host": {"value": "db.example", "type": "string"},
        "key": {"value": "k3y", "type": "string", "sensitive": True},
    }
    project.state().write(document(1, outputs, db_a={}))
    env = {**site.env, "TILLAGE_TOKEN": project.token("outputs")}
    listed = json_lines(tillage("state", "outputs", project.name, "app", "--json", env=env))
    assert [(each["name"], each["value"]) for each in listed] == [("host", "db.example"), ("key", None)]
    assert tillage("state", "outputs", project.name, "app", "key", env=env).stdout == "k3y\n"
    assert "lacks the planner role" in tillage("state", "pull", project.name, "app", env=env, status=1).stderr


@pytest.mark.parametrize("depth", [140, 300, 900])
def test_a_deeply_nested_output_is_shown_or_refused(project, site, client, depth):
    value = "[" * depth + "1" + "]" * depth
    body = document(1, {"deep": {"value": "HERE"}}, db_a={"deep": "HERE"}).replace(b'"HERE"', value.encode())
    project.state().write(body).raise_for_status()
    for route in ("outputs", "diff", "resources", "resource?address=db.a", "state/outputs"):
        answer = site.http.get(f"/api/v1/stacks/{project.stack().id}/{route}", auth=project.state().auth)
        assert answer.status_code in (200, 400), route
    if depth < 150:
        assert [each.value for each in client.outputs(project.name, "app")] == [json.loads(value)]


def test_a_write_that_is_too_large_is_audited(project, site, client):
    lock = f"{project.state().path}/lock"
    for content in (bytes(100_000), iter([bytes(100_000)])):
        assert site.http.post(lock, content=content, auth=project.state().auth).status_code == 413
    with socket.create_connection(("127.0.0.1", site.http.base_url.port)) as connection:
        head = f"POST {project.state().path} HTTP/1.1\r\nHost: x\r\nPrivate-Token: {ADMIN}\r\n"
        connection.sendall(f"{head}Content-Length: {257 << 20}\r\n\r\n".encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 413")
    newest = list(itertools.islice(client.audit(action="refused"), 3))
    assert (["too large" in each.detail for each in newest], newest[0].stack) == ([True] * 3, "app")


def test_search_is_current_paged_and_limited_to_what_the_caller_may_read(project, site, client):
    def found(*text, searcher=client, **wanted):
        return [
            (each.stack, each.address, each.id)
            for each in searcher.find_resources(*text, project=project.name, **wanted)
        ]

    project.state("prod/iam").write(
        document(aws_role_ci={"id": "ROLE-1"}, aws_key_ci={"id": "s3cret", "marked": "s3cret"})
    )
    project.state("prod/net").write(document(**{f"aws_vpc_n{n}": {"id": f"vpc-{n}"} for n in range(700)}))
    assert (
        found(id="role-1")
        == found(type="aws_ro*")
        == found("_role.")
        == [("prod/iam", "aws_role.ci", "ROLE-1")]
    )
    assert found("s3cret") == found(address="aws_vpc.n[1]") == []
    assert len(set(found(type="aws_vpc"))) == 700
    project.state("prod/net").write(document(2, aws_vpc_new={"id": "vpc-9"}))
    assert found("vpc-9") == [("prod/net", "aws_vpc.new", "vpc-9")]
    with Client(site.url, project.token("planner", "*/net")) as team:
        assert {stack for stack, _, _ in found(searcher=team)} == {"prod/net"}
    client.delete_state(project.name, "prod/net")
    Search(site.server.db).catch_up()
    assert found("vpc") == []
    with site.server.db.read() as tx:
        assert "ROLE-1" not in repr(
            [list(tx.execute(table.select())) for table in tables.metadata.sorted_tables]
        )


def test_a_rollback_is_a_new_version_that_stales_plans_and_holds_the_next(auto, client):
    for serial in (1, 2):
        auto.state().write(state(serial, note=f"v{serial}"))
    waiting = auto.planned({"app/main.tf": module()}, "delete")
    auto.state().lock()
    with pytest.raises(RefusedError, match="locked"):
        client.roll_back_state(auto.name, "app", 1)
    auto.state().unlock()
    made = client.roll_back_state(auto.name, "app", 1)
    assert (made.version, made.serial, made.origin) == (3, 3, "rollback")
    assert auto.state().read().json() == json.loads(state(3, note="v1"))
    assert client.run(waiting.id).status == "stale"
    assert "rolled its state back" in auto.planned(None, "create").reason


def test_a_deleted_state_comes_back_until_its_time_is_over_and_never_looks_empty(project, site, client):
    backend = project.state()
    backend.write(state())
    client.delete_state(project.name, "app")
    tidying.erase_deleted(site.server.db, time.time() - 60)
    client.undelete_state(project.name, "app")
    assert backend.read().content == state()
    with pytest.raises(RefusedError, match="only a deleted"):
        client.purge_state(project.name, "app")

    client.delete_state(project.name, "app")
    tidying.erase_deleted(site.server.db, math.inf)
    assert (backend.read().status_code, stored_bytes(site, project)) == (410, 0)
    with pytest.raises(TillageError, match="time to undo is over"):
        client.undelete_state(project.name, "app")
    client.purge_state(project.name, "app")
    assert [backend.read().status_code, backend.write(state(7)).status_code] == [204, 200]


def test_purging_the_state_of_a_stack_with_code_holds_its_next_plan(auto, client):
    auto.applying({"app/main.tf": module()}).apply()
    client.delete_state(auto.name, "app")
    client.purge_state(auto.name, "app")
    assert "purged" in auto.planned(None, "create").reason


def test_history_takes_under_a_tenth_of_its_size_and_reads_back_exactly(project, site, client):
    noise = os.urandom(15_000).hex().encode()  # certificates and keys, which no compressor shrinks
    written = [
        each.replace(b'"outputs": {}', b'"noise": "%s"' % noise)
        for each in itertools.islice(states.history(10_000), 60)
    ]
    for each in written:
        project.state().write(each)
    assert stored_bytes(site, project) > sum(map(len, written)) / 4
    compact(site)
    assert stored_bytes(site, project) < sum(map(len, written)) / 20
    for number in (3, 4, 30, 50, 59):
        client.delete_state(project.name, "app", number)
    tidying.erase_deleted(site.server.db, math.inf)
    assert len(numbers(project)) == 55
    assert len(list(client.audit(project=project.name, action="state.erase"))) == 5
    for number in (1, 2, 5, 29, 31, 49, 51, 58, 60):
        assert client.pull_state(project.name, "app", number) == written[number - 1]


@given(st.binary(max_size=200), st.binary(max_size=200), st.sampled_from([1, 1, 1, 20_000]))
def test_a_delta_gives_back_its_state(state, base, times):
    assert deltas.decode(deltas.encode(state * times, base * times), base * times) == state * times


def test_retention_spares_the_current_state_and_leaves_time_to_undo(project, site, client):
    for serial in range(1, 6):
        project.state().write(state(serial))
    compact(site)
    tidying.apply_retention(site.server.db, time.time())
    client.update_project(project.name, keep_versions=3, keep_days=1)
    tidying.apply_retention(site.server.db, time.time())
    assert numbers(project) == [5, 4, 3, 2, 1]
    tidying.apply_retention(site.server.db, time.time() + 2 * 86400)
    assert (numbers(project), numbers(project, deleted=True)) == ([5, 4, 3], [2, 1])
    client.undelete_state(project.name, "app", 1)
    assert client.pull_state(project.name, "app", 1) == state(1)
    client.update_project(project.name, keep_versions=0)
    tidying.apply_retention(site.server.db, time.time() + 2 * 86400)
    assert numbers(project) == [5]


def test_an_import_is_never_seen_half_done_and_can_be_repeated_or_continued(project, client):
    def send(*serials, **options):
        return [
            client.import_state(project.name, "app", state(serial), last=serial == serials[-1], **options).new
            for serial in serials
        ]

    then = datetime(2020, 1, 2, tzinfo=UTC)
    client.import_state(project.name, "app", state(3), last=False, written_at=then, written_by="ann")
    backend = project.state()
    assert {each.status_code for each in (backend.read(), backend.lock(), backend.write(state(9)))} == {409}
    assert send(3, 5) == [False, True]
    assert send(2, 3, 5, 8) == [False, False, False, True]
    assert backend.read().content == state(8)
    oldest = list(client.state_versions(project.name, "app"))[-1]
    assert (oldest.serial, oldest.who, oldest.created_at, oldest.origin) == (3, "ann", then, "import")

    backend.write(state(9, note="written here"))
    assert send(5, 8) == [False, False]
    with pytest.raises(RefusedError, match="--force"):
        send(8, 9, 10)
    assert backend.read().content == state(9, note="written here")
    assert send(10, force=True) == [True]
    with pytest.raises(UsageError):
        client.pull_state(project.name, "never")
