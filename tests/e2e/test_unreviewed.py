"""What a runner does with a job that is marked as unreviewed, or as never to be applied."""

from contextlib import ExitStack

import pytest

from tillage.client.jobs import JobsClient
from tillage.runner.loop import Runner
from tillage.runner.settings import RunnerSettings

FAILS_WITH_KEY = """
    data "external" "key" { program = ["sh", "-c", "test -z \\"$CLOUD_KEY\\" && echo {}"] }
"""


@pytest.fixture
def join(team, tmp_path, monkeypatch):
    """Starts a runner in this process, which finds these marks on each of its jobs."""
    claim = JobsClient.claim
    with ExitStack() as running:

        def join(marks, **settings):
            monkeypatch.setattr(
                JobsClient, "claim", lambda *args: (job := claim(*args)) and job.model_copy(update=marks)
            )
            token = team.serve("--no-runner").client.create_token("runner", "runner", project=None).secret
            runner = Runner(team.server.url, token, RunnerSettings(tmp_path / "runner", **settings))
            runner.start()
            running.callback(runner.drain)

        yield join


@pytest.mark.parametrize(
    ("unreviewed", "settings", "status"),
    [
        (False, {}, "failed"),
        (True, {}, "unchanged"),
        (True, {"unconfined": True, "unconfined_unreviewed": True}, "unchanged"),
    ],
)
def test_only_reviewed_code_has_the_runners_key(team, join, monkeypatch, unreviewed, settings, status):
    monkeypatch.setenv("CLOUD_KEY", "cloud-secret")
    join({"unreviewed": unreviewed}, pass_env=("CLOUD_KEY",), **settings)
    team.push({"app/main.tf": FAILS_WITH_KEY})
    team.settled(expect=status)


def test_an_unconfined_runner_refuses_unreviewed_code(team, join):
    join({"unreviewed": True}, unconfined=True)
    team.push({"app/main.tf": "locals {}"})
    assert "--unconfined-unreviewed" in team.settled(expect="failed").error


def test_a_plan_that_is_not_kept_uploads_nothing(team, join, monkeypatch):
    uploads, reports, report = [], [], JobsClient.report
    monkeypatch.setattr(JobsClient, "upload_bundle", lambda *args: uploads.append(args))
    monkeypatch.setattr(JobsClient, "report", lambda *args: (reports.append(args[2]), report(*args)))
    join({"keeps_plan": False})
    team.push({"app/main.tf": 'resource "terraform_data" "a" {}'})
    team.client.wait(team.latest(), 100)
    assert reports[0].has_changes
    assert not uploads


def test_a_large_checkout_serves_the_next_run_without_what_the_last_one_wrote(team):
    litter = 'data "external" "x" { program = ["sh", "-c", "test ! -e left && touch left && echo {}"] }'
    reader = 'output "text" { value = file("../text") }'
    team.serve(approve="auto")
    for text in ("one", "two"):
        team.push({"app/main.tf": f"{litter}\n{reader}", "text": text, "large": "x" * 2_000_000})
        team.settled(expect="applied")
        assert team.output("text") == text
    assert [path.name for path in team.server.data.glob("runner/spares/*/app/*")] == ["main.tf"]
