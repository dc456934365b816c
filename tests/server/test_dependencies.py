import json

import pytest

from tests.server.harness import module, state
from tillage.errors import RefusedError

PAIR = {
    "app/main.tf": module(),
    "net/main.tf": module(),
    "tillage.yaml": "stacks: [{path: app, depends_on: [net]}]",
}


def outputs(serial, value):
    return json.dumps({**json.loads(state(serial)), "outputs": {"id": {"value": value}}}).encode()


def reader(project, name):
    address = f"{project.site.url}{project.state(name).path}/outputs"
    return f'data "terraform_remote_state" "it" {{\n backend = "http"\n config = {{ address = "{address}" }}\n}}\n'


@pytest.fixture
def built(auto, runner):
    auto.applying(PAIR).apply(outputs(1, "a"))
    runner.claim().plan("create")
    runner.claim().apply()
    auto.site.settle()
    assert runner.claim() is None
    return auto


def test_a_dependant_is_replanned_only_when_outputs_change(built, client, runner, site):
    built.state("net").write(outputs(2, "a"))
    site.settle()
    assert runner.claim() is None
    built.state("net").write(outputs(3, "b"))
    site.settle()
    waiting = client.run(runner.claim().plan("delete").run_id)
    assert (waiting.stack, waiting.trigger, waiting.status) == ("app", "dependency", "waiting")
    built.state("net").write(outputs(4, "a"))
    site.settle()
    assert (client.run(waiting.id).status, runner.claim().stack) == ("stale", "app")


@pytest.mark.parametrize("changed", [True, False])
def test_the_plan_tells_of_the_outputs_of_a_stack_with_its_own_backend(auto, runner, site, changed):
    own = {"type": "s3", "location": auto.name, "empty": False}
    auto.planned(PAIR, **own)
    runner.claim().plan()
    auto.applying({"net/main.tf": module(2)}, more={"changes_outputs": changed}, **own).end("applied")
    site.settle()
    assert (runner.claim() is not None) == changed


def test_a_dependant_waits_after_its_dependency_failed(auto, client, runner):
    auto.applying(PAIR).end("failed")
    run = client.run(runner.claim().plan("create").run_id)
    assert (run.status, "dependency net ended as failed" in run.reason) == ("waiting", True)


def test_a_replan_at_a_later_commit_still_waits_for_a_dependency_that_failed(built, client, runner, site):
    built.applying({"app/main.tf": module(2), "net/main.tf": module(2)}).end("failed")
    runner.claim().plan("update")
    built.push({"README": "later"})
    built.state("net").write(outputs(2, "b"))
    site.settle()
    run = client.run(runner.claim().plan("update").run_id)
    assert (run.trigger, run.status) == ("dependency", "waiting")


@pytest.mark.parametrize(("value", "status"), [("a", "applying"), ("b", "waiting")])
def test_outputs_that_change_during_a_plan_keep_it_from_applying(built, client, runner, value, status):
    built.push({"app/main.tf": module(2)})
    job, net = runner.claim(), built.state("net")
    net.lock()
    net.write(outputs(2, value), "L")
    assert client.run(job.plan("update").run_id).status == status


def test_stacks_are_destroyed_in_reverse(built, client, runner, site):
    with pytest.raises(RefusedError, match="still have resources: app"):
        client.start_run(built.name, "net", destroy=True)
    for name in ("app", "net"):
        client.start_run(built.name, name, destroy=True)
    for name in ("app", "net"):
        job = runner.claim().plan("delete")
        assert (job.stack, runner.claim()) == (name, None)
        client.approve(job.run_id, allow_destroy=True)
        runner.claim().apply(state(9, resources=0))
    site.settle()
    assert runner.claim() is None


def test_dependencies_are_found_and_a_cycle_is_named_without_stopping_the_project(project):
    reads = {"app": "prod/net", "a": "b", "b": "a"}
    project.push({f"{name}/main.tf": reader(project, other) for name, other in reads.items()})
    assert project.stack("app").code.depends_on == ("prod/net",)
    assert (project.stack("a").code.depends_on, project.stack("a").code.cycle) == ((), "a -> b -> a")


@pytest.mark.parametrize(("value", "status"), [("a", "applying"), ("b", "stale")])
def test_a_plan_on_old_outputs_is_not_applied_while_the_dependency_is_still_locked(
    project, runner, value, status
):
    project.applying(PAIR).apply(outputs(1, "a"))
    project.site.settle()
    planned, net = runner.claim().plan("create"), project.state("net")
    net.lock().raise_for_status()
    net.write(outputs(2, value), "L").raise_for_status()
    project.client.approve(planned.run_id)
    runner.claim()
    assert project.client.run(planned.run_id).status == status
