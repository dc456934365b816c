"""Paging, limits and failures, and what is peculiar to GitHub or GitLab, on their fakes."""

import dataclasses
import time

import pytest
from joserfc.jwk import RSAKey

from tests.forges.fake_github import PERMISSIONS
from tests.forges.fake_host import Answer
from tests.server.remotes import NAME, https_server, proxy_server
from tests.support import free_port, git, until
from tillage.server.forges.forge import ForgeError, Settings
from tillage.server.forges.rest import MAX_PAGES

MARKER = "<!-- tillage -->"


def with_pulls(host, count=1):
    repo = host.repository()
    repo.commit({"main.tf": ""}, "idea")
    first = repo.pulls[repo.open_pull("idea")]
    repo.pulls |= {n: dataclasses.replace(first, number=n, notes=[]) for n in range(2, count + 1)}
    return repo


def failure(call, *args):
    with pytest.raises(ForgeError) as raised:
        call(*args)
    return raised.value


def refuse(host, *answer):
    def before(_):
        raise Answer(*answer)

    host.before = before


@pytest.fixture(params=["github", "gitlab"])
def host(request):
    return request.getfixturevalue(request.param)


def test_an_idle_poll_of_100_takes_one_request_and_keeps_the_versions(host, connected):
    forge = connected(with_pulls(host, 100).settings())
    host.ahead = 100
    first = forge.open_pulls()
    host.requests.clear()
    assert (len(first), forge.open_pulls(), forge.comments([], 0)) == (100, first, [])
    assert len(host.requests) == 1


def test_an_unchanged_list_is_not_sent_again_and_a_new_page_is_noticed(host, connected):
    repo = with_pulls(host, 101)
    forge = connected(repo.settings())
    forge.open_pulls()
    host.requests.clear()
    assert len(forge.open_pulls()) == 101
    assert {status for *_, status in host.requests} == {304}
    repo.close(1)
    assert len(forge.open_pulls()) == 100
    repo.reopen(1)
    assert len(forge.open_pulls()) == 101


def test_a_pull_request_that_closes_between_pages_hides_no_other(host, connected):
    repo = with_pulls(host, 150)
    host.before = lambda request: request.query.get("page") == "2" and repo.close(150)
    assert {pull.number for pull in connected(repo.settings()).open_pulls()} == set(range(1, 150))


def test_links_and_redirects_lead_to_no_other_server_and_paging_ends(github, gitlab, connected):
    forge = connected(github.repository().settings())
    elsewhere = f"{gitlab.url}/api/v4/user?page=2"
    refuse(github, 200, [], {"Link": f'<{elsewhere}>; rel="next"'})
    assert f"more than {MAX_PAGES} pages" in str(failure(forge.open_pulls))
    refuse(github, 301, "Moved Permanently", {"Location": elsewhere})
    assert "new URL" in str(failure(forge.open_pulls))
    assert (len(github.requests), gitlab.requests) == (MAX_PAGES + 1, [])


def test_after_a_rate_limit_nothing_is_asked(host, connected):
    forge = connected(host.repository().settings())
    host.quota, host.ahead = 0, 1000
    errors = failure(forge.open_pulls), failure(forge.pull, 1)
    assert all(110 < error.retry_after <= 120 and not error.permanent for error in errors)
    assert len(host.requests) == 1


def test_requests_resume_when_the_limit_has_passed(github, connected):
    forge = connected(github.repository().settings())
    refuse(github, 403, "Slow down", {"Retry-After": 1})
    began = time.monotonic()
    assert failure(forge.open_pulls).retry_after == 1
    github.before = None
    until(lambda: forge.check() == [])
    assert time.monotonic() - began >= 1


def test_a_limit_on_new_comments_that_names_no_time_lasts_a_minute(host, connected):
    repo = with_pulls(host)
    forge = connected(repo.settings())
    for _ in range({"github": 80, "gitlab": 60}[host.kind]):
        host.count_creation(repo.owner)
    assert failure(forge.put_comment, 1, MARKER, MARKER, None).retry_after == 60


def test_an_outage_or_a_lost_answer_makes_no_second_comment(host, connected):
    repo = with_pulls(host)
    for _ in range(120):
        repo.comment(1, "chatter")
    forge = connected(repo.settings())
    host.down = True
    assert not failure(forge.put_comment, 1, MARKER, MARKER, None).permanent
    assert "503" in forge.check()[0]
    host.down, host.lose_answers = False, 1
    assert not failure(forge.put_comment, 1, MARKER, MARKER, None).permanent
    made = forge.put_comment(1, MARKER, f"{MARKER} new", None)
    assert repo.comments(1)[120:] == [{"id": made, "author": repo.owner.login, "body": f"{MARKER} new"}]


def test_errors_repeat_no_token_and_nonsense_is_an_error(host, connected):
    repo = host.repository()
    forge = connected(repo.settings())
    refuse(host, 400, f"what is {repo.token}?")
    assert "what is ***?" in str(failure(forge.open_pulls))
    for nonsense in (b"<html>Sign in</html>", b"\xff", [{"id": 1}]):
        refuse(host, 200, nonsense)
        assert "kind and URL" in str(failure(forge.open_pulls))


def test_bots_and_system_notes_are_not_comments(host, connected):
    repo = with_pulls(host)
    repo.comment(
        1, "!apply", repo.collaborator(login={"github": "ci[bot]", "gitlab": "project_7_bot_a1"}[host.kind])
    )
    repo.review(1, repo.collaborator())
    forge = connected(repo.settings())
    assert forge.comments(forge.open_pulls(), 0) == []


def test_a_comment_that_replaces_a_deleted_one_changes_the_version(host, connected):
    repo = with_pulls(host)
    forge, first = connected(repo.settings()), repo.comment(1, "!repaln")
    before = forge.pull(1).version
    repo.delete_comment(first)
    repo.comment(1, "!replan")
    host.ahead = 65
    assert forge.pull(1).version != before


def test_a_proxy_and_a_private_ca_are_used_but_not_for_loopback(github, tmp_path, monkeypatch, connected):
    pages = {"/api/v3/repos/o/r/pulls": ("[]", [])}
    with (
        https_server(tmp_path, tmp_path, "token", pages) as (url, certificate),
        proxy_server(int(url.rpartition(":")[2])) as (proxy, tunnels),
    ):
        monkeypatch.setenv("https_proxy", f"http://{proxy}")
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
        monkeypatch.setenv("no_proxy", "")
        settings = Settings("github", f"{url.replace('127.0.0.1', NAME)}/o/r", "token")
        assert "SSL_CERT_FILE" in connected(settings).check()[0]
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert (connected(settings).open_pulls(), len(tunnels)) == ([], 2)
        assert connected(github.repository().settings()).open_pulls() == []


def test_an_app_keeps_its_token_renews_it_and_knows_its_comment(github, connected, tmp_path):
    repo = with_pulls(github)
    forge = connected(repo.install_app())
    assert forge.check() == []
    token, made = forge.git_token(), forge.put_comment(1, MARKER, MARKER, None)
    assert forge.git_token() == token
    assert "refs/pull/1/head" in git(tmp_path, "ls-remote", repo.url.replace("//", f"//x:{token}@"))
    github.ahead = 3100
    forge.open_pulls()
    assert forge.git_token() != token
    del github.users[forge.git_token()]
    assert not failure(forge.open_pulls).permanent
    assert forge.put_comment(1, MARKER, f"{MARKER} new", None) == made


def test_the_check_names_what_an_app_lacks(github, connected):
    repo = github.repository()
    settings = repo.install_app(["contents:write", "pull_requests:read"])
    pulls, statuses = connected(settings).check()
    assert "pull_requests: write" in pulls
    assert "statuses: write" in statuses
    other = RSAKey.generate_key(2048).as_pem(private=True).decode()
    assert "private key" in connected(dataclasses.replace(settings, token=other)).check()[0]
    repo.installed = None
    assert "install it" in connected(settings).check()[0]


@pytest.mark.parametrize("missing", PERMISSIONS)
def test_the_check_names_what_a_github_token_lacks(github, connected, missing):
    repo = github.repository()
    [problem] = connected(repo.settings(repo.collaborator(scopes=set(PERMISSIONS) - {missing}))).check()
    assert missing.replace("_", " ").replace(":", ": ") in problem.lower()


def test_on_github_a_dismissed_approval_is_none_and_a_lock_is_permanent(github, connected):
    repo = with_pulls(github)
    forge, writer = connected(repo.settings()), repo.collaborator()
    repo.review(1, writer)
    repo.review(1, writer, "dismiss")
    assert forge.approvers(forge.pull(1)) == []
    repo.pulls[1].locked = True
    assert failure(forge.put_comment, 1, MARKER, MARKER, None).permanent
    blind = connected(repo.settings(repo.collaborator("read")))
    assert "use a token" in str(failure(blind.can_write, writer.account))


@pytest.mark.parametrize("scope", ["read_api", "read_repository"])
def test_the_check_asks_gitlab_for_the_scope_api(gitlab, connected, scope):
    repo = gitlab.repository()
    [problem] = connected(repo.settings(repo.collaborator(scopes=[scope]))).check()
    assert "the scope api" in problem


@pytest.mark.parametrize("dated", [True, False])
def test_a_gitlab_approval_is_of_the_head_that_it_followed(gitlab, connected, dated):
    gitlab.dates_approvals = dated
    repo = with_pulls(gitlab)
    forge, writer = connected(repo.settings()), repo.collaborator()
    old = forge.pull(1)
    gitlab.ahead += 1
    repo.review(1, writer)
    repo.review(1, repo.owner)
    assert forge.approvers(old) == [writer.account]
    repo.commit({"more.tf": ""}, "idea")
    repo.comment(1, "approved this merge request", writer)
    assert forge.approvers(forge.pull(1)) == []
    gitlab.ahead += 1
    repo.review(1, writer)
    assert (forge.approvers(old), forge.approvers(forge.pull(1))) == ([], [writer.account])


def test_a_gitlab_status_joins_the_heads_pipeline_and_a_fork_names_none_of_our_branches(gitlab, connected):
    repo = with_pulls(gitlab)
    forge, fork = connected(repo.settings()), repo.fork(gitlab.user())
    forge.set_status(forge.pull(1), "pending", "Planning", None)
    repo.pipelines = {repo.head("idea"): 77, fork.commit({"fork.tf": ""}): 78}
    forge.set_status(forge.pull(1), "success", "Planned", None)
    forge.set_status(forge.pull(repo.open_pull("main", fork=fork)), "success", "Planned", None)
    assert repo.jobs == ["idea", 77, "refs/merge-requests/2/head"]
    refuse(gitlab, 409, "Another update is in progress")
    assert not failure(forge.pull, 1).permanent
