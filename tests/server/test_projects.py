import shutil
import socket

import pytest

from tests.server.harness import Project, Site, module, state
from tests.server.remotes import https_server, ssh_server
from tests.support import commit, git, until
from tillage.errors import RefusedError, UsageError
from tillage.server.projects.remote import check_branch, check_url

TWO = {"app/main.tf": module(), "db/main.tf": module()}


def queued(project):
    """The stacks with a queued run, which is then canceled."""
    stacks = sorted(run.stack for run in project.client.runs(project.name, status="queued"))
    project.clear()
    return stacks


def test_a_branch_is_polled_at_its_interval(project, client):
    client.update_project(project.name, interval=0.1, repo=f"file://{project.repo}")
    for value in (1, 2):
        head = commit(project.repo, {"app/main.tf": module(value)})
        until(lambda head=head: [run for run in client.runs(project.name) if run.commit == head])
    client.update_project(project.name, interval=3600)
    assert [run.status for run in client.runs(project.name)] == ["queued", "stale"]


def test_a_commit_queues_the_stacks_it_affects_once(project, client):
    project.push(
        {**TWO, "app/main.tf": 'module "m" {\n  source = "../modules/m"\n}\n', "modules/m/main.tf": ""}
    )
    assert queued(project) == ["app", "db"]
    project.push({"modules/m/main.tf": module()})
    client.poll(project.name)
    assert queued(project) == ["app"]
    project.push({"README.md": "words"})
    assert queued(project) == []


@pytest.mark.parametrize("mirror_deleted", [False, True])
def test_a_force_push_plans_everything(project, site, client, mirror_deleted):
    project.push(TWO)
    project.clear()
    git(project.repo, "commit", "--amend", "-m", "Rewritten")
    if mirror_deleted:
        shutil.rmtree(site.folder / "mirrors")
    assert client.poll(project.name).error is None
    assert queued(project) == ["app", "db"]


def test_the_default_branch_is_the_remotes_head_and_another_can_be_chosen(project, client):
    main = project.push(TWO)
    git(project.repo, "switch", "-c", "release/1")
    project.push({"app/main.tf": module(2)})
    client.update_project(project.name, branch="main")
    assert client.poll(project.name).commit == main
    assert {run.commit for run in client.runs(project.name, status="queued")} == {main}
    client.update_project(project.name, branch="missing")
    assert "missing" in client.poll(project.name).error


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("stacks: [{path: app, colour: red}]", "colour"),
        ("stacks: [{path: app, depends_on: [db]}, {path: db, depends_on: [app]}]", "cycle"),
    ],
)
def test_a_broken_configuration_fails_the_project_until_it_is_fixed(project, client, config, cause):
    good = project.push(TWO)
    project.clear()
    commit(project.repo, {"tillage.yaml": config, "app/main.tf": module(2)})
    failed = client.poll(project.name)
    assert (failed.commit, "tillage.yaml" in failed.error, cause in failed.error) == (good, True, True)
    project.push({"tillage.yaml": None})
    assert queued(project) == ["app"]


def test_an_unreachable_repository_recovers_by_itself(project, client):
    project.push(TWO)
    away = project.repo.rename(project.repo.with_name("away"))
    client.update_project(project.name, interval=0.1)
    assert str(project.repo) in until(lambda: client.project(project.name).error)
    assert {stack.status for stack in client.stacks(project.name)} == {"active"}
    away.rename(project.repo)
    until(lambda: client.project(project.name).error is None)
    client.update_project(project.name, interval=3600)


def test_a_repository_that_hangs_times_out_and_delays_no_other(tmp_path):
    with (
        socket.create_server(("127.0.0.1", 0)) as mute,
        Site(tmp_path / "data", git_timeout_seconds=3) as site,
    ):
        site.client.create_project("slow", repo=f"https://127.0.0.1:{mute.getsockname()[1]}/repo.git")
        Project(site, tmp_path).push(TWO)
        assert site.client.project("slow").polled_at is None
        assert "took over 3 seconds" in until(lambda: site.client.project("slow").error)


def test_https_uses_the_token_and_leaves_it_nowhere(sqlite_site, tmp_path, monkeypatch):
    project, client, token = Project(sqlite_site, tmp_path), sqlite_site.client, "s3cret-$forge'token"
    with https_server(tmp_path, tmp_path, token) as (url, certificate):
        client.update_project(project.name, repo=f"{url}/{project.name}", forge_token="wrong-token")
        assert "certificate" in client.poll(project.name).error
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        monkeypatch.delenv("GIT_SSL_CAINFO", raising=False)
        error = client.poll(project.name).error
        assert ("Authentication failed" in error, "wrong-token" in error) == (True, False)

        client.update_project(project.name, forge_token=token)
        project.push(TWO)
        files = [
            path
            for path in sqlite_site.folder.rglob("*")
            if path.is_file() and path.parent != sqlite_site.folder
        ]
        assert [path for path in files if token.encode() in path.read_bytes()] == []

        client.update_project(project.name, repo=f"{url}/{project.name}/.git")
        assert "could not read Username" in client.poll(project.name).error


def test_ssh_uses_the_servers_own_setup(sqlite_site, tmp_path, monkeypatch):
    project, client = Project(sqlite_site, tmp_path), sqlite_site.client
    with ssh_server(tmp_path) as (url, command):
        monkeypatch.setenv("GIT_SSH_COMMAND", command.replace("known_hosts", "unknown_hosts"))
        client.update_project(project.name, repo=f"{url}{project.repo}")
        assert "Host key verification failed" in client.poll(project.name).error
        monkeypatch.setenv("GIT_SSH_COMMAND", command)
        project.push(TWO)
    assert queued(project) == ["app", "db"]


@pytest.mark.parametrize(
    "url",
    [
        "https://host.invalid/a.git",
        "git@host.invalid:a/b.git",
        "ssh://git@host.invalid:22/a",
        "/srv/a",
        "file:///a",
    ],
)
def test_ordinary_urls_are_accepted(url):
    assert check_url(url) is None


@pytest.mark.parametrize(
    "url",
    [
        "--upload-pack=x",
        "ext::x",
        "ssh://-oOption=x/a",
        "-oOption:a",
        "https://user:hunter2@host.invalid/a",
        "https://ghp_hunter2@host.invalid/a",
        "https://host.invalid/a?token=hunter2",
        "user:hunter2@host.invalid:a",
        "http://host.invalid/a",
        "git://host.invalid/a",
        "https://[broken/a",
        "relative/path",
        "/a\nb",
    ],
)
def test_a_dangerous_url_is_refused_without_being_repeated(url):
    with pytest.raises(UsageError) as refusal:
        check_url(url)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("branch", ["-x", "a:b", "*", "a..b", "a b", "a/", "x.lock"])
def test_a_branch_is_never_a_refspec_or_an_option(branch):
    with pytest.raises(UsageError, match="not a valid branch"):
        check_branch(branch)


def test_a_project_is_deleted_only_if_that_loses_no_state(project, site, client, tmp_path):
    project.state().write(state())
    with pytest.raises(RefusedError, match="app has state"):
        client.delete_project(project.name)

    spare = Project(site, tmp_path)
    spare.push(TWO)
    job, token = site.runner.claim(), spare.token("admin")
    client.delete_project(spare.name)
    assert job.send("POST", "pulse").status_code == 410
    assert client.create_project(spare.name).id > spare.id
    assert site.http.get("/api/v1/projects", auth=("", token)).status_code == 401


def test_a_name_is_unique_and_cannot_be_taken_for_an_id(project, client):
    assert client.project(project.id).name == project.name
    for name in (project.name, "42", "a//b", ".."):
        with pytest.raises(UsageError):
            client.create_project(name)
