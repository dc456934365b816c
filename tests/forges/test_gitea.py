"""What real Gitea tells which token."""

import dataclasses

import pytest

from tests.gitea import SCOPES
from tillage.server.forges.forge import ForgeError, Settings


@pytest.fixture(scope="module")
def repo(gitea):
    return gitea.repository()


@pytest.fixture(scope="module")
def people(repo):
    return repo.collaborator("write"), repo.team_member("write"), repo.team_member("read")


def test_a_site_administrator_sees_everyones_rights(gitea, repo, people, connected):
    forge = connected(repo.settings(gitea.admin))
    assert [forge.can_write(user.account) for user in (*people, gitea.user())] == [True, True, False, False]
    assert forge.check() == []


def test_a_token_that_cannot_see_rights_says_so_and_does_not_guess(repo, people, connected):
    writer, in_team, reader = people
    administrator = repo.collaborator("admin")
    for by, seen, hidden in (
        (writer, writer, in_team),
        (in_team, in_team, writer),
        (administrator, writer, in_team),
        (administrator, repo.owner, reader),
    ):
        forge = connected(repo.settings(by))
        assert forge.can_write(seen.account)
        with pytest.raises(ForgeError, match="owner of its organisation"):
            forge.can_write(hidden.account)
        assert "cannot see who may write" in forge.check()[0]


@pytest.mark.parametrize("missing", SCOPES)
def test_the_check_names_a_missing_scope(gitea, repo, people, connected, missing):
    weaker = [missing.replace("write:", "read:")] if missing.startswith("write:") else []
    token = gitea.token(repo.owner.login, [*(set(SCOPES) - {missing}), *weaker])
    [problem] = connected(dataclasses.replace(repo.settings(), token=token)).check()
    assert missing in problem


def test_a_persons_empty_repository_has_no_teams_and_no_pull_requests(gitea, people, connected):
    owner, other, _ = people
    gitea.api("POST", "/user/repos", {"name": "own", "private": True}, owner)
    forge = connected(Settings("gitea", f"{gitea.url}/{owner.login}/own", owner.token))
    assert (forge.can_write(owner.account), forge.can_write(other.account)) == (True, False)
    assert forge.check() == []


def test_lists_longer_than_a_page_are_read_whole(repo, people, connected):
    repo.commit({"main.tf": ""}, "long")
    number, forge = repo.open_pull("long"), connected(repo.settings())
    ids = [repo.comment(number, "more") for _ in range(51)]
    assert [comment.id for comment in forge.comments([forge.pull(number)], 0)] == ids
    for _ in range(50):
        repo.api("POST", f"/pulls/{number}/reviews", {"event": "COMMENT", "body": "hm"})
    repo.review(number, people[0])
    assert forge.approvers(forge.pull(number)) == [people[0].account]
