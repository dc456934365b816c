import time
from collections import Counter

import pytest
import sqlalchemy as sa

from tests.server.harness import ADMIN, module, state
from tillage.errors import RefusedError
from tillage.server.db import tables
from tillage.server.reconcile.schedule import make_way, next_check

APP = {"app/main.tf": module()}


def ended(project, job):
    project.site.settle()
    return project.client.run(job.run_id)


def reports(project):
    runs = [project.client.run(each.id) for each in project.client.runs(project.name)]
    return sum(event.kind == "drifted" for run in runs for event in run.timeline)


def test_checks_are_spread_evenly_and_back_off():
    minutes = Counter(next_check(stack, 3600, 10**9) // 60 % 60 for stack in range(10_000))
    assert len(minutes) == 60
    assert max(minutes.values()) - min(minutes.values()) < 8
    waits = [next_check(1, 3600, 0, failures) / 3600 for failures in (0, 1, 2, 3, 99)]
    assert waits == pytest.approx([1, 2, 4, 8, 24], abs=0.5)


def test_drift_is_reported_once_until_it_changes_or_goes_away(project, client):
    project.applying(APP).apply()
    first = ended(project, project.check().plan("update"))
    assert (first.trigger, first.status, project.stack().drift_run) == ("drift", "waiting", first.id)
    for _ in range(3):
        assert ended(project, project.check().plan("update")).status == "planned"
    assert [each.status for each in client.runs(project.name)] == ["planned", "waiting", "applied"]
    assert reports(project) == 1

    second = ended(project, project.check().plan("update", more={"digest": "other"}))
    assert (client.run(first.id).status, second.status, reports(project)) == ("stale", "waiting", 2)
    ended(project, project.check().plan())
    assert (client.run(second.id).status, project.stack().drifted) == ("stale", False)


def test_a_discarded_plan_does_not_come_back_and_a_stale_one_does_quietly(project, client):
    project.applying(APP).apply()
    project.check().plan("update")
    project.state().write(state(99))
    again = ended(project, project.check().plan("update"))
    assert again.status == "waiting"
    client.discard(again.id)
    assert ended(project, project.check().plan("update")).status == "planned"
    assert (project.stack().drifted, reports(project)) == (True, 1)


def test_a_repair_that_does_not_last_is_not_repeated(auto, runner):
    auto.applying(APP).apply()
    assert ended(auto, auto.check().plan("update")).status == "applying"
    runner.claim().apply()
    assert "did not last" in ended(auto, auto.check().plan("update")).reason
    assert ended(auto, auto.check().plan("update")).status == "planned"


def test_repairs_that_undo_each_other_are_checked_at_once_and_stop(auto, runner, site):
    auto.applying(APP).apply()
    check = auto.check()
    for action in ("update", "create"):
        check.plan(action)
        runner.claim().apply()
        site.settle()
        check = runner.claim(wait=5)
    assert "still differs" in ended(auto, check.plan("update")).reason


def test_a_check_does_not_bring_back_a_destroyed_stack(auto, client, runner):
    auto.applying(APP).apply()
    client.start_run(auto.name, "app", destroy=True)
    client.approve(runner.claim().plan("delete").run_id, allow_destroy=True)
    runner.claim().apply(state(10**6, resources=0))
    client.start_run(auto.name, "app")
    runner.claim().end("failed")
    run = ended(auto, auto.check().plan("create"))
    assert (run.status, "destroyed the stack" in run.reason) == ("waiting", True)


@pytest.mark.parametrize("end", ["discarded", "failed"])
def test_a_check_does_not_apply_a_push_that_was_turned_down_or_broke(auto, client, end):
    auto.applying(APP).apply()
    change = {"app/main.tf": module(2)}
    if end == "failed":
        auto.applying(change).end("failed")
    else:
        client.discard(auto.planned(change, "delete").id)
        assert ended(auto, auto.check().plan("delete")).status == "planned"
    run = ended(auto, auto.check().plan("create"))
    assert (run.status, f"ended as {end}" in run.reason) == ("waiting", True)


def test_a_project_that_never_applies_reports_only_what_no_push_showed(project, client):
    client.update_project(project.name, approve="never")
    project.planned(APP, "create")
    project.check().plan("create")
    assert not project.stack().drifted
    for _ in range(2):
        assert ended(project, project.check().plan("create", "update")).status == "planned"
    assert (project.stack().drifted, reports(project)) == (True, 1)


def test_a_stack_that_waits_is_held_or_was_destroyed_is_not_checked(project, client, runner, site):
    run = project.planned(APP, "create")
    assert project.check() is None
    client.approve(run.id)
    runner.claim().apply()
    for held_by in (7, None):
        with site.server.db.write() as tx:
            tx.execute(
                tables.stacks.update().where(tables.stacks.c.project_id == project.id), {"held_by": held_by}
            )
        assert (project.check() is None) == bool(held_by)
    client.start_run(project.name, "app", destroy=True)
    client.approve(runner.claim().plan("delete").run_id, allow_destroy=True)
    runner.claim().apply(state(50, resources=0))
    assert project.check() is None


def test_overdue_checks_are_paced_and_give_way_to_people(project, client, runner):
    project.push({f"{name}/main.tf": module() for name in "abc"})
    for _ in range(3):
        runner.claim().plan()
    check = project.check()
    assert runner.claim() is None
    client.approve(check.plan("update").run_id)
    runner.claim().apply()
    check = project.check()
    client.start_run(project.name, check.stack)
    assert (client.run(check.run_id).status, runner.claim().stack) == ("stale", check.stack)


def test_checks_that_find_nothing_or_keep_failing_leave_nothing_behind(project, site):
    def rows():
        site.settle()
        with site.server.db.read() as tx:
            named = tables.blobs.c.name.startswith(f"project/{project.id}/run")
            audited = (tables.audit.c.project_id == project.id) & (tables.audit.c.action != "project.update")
            parts = (named, tables.runs.c.project_id == project.id, audited)
            return [tx.execute(sa.select(sa.func.count()).where(part)).scalar() for part in parts]

    project.applying(APP).apply()
    for finish in (lambda job: job.plan(), lambda job: job.end("failed", "no")):
        sizes = []
        for _ in range(3):
            finish(project.check())
            sizes.append(rows())
        assert sizes[1] == sizes[2]
    stack = project.stack()
    assert (stack.next_check_at - project.latest().updated_at).total_seconds() > 40_000
    text = site.http.get("/metrics", auth=("", ADMIN)).text
    assert 'tillage_runs_ended_total{status="failed",trigger="drift"} 0.0' not in text
    assert 'tillage_queue_depth{trigger="drift"} 0.0' in text


def test_a_suspended_stack_runs_nothing_by_itself_and_catches_up(project, client, runner):
    run = project.planned(APP, "create")
    assert client.suspend_stack(project.name, "app").suspended
    with pytest.raises(RefusedError, match="suspended"):
        client.approve(run.id)
    head = project.push({"app/main.tf": module(2)})
    assert (project.check(), "suspended" in project.latest().reason) == (None, True)
    client.resume_stack(project.name, "app")
    assert client.run(runner.claim().run_id).commit == head


def test_a_check_gives_up_its_runner_to_a_push_that_has_waited(project, client, runner, site):
    project.applying(APP).apply()
    check = project.check()
    project.push({"net/main.tf": module()})
    make_way(site.server.db, time.time())
    assert client.run(check.run_id).status == "planning"
    make_way(site.server.db, time.time() + 60)
    assert [runner.claim().stack for _ in range(2)] == ["net", "app"]


def test_a_person_can_run_a_stack_that_was_suspended_before_its_apply(auto, client, runner):
    auto.planned(APP, "create")
    client.suspend_stack(auto.name, "app")
    assert runner.claim() is None
    assert client.start_run(auto.name, "app").id == runner.claim().run_id
