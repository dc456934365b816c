"""GitHub and GitLab on loopback. Import these fixtures: each test gets a forge of its own, to break at will."""

import pytest

from tests.forges.fake_github import FakeGitHub
from tests.forges.fake_gitlab import FakeGitLab


@pytest.fixture
def github():
    with FakeGitHub() as host:
        yield host


@pytest.fixture
def gitlab():
    with FakeGitLab() as host:
        yield host
