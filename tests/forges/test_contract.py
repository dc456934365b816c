"""What `Forge` promises, on real Gitea and on the fakes of GitHub and GitLab."""

import dataclasses
import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.forges.fakes import FakeGitHub, FakeGitLab
from tests.forges.hosting import unique
from tests.support import free_port, git, until
from tillage.server.forges.forge import Account, ForgeError
from tillage.server.forges.webhooks import is_genuine

MARKER = "<!-- tillage -->"


@pytest.fixture(scope="module", params=["gitea", "github", "gitlab"])
def repo(request):
    if request.param == "gitea":
        yield request.getfixturevalue("gitea").repository()
    else:
        with FakeGitHub() if request.param == "github" else FakeGitLab() as host:
            yield host.repository()


@pytest.fixture(scope="module")
def writer(repo):
    return repo.collaborator("write")


@pytest.fixture(scope="module")
def reader(repo):
    return repo.collaborator("read")


@pytest.fixture(scope="module")
def number(repo):
    return propose(repo)[0]


@pytest.fixture
def forge(repo, connected):
    return connected(repo.settings())


def propose(repo, **options):
    branch = unique("branch")
    head = repo.commit({f"{branch}.tf": ""}, branch)
    return repo.open_pull(branch, **options), branch, head


def listed(forge, number):
    return next((pull for pull in forge.open_pulls() if pull.number == number), None)


def test_a_pull_request_is_followed_through_reviews_and_a_push_to_its_merge(repo, forge, writer, reader):
    number, branch, head = propose(repo)
    pull = listed(forge, number)
    assert (pull.state, pull.author, pull.head, pull.base) == ("open", repo.owner.account, head, "main")
    assert (pull.from_fork, pull.draft, pull.merge_commit) == (False, False, None)
    assert pull.url.endswith(f"/{number}")

    repo.review(number, reader)
    assert forge.approvers(pull) == []
    repo.review(number, writer)
    repo.review(number, writer, "comment")
    repo.review(number, reader, "object")
    assert forge.approvers(pull) == [writer.account]

    head = repo.commit({"more.tf": ""}, branch)
    until(lambda: forge.pull(number).head == head)
    pull = forge.pull(number)
    assert forge.approvers(pull) == []
    repo.review(number, writer)
    other = repo.team_member("write")
    repo.review(number, other, "object")
    assert forge.approvers(pull) == []
    repo.review(number, other)
    assert set(forge.approvers(pull)) == {writer.account, other.account}

    merged = repo.merge(number, "squash")
    assert (forge.pull(number).state, forge.pull(number).merge_commit) == ("merged", merged)
    assert listed(forge, number) is None


def test_a_forks_draft_is_fetched_from_the_base_and_gets_a_status(repo, forge, reader, tmp_path):
    fork = repo.fork(reader)
    head = fork.commit({"fork.tf": ""}, "idea")
    pull = forge.pull(repo.open_pull("idea", fork=fork, draft=True))
    assert (pull.from_fork, pull.draft, pull.author) == (True, True, reader.account)
    remote = repo.url.replace("//", f"//x-access-token:{forge.git_token()}@")
    assert git(tmp_path, "ls-remote", remote, pull.head_ref).split()[0] == head
    forge.set_status(pull, "success", "No changes", None)
    assert repo.statuses(head)[-1]["state"] == "success"
    repo.close(pull.number)
    assert (forge.pull(pull.number).state, forge.pull(pull.number).merge_commit) == ("closed", None)


def test_every_comment_changes_the_version(repo, forge, number, writer):
    versions = [listed(forge, number).version]
    for _ in range(3):
        repo.comment(number, "again", writer)
        versions.append(listed(forge, number).version)
    assert len(set(versions)) == 4


def test_comments_are_peoples_own_words_since_a_time(repo, forge, number, writer):
    edited = repo.comment(number, "harmless", writer)
    pull = forge.pull(number)
    made = forge.comments([pull], 0)[-1].created_at
    until(lambda: time.time() > made + 1.05)
    since = time.time()
    ids = [repo.comment(number, "!replan"), repo.comment(number, "!help", writer)]
    repo.edit_comment(edited, "!apply")
    assert [(c.id, c.pull, c.author, c.body) for c in forge.comments([pull], since)] == [
        (ids[0], number, repo.owner.account, "!replan"),
        (ids[1], number, writer.account, "!help"),
    ]
    assert edited not in [comment.id for comment in forge.comments([pull], 0)]
    gone = dataclasses.replace(pull, number=9999)
    assert [comment.id for comment in forge.comments([gone, pull], since)] == ids


def test_there_is_one_comment_of_ours_whatever_happens_to_it(repo, forge, number, writer):
    others = {repo.comment(number, f"{MARKER}\nmine", writer), repo.comment(number, f"> {MARKER}\nquoted")}

    def ours():
        return [
            (c["id"], c["body"])
            for c in repo.comments(number)
            if MARKER in c["body"] and c["id"] not in others
        ]

    with ThreadPoolExecutor(4) as pool:
        [first] = set(pool.map(lambda _: forge.put_comment(number, MARKER, f"{MARKER}\n1", None), range(4)))
    assert forge.put_comment(number, MARKER, f"{MARKER}\n2", first) == first
    assert forge.put_comment(number, MARKER, f"{MARKER}\n3", None) == first
    assert ours() == [(first, f"{MARKER}\n3")]
    repo.delete_comment(first)
    longest = (MARKER + "é→🌱" * forge.comment_limit)[: forge.comment_limit]
    second = forge.put_comment(number, MARKER, f"{MARKER}\n4", first)
    assert forge.put_comment(number, MARKER, longest, first) == second
    assert ours() == [(second, longest)]
    with pytest.raises(ForgeError) as refused:
        forge.put_comment(number, MARKER, longest + "x", second)
    assert refused.value.permanent


def test_a_status_may_be_repeated_and_is_cut_to_fit(repo, forge, number):
    pull = forge.pull(number)
    for status in ("pending", "pending", "failure"):
        forge.set_status(pull, status, "🌱 long " * 100, "https://tillage.example/runs/1")
    last = repo.statuses(pull.head)[-1]
    assert (last["name"], last["state"], last["url"]) == (
        "tillage",
        "failure",
        "https://tillage.example/runs/1",
    )


def test_only_writers_can_write(repo, forge, writer, reader):
    for user in (repo.owner, writer, repo.team_member("write")):
        assert forge.can_write(user.account)
    for user in (reader, repo.team_member("read"), repo.host.user()):
        assert not forge.can_write(user.account)
    assert not forge.can_write(Account(99999, "nobody"))
    assert not forge.can_write(Account(99999, writer.login))


def test_a_missing_pull_request_is_permanent_and_lost_access_is_not(repo, forge, number, connected):
    outsider = connected(repo.settings(repo.host.user()))
    for client, asked, permanent in ((forge, 9999, True), (outsider, number, False)):
        with pytest.raises(ForgeError) as unread:
            client.pull(asked)
        with pytest.raises(ForgeError) as unwritten:
            client.put_comment(asked, MARKER, MARKER, None)
        assert unread.value.permanent == unwritten.value.permanent == permanent
    with pytest.raises(ForgeError):
        outsider.can_write(repo.owner.account)


def test_the_check_names_what_is_wrong(repo, forge, reader, connected):
    def check(**changes):
        return "\n".join(connected(dataclasses.replace(repo.settings(), **changes)).check())

    assert forge.check() == []
    assert "cannot reach" in check(url=f"http://127.0.0.1:{free_port()}")
    assert "wrong, expired or revoked" in check(token="not-the-token")
    assert "not-the-token" not in check(token="not-the-token")
    assert "sees no repository" in check(repo=repo.url.replace("infra", "other"))
    assert "set statuses" in check(token=reader.token)
    for kind in {"github", "gitlab", "gitea"} - {repo.host.kind}:
        assert "check the forge's kind" in check(kind=kind, repo=f"{repo.host.url}/o/r", url=repo.host.url)


def test_a_delivery_is_genuine_with_its_secret_only(repo, number):
    deliveries = queue.Queue()

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            deliveries.put((dict(self.headers), self.rfile.read(int(self.headers["Content-Length"]))))
            self.wfile.write(b"HTTP/1.0 204 No Content\r\n\r\n")

    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        repo.add_webhook(f"http://127.0.0.1:{server.server_port}/", "hush")
        repo.comment(number, "hello")
        headers, body = deliveries.get(timeout=30)
        server.shutdown()
    assert is_genuine(repo.host.kind, "hush", headers, body)
    assert not is_genuine(repo.host.kind, "other", headers, body)
