"""A stack is never planned against the wrong state."""

import pytest

from tests.server.harness import Project, module, state
from tillage.errors import RefusedError, UsageError

APP = {"app/main.tf": module()}
RENAMED = {"app/main.tf": None, "web/main.tf": module()}


def s3(project, key, *, empty):
    return {"type": "s3", "location": f"{project.name}/{key}", "empty": empty}


def test_a_removed_folder_keeps_its_state_and_stales_its_plan(project, client, runner):
    project.applying(APP).apply(state())
    waiting = project.planned(None, "update")
    project.push({"app/main.tf": None})
    assert (client.run(waiting.id).status, project.stack().status, runner.claim()) == (
        "stale",
        "orphaned",
        None,
    )
    assert project.state().read().content == state()
    with pytest.raises(UsageError, match="no code"):
        client.start_run(project.name, "app")
    project.push(APP)
    assert runner.claim().state.read().content == state()


def test_a_renamed_folder_waits_and_a_move_carries_its_state(auto, client, runner):
    first = auto.applying(APP, providers="pinned").apply(state())
    mistaken = auto.planned(RENAMED, "create")
    assert mistaken.status == "waiting"
    assert "same stack as app" in mistaken.reason
    assert "tillage stack move" in mistaken.reason

    moved = client.move_stack(auto.name, "app", "web")
    assert (moved.id, moved.status, client.run(mistaken.id).status) == (first.stack_id, "active", "stale")
    job = runner.claim()
    assert (job.path, job.state_path, job.pinned_providers) == ("web", first.state_path, "pinned")
    assert client.run(job.plan("update").run_id).status == "applying"
    assert [each.name for each in client.stacks(auto.name)] == ["web"]
    assert (auto.state("web").read().content, auto.state("app").read().status_code) == (state(), 410)


def test_a_move_may_come_before_the_commit(auto, client, runner):
    auto.applying(APP).apply(state())
    assert client.move_stack(auto.name, "app", "web").status == "orphaned"
    assert runner.claim() is None
    meanwhile = auto.planned({"README": "the folder has not moved yet"}, "create")
    assert (meanwhile.stack, meanwhile.status) == ("app", "waiting")

    auto.push(RENAMED)
    job = runner.claim()
    assert (job.stack, job.state.read().content, client.run(meanwhile.id).status) == ("web", state(), "stale")


def test_a_move_never_replaces_a_state_or_cuts_into_an_apply(project, client):
    job = project.applying(APP)
    with pytest.raises(RefusedError, match="apply is in progress"):
        client.move_stack(project.name, "app", "web")
    job.apply()
    waiting = project.planned(None, "update")
    project.state("web").write(state())
    with pytest.raises(RefusedError, match="state of its own"):
        client.move_stack(project.name, "app", "web")
    assert client.run(waiting.id).status == "waiting"


def test_a_later_commit_does_not_wash_away_the_doubt_about_an_empty_state(auto, client, runner):
    assert "has no address" in auto.planned(APP, "create", address_supplied=True).reason
    assert auto.planned({"app/main.tf": module(2)}).status == "unchanged"
    run = auto.planned({"app/main.tf": module(3)}, "create")
    assert (run.status, "has no address" in run.reason) == ("waiting", True)
    client.approve(run.id)
    runner.claim().apply()
    assert auto.planned(None, "create", address_supplied=True).status == "applying"


def test_an_empty_state_in_a_changed_backend_waits(auto):
    auto.applying(APP, **s3(auto, "old", empty=True)).end("applied")
    assert (
        "place in the s3 backend has changed"
        in auto.planned(None, "create", **s3(auto, "new", empty=True)).reason
    )
    assert "from s3 to tillage" in auto.planned(None, "create").reason
    assert auto.planned(None, "update", **s3(auto, "new", empty=False)).status == "applying"


def test_a_changed_backend_is_noticed_after_an_apply_that_failed(auto):
    auto.applying(APP, **s3(auto, "old", empty=True)).end("failed")
    assert auto.planned(None, "create", **s3(auto, "new", empty=True)).status == "waiting"


def test_an_own_backend_that_hides_a_state_held_here_waits(auto):
    auto.state().write(state())
    assert auto.stack().status == "state-only"
    assert "Tillage holds one" in auto.planned(APP, "create", **s3(auto, "key", empty=True)).reason


def test_an_orphan_without_resources_holds_nothing_back(auto):
    auto.applying(APP).apply(state(resources=0))
    assert auto.planned(RENAMED, "create").status == "applying"


@pytest.mark.parametrize(
    ("types", "name", "status"),
    [
        (["thing"], "web", "waiting"),
        (None, "web", "waiting"),
        (["other"], "prod/app", "waiting"),
        (["other"], "web", "applying"),
    ],
)
def test_an_orphan_holds_back_only_later_stacks_that_resemble_it(auto, types, name, status):
    auto.applying(APP, types=types).apply()
    auto.push({"app/main.tf": None})
    assert auto.planned({f"{name}/main.tf": module()}, "create").status == status


def test_a_folder_that_comes_as_another_goes_waits_whatever_it_holds(auto):
    auto.applying(APP, types=["other"]).apply()
    assert "same stack as app" in auto.planned(RENAMED, "create").reason


def test_an_orphan_that_was_emptied_elsewhere_is_settled_by_a_destroy_run(auto, client, runner):
    auto.applying(APP, **s3(auto, "key", empty=True)).end("applied")
    auto.push({"app/main.tf": None})
    client.start_run(auto.name, "app", destroy=True)
    assert client.run(runner.claim().plan(**s3(auto, "key", empty=True)).run_id).status == "unchanged"
    assert auto.planned({"web/main.tf": module()}, "create").status == "applying"


def test_two_stacks_cannot_share_a_state(project, site, tmp_path):
    place = s3(project, "shared", empty=False)
    project.planned(APP, "update", **place)
    copy = project.planned({"copy/main.tf": module()}, "update", **place)
    assert (copy.status, "same state as the stack app" in copy.error) == ("failed", True)
    assert f"of the project with the id {project.id}" in Project(site, tmp_path).planned(APP, **place).error


def test_a_renamed_folder_with_its_own_backend_runs_after_a_move(project, client, runner):
    place = s3(project, "key", empty=False)
    project.planned(APP, **place)
    assert "tillage stack move" in project.planned(RENAMED, **place).error
    client.move_stack(project.name, "app", "web")
    assert client.run(runner.claim().plan(**place).run_id).status == "unchanged"


def test_any_stack_name_reaches_its_state(project, client, runner):
    variants = "stacks: [{path: 环境/a b%2F, variants: {prod: {}}}]"
    project.push({"main.tf": module(), "环境/a b%2F/main.tf": module(), "tillage.yaml": variants})
    for name, workspace in ((".", "default"), ("环境/a b%2F:prod", "prod")):
        plan = runner.claim().plan("create")
        assert (plan.stack, plan.workspace) == (name, workspace)
        client.approve(plan.run_id)
        runner.claim().apply(state(note=name))
        assert client.pull_state(project.name, name) == state(note=name)
    assert project.state(name).read().content == state(note=name)
