"""What a job reads before it runs anything: its variables, its forge's, and `ci-variables.sh`."""

import json

import pytest

from tests.cli.pipelines import ONE, Repository
from tests.support import git
from tillage.cli.ci import forge, settings, variables_file
from tillage.cli.ci.backends import Need
from tillage.cli.ci.history import History
from tillage.engine.inputs import Input
from tillage.errors import UsageError
from tillage.hcl.module import Backend


@pytest.mark.parametrize(
    ("env", "named"),
    [
        ({}, "set COMMAND"),
        ({"COMMAND": "deploy"}, "`deploy`"),
        ({"COMMAND": "state drop x"}, "`state drop`"),
        ({"COMMAND": "plan -destroy"}, "`-destroy`"),
        ({"COMMAND": "apply -auto-approve"}, "`-auto-approve`"),
        ({"COMMAND": "plan ; ls"}, "`;`"),
        ({"COMMAND": "plan -var"}, "needs a value"),
        ({"COMMAND": "plan -var 'a"}, "quotation"),
        ({"COMMAND": "destroy"}, "needs WORKPATH"),
        ({"COMMAND": "state rm a.b"}, "needs WORKPATH"),
        ({"COMMAND": "plan", "DESTROY": "yes"}, "DESTROY"),
        ({"COMMAND": "plan", "TILLAGE_PROJECT": "p"}, "TILLAGE_URL"),
        ({"COMMAND": "apply -target=a.b", "TILLAGE_SAVED_PLAN": "true"}, "as it is"),
    ],
)
def test_a_wrong_setting_is_named(env, named):
    with pytest.raises(UsageError, match=named):
        settings.read(env)


def test_each_system_says_which_stacks_changed_and_doubt_means_all(tmp_path, monkeypatch):
    repo = Repository(tmp_path, {"a/main.tf": ONE, "b/main.tf": ONE})
    aside = repo.commit({"README": "later on main"})
    git(repo.origin, "switch", "-c", "change", repo.first)
    head = repo.commit({"b/more.tf": "locals {}"})
    event = tmp_path / "event.json"
    event.write_text(json.dumps({"before": repo.first}))
    gitlab, github = {"GITLAB_CI": "true"}, {"GITHUB_ACTIONS": "true", "GITHUB_EVENT_PATH": str(event)}
    pushed = gitlab | {"CI_COMMIT_BEFORE_SHA": repo.first}
    request = gitlab | {
        "CI_MERGE_REQUEST_TARGET_BRANCH_NAME": "main",
        "CI_MERGE_REQUEST_DIFF_BASE_SHA": repo.first,
    }

    def taken(env):
        monkeypatch.chdir(repo.clone)
        return "".join(t.name for t in History(repo.clone, forge.pipeline(env)).affected(print))

    repo.check_out()
    for env in (
        pushed,
        request,
        github | {"GITHUB_EVENT_NAME": "push"},
        github | {"GITHUB_EVENT_NAME": "pull_request", "GITHUB_BASE_REF": "main"},
        {"BUILD_TAG": "jenkins-1", "CHANGE_TARGET": "main"},
        {"BUILD_TAG": "jenkins-1", "GIT_PREVIOUS_SUCCESSFUL_COMMIT": repo.first},
    ):
        assert taken(env) == "b", env
    for env in (
        {},
        pushed | {"CI_PIPELINE_SOURCE": "schedule"},
        *(gitlab | {"CI_COMMIT_BEFORE_SHA": before} for before in ("0" * 40, head, aside)),
        github | {"GITHUB_EVENT_NAME": "push", "GITHUB_EVENT_PATH": "absent"},
    ):
        assert taken(env) == "ab", env
    repo.check_out("--depth=1")
    assert taken(pushed) == taken(request) == "ab"


def test_ci_variables_are_read_as_a_shell_would():
    text = "\ufeff#!/bin/sh\r\nset -eu\r\n\r\n  export TERRAFORM_GCP_KEY=\"a b\"'$c'#d # why\r\nTERRAFORM_VARIABLES=V;\r\nexport TERRAFORM_VARIABLES"
    assert variables_file.parse(text.encode(), "f") == variables_file.Keys("a b$c#d", "V")


@pytest.mark.parametrize(
    "line",
    [
        "TERRAFORM_GCP_KEY=$(id)",
        'TERRAFORM_GCP_KEY="$A"',
        "TERRAFORM_GCP_KEY=a b",
        ". ./other",
        "OTHER=1",
        "A='",
    ],
)
def test_a_line_that_needs_a_shell_or_names_something_else_is_an_error(line):
    with pytest.raises(UsageError, match=r"^f:2: "):
        variables_file.parse(f"# keys\n{line}\n".encode(), "f")


def test_a_backend_gets_its_clouds_login_only_if_it_has_none_of_its_own():
    gcs, name = Backend("gcs", {"bucket": "b"}), "GOOGLE_APPLICATION_CREDENTIALS"
    assert Need.of(gcs, []).wants("file", name)
    assert not Need.of(gcs, [Input("backend-file", "b", 'credentials = "{}"')]).wants("file", name)
    env = {"TF_HTTP_PASSWORD": "x", "AWS_SECRET_ACCESS_KEY": "y", name: "z", "PATH": "/bin"}
    assert list(Need.of(Backend("http", {}), []).trimmed(env)) == ["TF_HTTP_PASSWORD", "PATH"]
