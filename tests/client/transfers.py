"""What the tests of import and export share: a server, and the command run in this process."""

import itertools
import json
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from tests.client.gitlab import TOKEN, GitLab
from tests.server.harness import Site
from tillage.cli.state import state
from tillage.errors import TillageError

_numbers = itertools.count(4200)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("transfers")) as running:
        yield running


@pytest.fixture
def project(site):
    return site.client.create_project(f"p{next(_numbers)}").name


@pytest.fixture
def gitlab():
    number = next(_numbers)
    with GitLab(f"acme/ops/infra.{number}", number) as fake:
        yield fake


@pytest.fixture
def move(site):
    def run(*args, status=0, stdin=None, **env):
        env = {**site.env, "GITLAB_TOKEN": TOKEN, **env}
        done = CliRunner().invoke(state, [*map(str, args), "--json"], env=env, input=stdin)
        if done.exception and not isinstance(done.exception, TillageError):
            raise done.exception
        said = f"{done.output}{done.exception or ''}"
        assert (done.exception.exit_status if done.exception else 0) == status, said
        lines = {each["stack"]: each for each in map(json.loads, done.stdout.splitlines())}
        return SimpleNamespace(said=said, of=lines, statuses={k: v["status"] for k, v in lines.items()})

    return run
