import os

import pytest

from tests.server.harness import ADMIN, Backend, module, state, together
from tillage.errors import RefusedError
from tillage.server.access.actor import new_secret
from tillage.server.db import tables


def test_a_retried_request_changes_nothing_more(project, client):
    backend = project.state()
    assert backend.read().status_code == 204
    for request in (backend.lock, lambda: backend.write(state(), "L"), backend.unlock):
        assert [request().status_code, request().status_code] == [200, 200]
    backend.write(state(0, lineage="forced"))
    assert [(each.version, each.serial) for each in client.state_versions(project.name, "app")] == [
        (2, 0),
        (1, 1),
    ]


def test_a_retried_unlock_succeeds_and_leaves_the_next_holder_alone(project):
    backend = project.state()
    for request in (backend.lock, backend.unlock, lambda: backend.lock("next"), backend.unlock):
        assert request().status_code == 200
    assert project.stack().lock.id == "next"


def test_a_bad_write_is_refused_and_changes_nothing(project, client):
    backend = project.state()
    backend.write(state())
    backend.lock()
    not_states = [b"", b"{}", b"[]", state(2)[:-1], b'{"serial": 2, "lineage": "x"}', b"\xff", state(2**70)]
    assert {backend.write(body, "L").status_code for body in not_states} == {422}
    assert backend.write(state(2), "L", {"Content-MD5": "1B2M2Y8AsgTpgAmY7PhCfg=="}).status_code == 400
    assert [backend.write(state(2)).status_code, backend.write(state(2), "other").status_code] == [409, 409]
    assert [backend.unlock("other").json()["ID"], backend.lock("other").json()["ID"]] == ["L", "L"]
    assert (backend.read().content, list(client.rescued_states(project.name, "app"))) == (state(), [])


def test_no_mistake_looks_like_an_empty_state_or_is_redirected(project, site):
    base = f"/api/v4/projects/{project.name}/terraform/state"
    for path, token, status in [
        (f"{base}/app", new_secret(), 401),
        (f"{base}/app", project.token("viewer"), 403),
        (f"{base}/app", project.token("admin", "other/*"), 403),
        ("/api/v4/projects/missing/terraform/state/app", ADMIN, 403),
        (f"/api/v4/projects/{'9' * 30}/terraform/state/app", ADMIN, 403),
        ("/api/v1/stacks/999999/state", ADMIN, 403),
        (f"{base}/app/", ADMIN, 400),
        (f"{base}/prod//app", ADMIN, 400),
        (f"/api/v4/projects/group/{project.name}/terraform/state/app", ADMIN, 400),
        ("/api/v1/stacks/1/state/", ADMIN, 400),
        (f"{site.url}/{base}/app", ADMIN, 400),
        (f"/api/v1{base}/app", ADMIN, 400),
        (f"{base.replace('v4', 'v1')}/app", ADMIN, 400),
        (f"{base.removeprefix('/api/v4')}/app", ADMIN, 400),
        ("/api/v1/stacks//state", ADMIN, 400),
        ("/api/v1/stacks/1/state.tfstate", ADMIN, 400),
        (f"{base}/app/versions/{'9' * 5000}", ADMIN, 400),
        (f"{base}/a%00b", ADMIN, 400),
        (f"{base}/%FF", ADMIN, 400),
    ]:
        backend = Backend(site.http, path, token)
        for response in (backend.read(), backend.write(state())):
            assert (path, response.status_code, bool(response.json()["detail"])) == (path, status, True)


def test_a_name_that_reads_as_a_version_is_neither_empty_nor_written(project, site):
    backend = Backend(site.http, project.state("api").path + "/versions/2", ADMIN)
    answers = (backend.read(), backend.lock(), backend.write(state()))
    assert [each.status_code for each in answers] == [409, 400, 400]
    assert site.http.delete(backend.path, auth=backend.auth).status_code == 404


def test_a_former_name_does_not_look_empty_while_its_folder_remains(project, client):
    project.applying({"app/main.tf": module()}).apply()
    client.move_stack(project.name, "app", "web")
    project.push({"README": "the folder has not moved yet"})
    assert project.state().read().status_code == 410


def test_a_stranger_cannot_tell_which_projects_exist(project, site):
    client = site.client
    stranger = client.create_token("t", "admin", project=client.create_project(f"{project.name}-2").name)
    there, missing = (
        Backend(site.http, f"/api/v4/projects/{name}/terraform/state/app", stranger.secret).read()
        for name in (project.name, "missing")
    )
    assert (there.status_code, there.text) == (403, missing.text)


def test_a_write_whose_lock_was_taken_away_for_a_move_is_kept(project, client):
    project.state().write(state())
    project.state("web").lock()
    client.unlock_stack(project.name, "web")
    client.move_stack(project.name, "app", "web")
    assert project.state("web").write(state(5), "L").status_code == 409
    assert [each.serial for each in client.rescued_states(project.name, "web")] == [5]


def test_one_of_many_lockers_wins(project):
    answers = together(200, lambda number: project.state().lock(f"lock-{number}"))
    assert sorted(answer.status_code for answer in answers) == [200] + [409] * 199
    assert {answer.json()["ID"] for answer in answers if answer.is_error} == {project.stack().lock.id}


def test_concurrent_writes_each_become_a_version(project, client):
    together(10, lambda number: project.state().write(state(number)))
    stored = {client.pull_state(project.name, "app", version) for version in range(1, 11)}
    assert stored == {state(number) for number in range(10)}


def test_a_large_state_comes_back_whole(project):
    large = state(note=os.urandom(3_000_000).hex())
    assert project.state().write(large).status_code == 200
    assert project.state().read().content == large


def test_recovering_over_newer_writes_needs_force(project, client):
    backend = project.state()
    backend.lock()
    client.unlock_stack(project.name, "app")
    backend.write(state(1, note="newer"))
    backend.write(state(1, note="cut off"), "L")
    (rescued,) = client.rescued_states(project.name, "app")
    assert client.pull_rescued(project.name, "app", rescued.id) == state(1, note="cut off")
    with pytest.raises(RefusedError, match="--force"):
        client.recover_state(project.name, "app", rescued.id)
    for _ in range(2):
        assert client.recover_state(project.name, "app", rescued.id, force=True).version == 2
    assert client.pull_state(project.name, "app", 1) == state(1, note="newer")


def test_nothing_secret_is_readable_in_the_database(project, site, client):
    secret = "hunter2-" + os.urandom(8).hex()
    client.update_project(project.name, forge_token=secret)
    project.state().write(state(note=secret))
    job = project.applying({"app/main.tf": module()}, providers=secret)
    job.send("POST", "log?seq=0", content=secret)
    job.send("POST", "rescue", content=secret)
    job.end("failed", secret)
    with site.server.db.read() as tx:
        dump = repr([list(map(tuple, tx.execute(table.select()))) for table in tables.metadata.sorted_tables])
    assert project.name in dump
    assert [
        each for each in (secret, ADMIN, site.runner.token, job.lease, job.state_token) if each in dump
    ] == []
